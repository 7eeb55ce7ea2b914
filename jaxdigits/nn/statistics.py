"""The statistics that batch normalisation evaluates with."""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxdigits.nn.forward import by_platform, check_batch, tunable
from jaxdigits.nn.layer import Params
from jaxdigits.nn.model import Model, as_float, stages
from jaxdigits.nn.normalization import STATISTICS, BatchNorm
from jaxdigits.nn.tuned import blocks, network

GROUP = 128


def update_statistics(model: Model, params: Params, images: ArrayLike) -> Params:
    """`params` with each `BatchNorm`'s mean and variance measured on `images` (N, H, W, C), without dropout.

    A model with no such layer gets its parameters back unchanged.
    """
    if not model.normalizes:
        return params
    measured = _measure(model, params, images)
    return {name: weights | measured.get(name, {}) for name, weights in params.items()}


def without_statistics(params: Params) -> Params:
    return {
        name: {part: array for part, array in weights.items() if not (name.startswith("norm") and part in STATISTICS)}
        for name, weights in params.items()
    }


@jax.jit
def _measure(model: Model, params: Params, images: Array) -> Params:
    check_batch(model, params, images)

    def moments(group: Array) -> Params:
        return by_platform(
            tunable(params, images) and network.known(model),
            cpu=lambda: blocks.statistics(model, params, group),
            plain=lambda: _statistics(model, params, group),
        )

    # Equal groups need no padding. Each takes every nth image, so that sorted data gives mixed groups.
    count = -(-len(images) // GROUP)
    groups = jnp.swapaxes(images[: len(images) // count * count].reshape(-1, count, *images.shape[1:]), 0, 1)
    return {
        name: {"mean": each["mean"].mean(axis=0), "variance": each["variance"].mean(axis=0) + each["mean"].var(axis=0)}
        for name, each in lax.map(moments, groups).items()
    }


def _statistics(model: Model, params: Params, images: Array) -> Params:
    x, found = as_float(images, params), {}
    for stage in stages(model, params, None):
        if isinstance(stage.layer, BatchNorm):
            values = x.reshape(-1, x.shape[-1])
            found[stage.name] = {"mean": values.mean(axis=0), "variance": values.var(axis=0)}
            stage = stage._replace(params=stage.params | found[stage.name])
        x = stage.forward(x)
    return found
