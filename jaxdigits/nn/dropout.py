"""Dropout."""

from numbers import Real

import jax.numpy as jnp
from jax import Array

from jaxdigits.nn.layer import Layer, Shape
from jaxdigits.nn.noise import positions, uniform_at
from jaxdigits.nn.params import Weights


class Dropout(Layer):
    """In training, zero each element of X (N, ...) with probability p = `rate` and scale up the rest."""

    rate: float
    traced = ("rate",)
    formula = "Y = X ⊙ M / (1 - p)"
    backward_formula = "dX = dY ⊙ M / (1 - p)"

    def output_shape(self, shape: Shape) -> Shape:
        if isinstance(self.rate, Real) and not 0 <= self.rate < 1:
            raise ValueError(f"rate must be at least 0 and under 1, not {self.rate}")
        return shape

    def mask(self, key: Array, position: Array) -> Array:
        """M, true for the elements that are kept. It depends on the key and the position alone."""
        return uniform_at(key, position) >= jnp.asarray(self.rate, jnp.float32)

    def forward(self, params: Weights, x: Array, key: Array | None) -> Array:
        """Y = X ⊙ M / (1 - p) in training, and Y = X in evaluation"""
        if key is None:
            return x
        return jnp.where(self.mask(key, positions(x.shape)), x / (1 - self.rate), 0)

    def backward(self, params: Weights, x: Array, dy: Array, key: Array | None) -> tuple[Array, Weights]:
        """dX = dY ⊙ M / (1 - p) in training, and dX = dY in evaluation"""
        if key is None:
            return dy, {}
        return jnp.where(self.mask(key, positions(x.shape)), dy / (1 - self.rate), 0), {}
