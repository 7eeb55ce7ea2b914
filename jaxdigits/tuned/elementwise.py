"""ReLU, dropout and normalisation, in fewer passes over memory and with the axes in any order."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxdigits.nn.dropout import Dropout
from jaxdigits.nn.noise import positions
from jaxdigits.nn.normalization import GroupNorm, LayerNorm, moments, standardize
from jaxdigits.nn.params import Weights
from jaxdigits.tuned.rows import barrier

type Moments = tuple[Array, Array]


@jax.custom_jvp
def relu(x: Array) -> Array:
    """Its slope is read off its output, so its input never reaches memory."""
    return barrier(jnp.maximum(x, 0))


@relu.defjvp
def _relu_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    y = relu(*primals)
    return y, (y > 0).astype(y.dtype) * barrier(*tangents)


def dropout(layer: Dropout, key: Array, x: Array, order: tuple[int, ...], first: Array | int) -> Array:
    """x holds a batch's examples from index `first` on, with its axes in `order`."""
    shape = tuple(x.shape[order.index(axis)] for axis in range(x.ndim))
    position = positions(shape) + jnp.asarray(first, jnp.uint32) * math.prod(shape[1:])
    return x * (layer.mask(key, position.transpose(order)).astype(x.dtype) * (1 / (1 - layer.rate)))


def along(vector: Array, x: Array, axis: int) -> Array:
    """`vector`, laid along one axis of x. At x's full size, JAX would write it to memory ahead of a loop."""
    return lax.expand_dims(vector, [each for each in range(x.ndim) if each != axis])


def batch_moments(x: Array, axis: int, shares: np.ndarray | None = None) -> Moments:
    """The mean and the variance (C,) of each channel on `axis`. `shares` weight the images, if not all count alike."""

    def weighted(values: Array, axes: tuple[int, ...], keepdims: bool) -> Array:
        assert shares is not None
        alike = tuple(each for each in axes if shares.shape[each] == 1)  # first, or XLA writes the shares out in full
        return (values.mean(alike, keepdims=True) * shares).sum(axes, keepdims=keepdims)

    mean, variance = moments(x, tuple(set(range(x.ndim)) - {axis}), jnp.mean if shares is None else weighted)
    return mean.ravel(), variance.ravel()


def normalize(params: Weights, x: Array, axis: int, found: Moments, epsilon: float) -> Array:
    """Batch normalisation. The mean's gradient goes through the shift, which saves a sum over x on the way back."""
    (mean, variance), centre = found, lax.stop_gradient(found[0])
    gain = params["scale"] * lax.rsqrt(variance + epsilon)
    shift = params["bias"] - (mean - centre) * gain
    return (x - along(centre, x, axis)) * along(gain, x, axis) + along(shift, x, axis)


def example_norm(layer: LayerNorm | GroupNorm, params: Weights, x: Array, layout: tuple[int, ...]) -> Array:
    """Layer or group normalisation of x, whose axes lie in `layout`."""
    axis = layout.index(max(layout))
    groups, positions = (layer.groups, set(layout) - {0, max(layout)}) if isinstance(layer, GroupNorm) else (1, set())
    grouped = x.reshape(*x.shape[:axis], groups, -1, *x.shape[axis + 1 :])
    axes = (axis + 1, *(place + (place > axis) for place, each in enumerate(layout) if each in positions))
    z = standardize(grouped, axes, layer.epsilon)[0].reshape(x.shape)
    return z * along(params["scale"], x, axis) + along(params["bias"], x, axis)
