"""A model is data: an input shape and a sequence of layers. This is its plain forward pass."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxdigits.errors import InputError, check_choice
from jaxdigits.nn.layer import Description, Layer, Params, Shape, Weights, check_sizes
from jaxdigits.nn.linear import Conv
from jaxdigits.nn.normalization import BatchNorm

PRECISIONS = ("float32", "bfloat16")


class Model(Description):
    """Layers applied in order to images of `input_shape` (height, width, channels).

    The last layer gives one logit for each class. A model is a pytree whose leaves are its
    L2 and dropout rates, so it passes through `jit` like any other argument.
    With `precision="bfloat16"`, products are taken in bfloat16. Parameters and logits stay float32.
    """

    input_shape: Shape
    layers: Sequence[Layer]
    precision: str = "float32"
    traced = ("layers",)

    def __post_init__(self) -> None:
        vars(self).update(input_shape=tuple(self.input_shape), layers=tuple(self.layers))
        check_choice("precision", self.precision, PRECISIONS)
        try:
            check_sizes(**dict(zip(("height", "width", "channels"), self.input_shape, strict=True)))
        except ValueError:
            raise InputError(f"The input shape must be (height, width, channels), not {self.input_shape}.") from None
        for layer in self.layers:
            if not isinstance(layer, Layer):
                raise InputError(f"{layer!r} is not a layer. Pass instances, such as ReLU().")
        if len(self.shapes[-1]) != 1:
            raise InputError(f"The model ends in shape {self.shapes[-1]}. End it with Flatten() and Dense(classes).")

    @property
    def names(self) -> list[str]:
        """Each layer's name, which is also its key in the parameters: "conv1", "relu1", "conv2", ..."""
        seen: Counter[str] = Counter()
        names = []
        for layer in self.layers:
            seen[layer.kind] += 1
            names.append(f"{layer.kind}{seen[layer.kind]}")
        return names

    @property
    def shapes(self) -> list[Shape]:
        """The shape of one example at the input and after each layer."""
        shapes = [self.input_shape]
        for name, layer in zip(self.names, self.layers, strict=True):
            try:
                shapes.append(tuple(layer.output_shape(shapes[-1])))
            except ValueError as error:
                raise InputError(f"Layer {name}, whose input has shape {shapes[-1]}: {error}.") from None
        return shapes

    @property
    def classes(self) -> int:
        return self.shapes[-1][0]

    @property
    def convolves(self) -> bool:
        return any(isinstance(layer, Conv) for layer in self.layers)

    @property
    def normalizes(self) -> bool:
        """Whether evaluation needs `update_statistics` first."""
        return any(isinstance(layer, BatchNorm) for layer in self.layers)


class Stage(NamedTuple):
    """One layer of a model with all that it needs to run."""

    name: str
    layer: Layer
    params: Weights
    key: Array | None

    def forward(self, x: Array) -> Array:
        return self.layer.forward(self.params, x, self.key)


def stages(model: Model, params: Params, key: Array | None) -> list[Stage]:
    """The layers in order, each with its parameters and its own key."""
    keys = None if key is None else jax.random.split(key, len(model.layers))
    return [
        Stage(name, layer, params.get(name, {}), None if keys is None else keys[index])
        for index, (name, layer) in enumerate(zip(model.names, model.layers, strict=True))
    ]


def as_float(images: Array, params: Params) -> Array:
    """Images in [0, 1], in the precision of the parameters."""
    dtype = jnp.result_type(float, *jax.tree.leaves(params))
    return images.astype(dtype) / 255 if images.dtype == jnp.uint8 else images.astype(dtype)


def in_precision(model: Model, params: Params) -> Params:
    """The parameters as the plain path computes with them."""
    return jax.tree.map(lambda array: array.astype(model.precision) if array.dtype == jnp.float32 else array, params)


def activations(model: Model, params: Params, images: Array, key: Array | None) -> list[Array]:
    """The plain forward pass: the input, then every layer's output. The last is the logits."""
    lowered = in_precision(model, params)
    values = [as_float(images, lowered)]
    for stage, shape in zip(stages(model, lowered, key), model.shapes[1:], strict=True):
        values.append(stage.forward(values[-1]).astype(values[0].dtype))
        if values[-1].shape[1:] != shape:
            raise InputError(f"Layer {stage.name} gave shape {values[-1].shape[1:]}, but its output_shape is {shape}.")
    return [*values[:-1], as_float(values[-1], params)]


@partial(jax.jit, static_argnames="scheme")
def init(model: Model, key: Array, scheme: str = "he") -> Params:
    """Fresh float32 parameters, as `params[layer name][array name]`.

    Kernels are (inputs, units) or (height, width, channels, filters), and biases (units,) or (filters,).
    `scheme` is "he" or "glorot" (uniform kernels, small positive biases), or "uniform:LOW,HIGH"
    for kernels and biases alike.
    """
    layers = zip(model.names, model.layers, model.shapes, jax.random.split(key, len(model.layers)), strict=False)
    params = {name: layer.init(key, shape, scheme) for name, layer, shape, key in layers}
    return {name: weights for name, weights in params.items() if weights}


def param_shapes(model: Model) -> dict[str, dict[str, Shape]]:
    """The shape of every array that `init` would make."""
    shapes = jax.eval_shape(lambda: init(model, jax.random.key(0)))
    return {name: {part: array.shape for part, array in weights.items()} for name, weights in shapes.items()}


def count_params(model: Model) -> int:
    return sum(math.prod(shape) for weights in param_shapes(model).values() for shape in weights.values())
