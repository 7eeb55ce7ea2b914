"""The layers that bring values to mean 0 and variance 1: within an image, or across a batch."""

import jax.numpy as jnp
from jax import Array, lax

from jaxdigits.errors import InputError
from jaxdigits.nn.layer import Layer, Shape, Weights

STATISTICS = ("mean", "variance")


def standardize(x: Array, axes: Shape, epsilon: float) -> tuple[Array, Array]:
    """Z = (X - μ) / s and s = √(variance + ε), with the moments taken over `axes`."""
    centred = x - x.mean(axes, keepdims=True)
    spread = jnp.sqrt((centred**2).mean(axes, keepdims=True) + epsilon)
    return centred / spread, spread


def standardize_backward(z: Array, spread: Array, dz: Array, axes: Shape) -> Array:
    """dX = (dZ - mean(dZ) - Z ⊙ mean(dZ ⊙ Z)) / s, where the two means are the paths through μ and s."""
    return (dz - dz.mean(axes, keepdims=True) - z * (dz * z).mean(axes, keepdims=True)) / spread


class Standardize(Layer):
    """Standardise each example of X (N, ...) by its own mean and variance, which removes brightness and contrast."""

    epsilon: float = 1e-4
    formula = "Y = (X - μ) / s, for each image"
    backward_formula = "dX = (dY - mean(dY) - Y mean(dY ⊙ Y)) / s"

    def forward(self, params: Weights, x: Array, key: Array | None) -> Array:
        """Y = (X - μ) / s, over all axes but the first"""
        return standardize(x.reshape(x.shape[0], -1), (1,), self.epsilon)[0].reshape(x.shape)

    def backward(self, params: Weights, x: Array, dy: Array, key: Array | None) -> tuple[Array, Weights]:
        """dX = (dY - mean(dY) - Y ⊙ mean(dY ⊙ Y)) / s"""
        axes = tuple(range(1, x.ndim))
        return standardize_backward(*standardize(x, axes, self.epsilon), dy, axes), {}


class BatchNorm(Layer):
    """Standardise each channel, then apply a learned scale g and shift b. X is (N, ..., C); g and b are (C,).

    Training uses the batch's moments. Evaluation uses the "mean" and "variance" that
    `update_statistics` adds to the parameters. They are constants, and get no gradient.
    """

    epsilon: float = 1e-5
    formula = "Y = g ⊙ Z + b, Z = (X - μ) / s, for each channel"
    backward_formula = "dX = g (dY - mean(dY) - Z mean(dY ⊙ Z)) / s, dg = Σ dY ⊙ Z, db = Σ dY"

    @property
    def kind(self) -> str:
        return "norm"

    def init(self, key: Array, shape: Shape, scheme: str) -> Weights:
        return {"scale": jnp.ones(shape[-1], jnp.float32), "bias": jnp.full(shape[-1], 0.01, jnp.float32)}

    def check_statistics(self, params: Weights) -> None:
        if "mean" not in params:
            raise InputError(
                "BatchNorm has no statistics to evaluate with. Pass key=... for training mode, "
                "or first call params = jaxdigits.update_statistics(model, params, images)."
            )

    def standardized(self, params: Weights, x: Array, key: Array | None) -> tuple[Array, Array]:
        """Z as (values, C), and s as (1, C)."""
        x = x.reshape(-1, x.shape[-1])
        if key is not None:
            return standardize(x, (0,), self.epsilon)
        self.check_statistics(params)
        mean, variance = (lax.stop_gradient(params[name][None]) for name in STATISTICS)
        spread = jnp.sqrt(variance + self.epsilon)
        return (x - mean) / spread, spread

    def forward(self, params: Weights, x: Array, key: Array | None) -> Array:
        """Y = g ⊙ Z + b"""
        z, _ = self.standardized(params, x, key)
        return (params["scale"][None] * z + params["bias"][None]).reshape(x.shape)

    def backward(self, params: Weights, x: Array, dy: Array, key: Array | None) -> tuple[Array, Weights]:
        """dg = Σ dY ⊙ Z,  db = Σ dY,  dZ = g ⊙ dY

        In training, dX = (dZ - mean(dZ) - Z ⊙ mean(dZ ⊙ Z)) / s. In evaluation, dX = dZ / s.
        """
        z, spread = self.standardized(params, x, key)
        dy = dy.reshape(z.shape)
        dz = params["scale"][None] * dy
        dx = dz / spread if key is None else standardize_backward(z, spread, dz, (0,))
        grads = {name: jnp.zeros_like(params[name]) for name in STATISTICS if name in params}
        return dx.reshape(x.shape), grads | {"scale": (dy * z).sum(axis=0), "bias": dy.sum(axis=0)}
