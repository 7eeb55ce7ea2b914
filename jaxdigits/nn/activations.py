"""Activation functions. Each acts on single elements, so X, Y, dX and dY have one shape."""

import math

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxdigits.nn.layer import Layer
from jaxdigits.nn.params import Weights


class ReLU(Layer):
    """The rectifier, on X of any shape (N, ...). Its slope at exactly 0 is taken as 0."""

    formula = "Y = max(X, 0)"
    backward_formula = "dX = dY ⊙ [X > 0]"

    def forward(self, params: Weights, x: Array, key: Array | None) -> Array:
        """Y = max(X, 0)"""
        return jax.nn.relu(x)

    def backward(self, params: Weights, x: Array, dy: Array, key: Array | None) -> tuple[Array, Weights]:
        """dX = dY where X > 0, and 0 elsewhere"""
        return jnp.where(x > 0, dy, 0), {}


class Sigmoid(Layer):
    """The logistic function, on X of any shape (N, ...)."""

    formula = "Y = 1 / (1 + exp(-X))"
    backward_formula = "dX = dY ⊙ Y ⊙ (1 - Y)"

    def forward(self, params: Weights, x: Array, key: Array | None) -> Array:
        """Y = 1 / (1 + exp(-X))"""
        return jax.nn.sigmoid(x)

    def backward(self, params: Weights, x: Array, dy: Array, key: Array | None) -> tuple[Array, Weights]:
        """dX = dY ⊙ Y ⊙ (1 - Y)"""
        y = self.forward(params, x, key)
        return dy * y * (1 - y), {}


class Tanh(Layer):
    """The hyperbolic tangent, on X of any shape (N, ...)."""

    formula = "Y = tanh(X)"
    backward_formula = "dX = dY ⊙ (1 - Y²)"

    def forward(self, params: Weights, x: Array, key: Array | None) -> Array:
        """Y = tanh(X)"""
        return jnp.tanh(x)

    def backward(self, params: Weights, x: Array, dy: Array, key: Array | None) -> tuple[Array, Weights]:
        """dX = dY ⊙ (1 - Y²)"""
        y = self.forward(params, x, key)
        return dy * (1 - y**2), {}


class GELU(Layer):
    """The Gaussian error linear unit, exactly, on X of any shape (N, ...). Φ and φ are the normal distribution's."""

    formula = "Y = X Φ(X)"
    backward_formula = "dX = dY ⊙ (Φ(X) + X φ(X))"

    def forward(self, params: Weights, x: Array, key: Array | None) -> Array:
        """Y = X Φ(X), with Φ(X) = (1 + erf(X / √2)) / 2"""
        return x * (1 + lax.erf(x / math.sqrt(2))) / 2

    def backward(self, params: Weights, x: Array, dy: Array, key: Array | None) -> tuple[Array, Weights]:
        """dX = dY ⊙ (Φ(X) + X φ(X)), with φ(X) = exp(-X² / 2) / √(2π)"""
        return dy * ((1 + lax.erf(x / math.sqrt(2))) / 2 + x * jnp.exp(-(x**2) / 2) / math.sqrt(2 * math.pi)), {}


ACTIVATIONS: dict[str, type[Layer]] = {"relu": ReLU, "sigmoid": Sigmoid, "tanh": Tanh, "gelu": GELU}
