"""The tuned pass over a model's layers. A layer that it does not know, a subclass too, runs plain."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from jax import Array, lax
from jax.ad_checkpoint import checkpoint_name

from jaxdigits.nn.activations import ACTIVATIONS, ReLU
from jaxdigits.nn.dropout import Dropout
from jaxdigits.nn.layer import Layer, Params, Shape
from jaxdigits.nn.linear import Conv, Dense
from jaxdigits.nn.model import Model, Stage, as_float, stages
from jaxdigits.nn.normalization import BatchNorm, Standardize
from jaxdigits.nn.spatial import Flatten, MaxPool
from jaxdigits.nn.tuned.convolution import convolve
from jaxdigits.nn.tuned.elementwise import Moments, along, dropout, measure, normalize, relu
from jaxdigits.nn.tuned.plans import ROWS, Plan, plan
from jaxdigits.nn.tuned.pooling import LARGEST_POOL, max_pool
from jaxdigits.nn.tuned.products import product
from jaxdigits.nn.tuned.rows import KEPT, fence, rearrange

ANY_LAYOUT = {*ACTIVATIONS.values(), Dropout, BatchNorm}
KNOWN = {*ANY_LAYOUT, Conv, Dense, Flatten, MaxPool, Standardize}


class Step(NamedTuple):
    """A stage, with the order of the axes in which its input arrives and in which it wants them."""

    stage: Stage
    found: Shape
    order: Shape
    how: Plan | None
    moments: Moments | None = None  # of the whole batch, for batch normalisation of a block

    @property
    def channels(self) -> int:
        """The axis that holds them."""
        return self.order.index(max(self.order))


def known(model: Model) -> bool:
    """Whether only batch normalisation can make one image's result depend on the rest of its batch."""
    return {type(layer) for layer in model.layers} <= KNOWN


def footprint(model: Model) -> int:
    """The floats for each image in the largest temporary."""
    return max(*(how.footprint for how, _ in _convolutions(model).values()), 0, *map(math.prod, model.shapes))


def forward(model: Model, params: Params, images: Array, key: Array | None, first: Array | int = 0) -> Array:
    """The logits of `images`, which are a batch's examples from index `first` on."""
    return follow(route(model, params, key), as_float(images, params), model.precision, first)


def route(model: Model, params: Params, key: Array | None) -> list[Step]:
    """The layers that run, which are all but the pools that convolutions take over."""
    convolutions, steps = _convolutions(model), []
    fused, found = {pool for _, pool in convolutions.values()}, tuple(range(4))
    for index, (stage, shape, after) in enumerate(
        zip(stages(model, params, key), model.shapes, model.shapes[1:], strict=False)
    ):
        layer, how = stage.layer, convolutions.get(index, (None,))[0]
        if index in fused:
            continue
        if how or (type(layer) is MaxPool and layer.size <= LARGEST_POOL):
            order, left = (how.takes, how.gives) if how else (ROWS, ROWS)
        elif type(layer) in ANY_LAYOUT:
            order = left = found
        else:
            order, left = tuple(range(len(shape) + 1)), tuple(range(len(after) + 1))
        steps.append(Step(stage, found, order, how))
        found = left
    return steps


def follow(steps: Sequence[Step], x: Array, precision: str, first: Array | int) -> Array:
    """Take the steps from x, which holds a batch's examples from index `first` on."""
    for step in steps:
        stage, found, order, how, _ = step
        x, layer, params = rearrange(x, found, order), stage.layer, stage.params
        if how:
            x = checkpoint_name(convolve(x, params["kernel"], how, precision), KEPT)
            x = x + along(params["bias"], x, how.gives.index(3)) if type(layer) is Conv and layer.bias else x
        elif type(layer) is Dense:
            x = layer.add_bias(params, checkpoint_name(product(x, params["kernel"], precision), KEPT))
        elif type(layer) is MaxPool and order == ROWS:
            x = max_pool(x, layer.size)
        elif type(layer) is ReLU:
            x = relu(x)
        elif type(layer) is Dropout and stage.key is not None:
            x = dropout(layer, stage.key, x, order, first)
        elif type(layer) is BatchNorm:
            x = _normalize(layer, step, fence(x))
        else:
            x = stage.forward(x)
    return x


def _normalize(layer: BatchNorm, step: Step, x: Array) -> Array:
    params = step.stage.params
    if step.stage.key is None and not step.moments:
        layer.check_statistics(params)
        return normalize(layer, params, x, step.channels, lax.stop_gradient((params["mean"], params["variance"])))
    return normalize(layer, params, x, step.channels, step.moments or measure(x, step.channels))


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
