"""ReLU, dropout and batch normalisation, in fewer passes over memory and with the axes in any order."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxdigits.nn.dropout import Dropout
from jaxdigits.nn.layer import Weights
from jaxdigits.nn.noise import positions
from jaxdigits.nn.normalization import BatchNorm
from jaxdigits.nn.tuned.rows import fence

type Moments = tuple[Array, Array]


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
    """`vector`, laid along one axis of x. At x's full size, JAX would write it to memory ahead of a loop."""
    return lax.expand_dims(vector, [each for each in range(x.ndim) if each != axis])


def measure(x: Array, axis: int, shares: np.ndarray | None = None) -> Moments:
    """The mean and the variance of each channel on `axis`. `shares` are the weights of the images, if not all equal."""
    others = tuple(each for each in range(x.ndim) if each != axis)

    def average(values: Array) -> Array:
        if shares is None:
            return values.mean(others)
        alike = tuple(each for each in others if shares.shape[each] == 1)  # first, or XLA writes the shares out in full
        return (values.mean(alike, keepdims=True) * shares).sum(others)

    centred, offset = _centre(x, axis, mean := average(x))
    return mean, average(centred * centred) - offset * offset


def normalize(layer: BatchNorm, params: Weights, x: Array, axis: int, moments: Moments) -> Array:
    centred, offset = _centre(x, axis, moments[0])
    gain = params["scale"] * lax.rsqrt(moments[1] + layer.epsilon)
    return centred * along(gain, x, axis) + along(params["bias"] - offset * gain, x, axis)


def _centre(x: Array, axis: int, mean: Array) -> tuple[Array, Array]:
    """x - mean in two terms. The second is zero but carries the mean's gradient, which saves a sum on the way back."""
    constant = lax.stop_gradient(mean)
    return x - along(constant, x, axis), mean - constant
