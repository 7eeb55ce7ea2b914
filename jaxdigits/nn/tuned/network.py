"""The tuned pass over a model's layers. A layer that it does not know, a subclass too, runs plain."""

import math
from collections.abc import Sequence

from jax import Array

from jaxdigits.nn.activations import ACTIVATIONS, ReLU
from jaxdigits.nn.dropout import Dropout
from jaxdigits.nn.layer import Layer, Params
from jaxdigits.nn.linear import Conv, Dense
from jaxdigits.nn.model import Model, as_float, stages
from jaxdigits.nn.normalization import BatchNorm, Standardize
from jaxdigits.nn.spatial import Flatten, MaxPool
from jaxdigits.nn.tuned.convolution import convolve
from jaxdigits.nn.tuned.elementwise import along, dropout, normalize, relu
from jaxdigits.nn.tuned.plans import ROWS, USUAL, Plan, plan
from jaxdigits.nn.tuned.pooling import LARGEST_POOL, max_pool
from jaxdigits.nn.tuned.products import product
from jaxdigits.nn.tuned.rows import rearrange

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
    x, order = as_float(images, params), USUAL
    for index, stage in enumerate(stages(model, params, key)):
        layer = stage.layer
        if index in fused:
            continue
        if type(layer) not in ANY_LAYOUT and x.ndim == 4:
            pools = type(layer) is MaxPool and layer.size <= LARGEST_POOL
            wanted = convolutions[index][0].takes if index in convolutions else ROWS if pools else USUAL
            x, order = rearrange(x, order, wanted), wanted
        if type(layer) is Conv:
            how = convolutions[index][0]
            x, order = convolve(x, stage.params["kernel"], how, model.precision), how.gives
            x = x + along(stage.params["bias"], x, order.index(3)) if layer.bias else x
        elif type(layer) is Dense:
            x = layer.add_bias(stage.params, product(x, stage.params["kernel"], model.precision))
        elif type(layer) is MaxPool and order == ROWS:
            x = max_pool(x, layer.size)
        elif type(layer) is ReLU:
            x = relu(x)
        elif type(layer) is Dropout and stage.key is not None:
            x = dropout(layer, stage.key, x, order if x.ndim == 4 else tuple(range(x.ndim)), first)
        elif type(layer) is BatchNorm:
            x = normalize(layer, stage.params, x, order.index(3) if x.ndim == 4 else x.ndim - 1, stage.key is not None)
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
