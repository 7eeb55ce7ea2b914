"""The tuned pass over a model's layers. A layer that it does not know, a subclass too, runs plain."""

import math
from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array

from jaxdigits.nn.activations import ACTIVATIONS, ReLU
from jaxdigits.nn.dropout import Dropout
from jaxdigits.nn.layer import Layer, Params
from jaxdigits.nn.linear import Conv, Dense
from jaxdigits.nn.model import Model, Stage, as_float, stages
from jaxdigits.nn.noise import positions
from jaxdigits.nn.normalization import BatchNorm, Standardize
from jaxdigits.nn.spatial import Flatten, MaxPool
from jaxdigits.nn.tuned.convolution import Plan, convolve, plan
from jaxdigits.nn.tuned.pooling import LARGEST_POOL, max_pool
from jaxdigits.nn.tuned.rows import product, transpose

ANY_LAYOUT = {*ACTIVATIONS.values(), Dropout, BatchNorm}
KNOWN = {*ANY_LAYOUT, Conv, Dense, Flatten, MaxPool, Standardize}


def independent(model: Model, training: bool) -> bool:
    """Whether each image's result is known not to depend on the rest of its batch."""
    return {type(layer) for layer in model.layers} <= (KNOWN - {BatchNorm} if training else KNOWN)


def footprint(model: Model) -> int:
    """The floats for each image in the largest temporary."""
    return max(*(how.footprint for how, _ in _convolutions(model).values()), 0, *map(math.prod, model.shapes))


def forward(model: Model, params: Params, images: Array, key: Array | None, first: Array | int = 0) -> Array:
    """The logits of `images`, which are a batch's examples from index `first` on."""
    convolutions = _convolutions(model)
    fused = {pool for _, pool in convolutions.values()}
    x, in_rows = as_float(images, params), False
    for index, stage in enumerate(stages(model, params, key)):
        layer = stage.layer
        if index in fused:
            continue
        wants_rows = index in convolutions or (type(layer) is MaxPool and layer.size <= LARGEST_POOL)
        if type(layer) not in ANY_LAYOUT and wants_rows != in_rows:
            x, in_rows = transpose(x, *((1, 2, 0, 3) if wants_rows else (2, 0, 1, 3))), wants_rows
        if type(layer) is Conv:
            x = layer.add_bias(
                stage.params, convolve(x, stage.params["kernel"], convolutions[index][0], model.precision)
            )
        elif type(layer) is Dense:
            x = layer.add_bias(stage.params, product(x, stage.params["kernel"], model.precision))
        elif type(layer) is MaxPool and in_rows:
            x = max_pool(x, layer.size)
        elif type(layer) is Dropout:
            x = _dropout(layer, stage, x, in_rows, first)
        else:
            x = stage.forward(x)
    return x


def _convolutions(model: Model) -> dict[int, tuple[Plan, int | None]]:
    """For the index of each convolution: its plan, and the index of the pool that it takes over."""
    found = {}
    for index, (layer, shape) in enumerate(zip(model.layers, model.shapes, strict=False)):
        if type(layer) is Conv:
            pool = _pool_after(model.layers, index)
            found[index] = plan(layer, shape, 1 if pool is None else 2), pool
    return found


def _pool_after(layers: Sequence[Layer], index: int) -> int | None:
    """A maximum commutes with the bias and with ReLU, which are four times cheaper after it."""
    for later, layer in enumerate(layers[index + 1 :], index + 1):
        if type(layer) is not ReLU:
            return later if layer == MaxPool(2) else None
    return None


def _dropout(layer: Dropout, stage: Stage, x: Array, in_rows: bool, first: Array | int) -> Array:
    if stage.key is None:
        return x
    shape = (x.shape[2], *x.shape[:2], x.shape[3]) if in_rows else x.shape
    position = positions(shape) + jnp.asarray(first, jnp.uint32) * math.prod(shape[1:])
    kept = layer.mask(stage.key, position.transpose(1, 2, 0, 3) if in_rows else position)
    return jnp.where(kept, x * (1 / (1 - layer.rate)), 0)
