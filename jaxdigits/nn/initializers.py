"""The schemes that draw a fresh kernel and bias."""

import math
import re

import jax.numpy as jnp
from jax import Array

from jaxdigits.errors import SettingError
from jaxdigits.nn.layer import Shape
from jaxdigits.nn.noise import uniform
from jaxdigits.nn.params import Weights

# With zero biases a blank background sits exactly on ReLU's kink, where rounding decides the gradient.
SMALL_BIAS = (0.001, 0.01)


def kernel_range(scheme: str, fan_in: int = 1, fan_out: int = 1) -> tuple[float, float]:
    """The interval of the uniform distribution for "he", "glorot" or "uniform:LOW,HIGH"."""
    if fan := {"he": fan_in, "glorot": fan_in + fan_out}.get(scheme):
        return -math.sqrt(6 / fan), math.sqrt(6 / fan)
    match = re.fullmatch(r"uniform:(-?\d*\.?\d+), *(-?\d*\.?\d+)", scheme)
    if not match or float(match[1]) > float(match[2]):
        raise SettingError(f"Unknown init {scheme!r}. Use he, glorot or uniform:LOW,HIGH, such as uniform:0,1.")
    return float(match[1]), float(match[2])


def draw(key: Array, shape: Shape, scheme: str, with_bias: bool) -> Weights:
    """A kernel of `shape` (..., inputs, outputs), and its bias (outputs,)."""
    *window, inputs, outputs = shape
    interval = kernel_range(scheme, math.prod(window) * inputs, math.prod(window) * outputs)
    numbers = uniform(key, (math.prod(shape[:-1]) + 1, outputs))

    def stretch(unit: Array, low: float, high: float) -> Array:
        return low + (high - low) * unit

    weights = {"kernel": stretch(jnp.reshape(numbers[:-1], shape), *interval)}
    if with_bias:
        weights["bias"] = stretch(numbers[-1], *(interval if scheme.startswith("uniform") else SMALL_BIAS))
    return weights
