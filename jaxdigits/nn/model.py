"""A model is data: an input shape and a sequence of layers. This is its plain forward pass."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from types import UnionType

import jax
import jax.numpy as jnp
from jax import Array

from jaxdigits.errors import InputError, check_choice
from jaxdigits.nn.containers import Sequential
from jaxdigits.nn.layer import Layer, PyTreeNode, Shape, check_sizes
from jaxdigits.nn.params import Params, flatten, with_leaves
from jaxdigits.nn.tree import Node, forward_pass, walk

PRECISIONS = ("float32", "bfloat16")


class Model(PyTreeNode):
    """Layers applied in order to images of `input_shape` (height, width, channels).

    The last layer gives one logit for each class. A model is a pytree whose leaves are its
    L2 and dropout rates, so it passes through `jit` like any other argument.
    With `precision="bfloat16"`, products are taken in bfloat16. Parameters and logits stay float32.

    >>> print(jd.Model((8, 8, 1), [jd.Conv(4), jd.Residual([jd.ReLU()]), jd.Flatten(), jd.Dense(10)]))
    layer            type                output  parameters
    input                                 8x8x1
    conv1            Conv(filters=4)      6x6x4          40
    residual1/relu1  ReLU()               6x6x4
    residual1        Residual(1 layers)   6x6x4
    flatten1         Flatten()              144
    dense1           Dense(units=10)         10       1,450
    total                                             1,490
    """

    input_shape: Shape
    layers: Sequence[Layer]
    precision: str = "float32"
    traced = ("layers",)

    def __post_init__(self) -> None:
        vars(self).update(input_shape=check_input_shape(self.input_shape), layers=tuple(self.layers))
        check_choice("precision", self.precision, PRECISIONS)
        if len(self.shapes[-1]) != 1:
            raise InputError(f"The model ends in shape {self.shapes[-1]}. End it with Flatten() and Dense(classes).")

    def __repr__(self) -> str:
        return f"Model({_dimensions(self.input_shape)} to {self.classes} classes, {len(self.names)} layers)"

    def __str__(self) -> str:
        rows = [("layer", "type", "output", "parameters"), ("input", "", _dimensions(self.input_shape), "")]
        for node in self.nodes(abstract_params(self)):
            count = 0 if node.ends else sum(array.size for array in jax.tree.leaves(node.params))
            rows.append((node.name, repr(node.layer), _dimensions(node.output_shape), f"{count:,}" if count else ""))
        rows.append(("total", "", "", f"{count_params(self):,}"))
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        line = "  ".join(f"{{:{side}{width}}}" for side, width in zip("<<>>", widths, strict=True))
        return "\n".join(line.format(*row).rstrip() for row in rows)

    def nodes(self, params: Params | None = None, key: Array | None = None) -> list[Node]:
        """Every layer in the order in which it runs, those within containers too."""
        return walk([self.layers], self.input_shape, params or {}, key)[0]

    @property
    def names(self) -> list[str]:
        """Each layer's path, which also leads to its parameters: "conv1", "residual1/conv1", "residual1", ..."""
        return [node.name for node in self.nodes()]

    @property
    def shapes(self) -> list[Shape]:
        """The shape of one example at the input, and after each of the `names`."""
        return [self.input_shape, *(node.output_shape for node in self.nodes())]

    @property
    def classes(self) -> int:
        return self.shapes[-1][0]

    @property
    def statistics(self) -> list[str]:
        """The names of the arrays that `update_statistics` measures, such as "norm1/mean"."""
        return [f"{node.name}/{name}" for node in self.nodes() for name in node.layer.statistics]

    @property
    def state(self) -> list[str]:
        """The names of the arrays that each training step moves on, such as a Flax network's running averages."""
        return [f"{node.name}/{name}" for node in self.nodes() for name in node.layer.state]

    @property
    def convolves(self) -> bool:
        return any(node.layer.convolves for node in self.nodes())

    def has(self, kind: type[Layer] | UnionType) -> bool:
        """Whether any layer, at any depth, is of that class."""
        return any(isinstance(node.layer, kind) for node in self.nodes())


def check_input_shape(shape: Sequence[int]) -> Shape:
    """`shape` as a tuple, if it is (height, width, channels)."""
    try:
        check_sizes(**dict(zip(("height", "width", "channels"), shape, strict=True)))
    except TypeError, ValueError:
        raise InputError(f"The input shape must be (height, width, channels), not {shape}.") from None
    return tuple(shape)


def as_float(images: Array, params: Params) -> Array:
    """Images in [0, 1], in the precision of the parameters."""
    dtype = jnp.result_type(float, *jax.tree.leaves(params))
    return images.astype(dtype) / 255 if images.dtype == jnp.uint8 else images.astype(dtype)


def in_precision(model: Model, params: Params) -> Params:
    """The parameters as the plain path computes with them."""
    lowered = jax.tree.map(lambda array: array.astype(model.precision) if array.dtype == jnp.float32 else array, params)
    return with_leaves(lowered, _leaves_where(model, params, lambda layer, name: layer.stays_float32(name)))


def activations(model: Model, params: Params, images: Array, key: Array | None) -> list[Array]:
    """The plain forward pass: the input, then every layer's output. The last is the logits."""
    lowered = in_precision(model, params)
    *values, logits = forward_pass(model.nodes(lowered, key), as_float(images, lowered))
    return [*values, as_float(logits, params)]


@partial(jax.jit, static_argnames="scheme")
def init(model: Model, key: Array, scheme: str = "he") -> Params:
    """Fresh float32 parameters, as `params[layer name][array name]`, with one more level for each container.

    Kernels are (inputs, units) or (height, width, channels, filters), and biases (units,) or (filters,).
    `scheme` is "he" or "glorot" (uniform kernels, small positive biases), or "uniform:LOW,HIGH"
    for kernels and biases alike.

    >>> jd.init(jd.get_model("resnet"), jax.random.key(0))["residual1"]["conv1"]["kernel"].shape
    (3, 3, 16, 16)
    """
    return Sequential(model.layers).init(key, model.input_shape, scheme)


def abstract_params(model: Model) -> Params:
    """The tree that `init` would give, with a shape and a dtype in place of each array."""
    return jax.eval_shape(lambda: init(model, jax.random.key(0)))


def count_params(model: Model) -> int:
    return sum(math.prod(array.shape) for array in jax.tree.leaves(abstract_params(model)))


def constants_in(model: Model, params: Params) -> dict[str, Array]:
    """The leaves of `params` that no optimiser may change, by name: statistics, state, and those of frozen layers."""
    return _leaves_where(model, params, lambda layer, name: not layer.learns(name))


def _leaves_where(model: Model, params: Params, chosen: Callable[[Layer, str], bool]) -> dict[str, Array]:
    layers = [node for node in model.nodes(params) if not node.ends]
    return {n.full_name(name): x for n in layers for name, x in flatten(n.params).items() if chosen(n.layer, name)}


def check_params(model: Model, params: Params) -> None:
    """Raise `InputError` unless `params` has every array that `init` would give, in its shape."""
    given = flatten(params)
    for name, wanted in flatten(abstract_params(model)).items():
        if name not in given or jnp.shape(given[name]) != wanted.shape:
            layer, _, part = name.rpartition("/")
            found = f"has shape {jnp.shape(given[name])}" if name in given else "is missing"
            owner = f"Layer {layer} needs a {part}" if layer else f"params[{part!r}] must be an array"
            raise InputError(f"{owner} of shape {wanted.shape}, but it {found}.")


def _dimensions(shape: Shape) -> str:
    return "x".join(map(str, shape))
