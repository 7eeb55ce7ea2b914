"""ReLU, dropout and batch normalisation, in fewer passes over memory and in any layout with the channels last."""

import math

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxdigits.nn.dropout import Dropout
from jaxdigits.nn.layer import Weights
from jaxdigits.nn.noise import positions
from jaxdigits.nn.normalization import BatchNorm
from jaxdigits.nn.tuned.rows import fence


@jax.custom_jvp
def relu(x: Array) -> Array:
    """Its slope is read off its output, so its input never reaches memory."""
    return fence(jnp.maximum(x, 0))


@relu.defjvp
def _relu_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    y = relu(*primals)
    return y, (y > 0).astype(y.dtype) * fence(*tangents)


def dropout(layer: Dropout, key: Array, x: Array, order: tuple[int, ...], first: Array | int) -> Array:
    """x holds a batch's examples from index `first` on, with its axes in `order`."""
    shape = tuple(x.shape[order.index(axis)] for axis in range(x.ndim))
    position = positions(shape) + jnp.asarray(first, jnp.uint32) * math.prod(shape[1:])
    return x * (layer.mask(key, position.transpose(order)).astype(x.dtype) * (1 / (1 - layer.rate)))


def along(vector: Array, x: Array, axis: int) -> Array:
    return lax.broadcast_in_dim(vector, x.shape, (axis,))


def normalize(layer: BatchNorm, params: Weights, x: Array, axis: int, training: bool) -> Array:
    """The channels are the first or the last `axis`. The values are centred on a constant."""
    values = fence(x.reshape(-1, x.shape[-1]) if axis else x.reshape(len(x), -1))
    axis = min(axis, 1)
    if training:
        mean = values.mean(1 - axis)
        centred, offset = values - along(lax.stop_gradient(mean), values, axis), mean - lax.stop_gradient(mean)
        variance = (centred * centred).mean(1 - axis) - offset * offset
    else:
        layer.check_statistics(params)
        mean, variance = lax.stop_gradient((params["mean"], params["variance"]))
        centred, offset = values - along(mean, values, axis), 0
    gain = params["scale"] * lax.rsqrt(variance + layer.epsilon)
    return (centred * along(gain, values, axis) + along(params["bias"] - offset * gain, values, axis)).reshape(x.shape)
