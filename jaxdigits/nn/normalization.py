"""The layers that bring values to mean 0 and variance 1. They differ in the axes that they take the moments over."""

import jax.numpy as jnp
from jax import Array, lax

from jaxdigits.errors import InputError
from jaxdigits.nn.layer import Layer, Shape, check_sizes
from jaxdigits.nn.params import Weights


def moments(x: Array, axes: Shape) -> tuple[Array, Array]:
    """The mean μ and the variance over `axes`, which are kept with length 1.

    The variance is mean((X - c)²) - (μ - c)² for any constant c. With μ's value for c, that is exact in float32.
    """
    mean = x.mean(axes, keepdims=True)
    centre = lax.stop_gradient(mean)
    return mean, ((x - centre) ** 2).mean(axes, keepdims=True) - (mean - centre) ** 2


def standardize(x: Array, axes: Shape, epsilon: float) -> tuple[Array, Array]:
    """Z = (X - μ) / s and s = √(variance + ε), with the moments taken over `axes`."""
    mean, variance = moments(x, axes)
    spread = jnp.sqrt(variance + epsilon)
    return (x - mean) / spread, spread


def standardize_backward(z: Array, spread: Array, dz: Array, axes: Shape) -> Array:
    """dX = (dZ - mean(dZ) - Z ⊙ mean(dZ ⊙ Z)) / s, where the two means are the paths through μ and s."""
    return (dz - dz.mean(axes, keepdims=True) - z * (dz * z).mean(axes, keepdims=True)) / spread


def leading_axes(x: Array) -> Shape:
    """All but the last, which holds the channels."""
    return tuple(range(x.ndim - 1))


class Standardize(Layer):
    """Standardise each example of X (N, ...) by its own mean and variance, which removes brightness and contrast."""

    epsilon: float = 1e-4
    formula = "Y = (X - μ) / s, for each image"
    backward_formula = "dX = (dY - mean(dY) - Y mean(dY ⊙ Y)) / s"

    def forward(self, params: Weights, x: Array, key: Array | None) -> Array:
        """Y = (X - μ) / s, over all axes but the first"""
        return standardize(x, tuple(range(1, x.ndim)), self.epsilon)[0]

    def backward(self, params: Weights, x: Array, dy: Array, key: Array | None) -> tuple[Array, Weights]:
        """dX = (dY - mean(dY) - Y ⊙ mean(dY ⊙ Y)) / s"""
        axes = tuple(range(1, x.ndim))
        return standardize_backward(*standardize(x, axes, self.epsilon), dy, axes), {}


class Normalization(Layer):
    """Standardised values Z (N, ..., C), with a learned scale g (C,) and shift b (C,) for each channel."""

    def init(self, key: Array, shape: Shape, scheme: str) -> Weights:
        return {"scale": jnp.ones(shape[-1], jnp.float32), "bias": jnp.full(shape[-1], 0.01, jnp.float32)}

    def affine(self, params: Weights, z: Array) -> Array:
        """Y = g ⊙ Z + b"""
        return lax.broadcast_to_rank(params["scale"], z.ndim) * z + lax.broadcast_to_rank(params["bias"], z.ndim)

    def affine_backward(self, params: Weights, z: Array, dy: Array) -> tuple[Array, Weights]:
        """dZ = g ⊙ dY,  dg = Σ dY ⊙ Z,  db = Σ dY, with the sums over all axes but the last"""
        dz = lax.broadcast_to_rank(params["scale"], z.ndim) * dy
        return dz, {"scale": (dy * z).sum(leading_axes(z)), "bias": dy.sum(leading_axes(z))}


class LayerNorm(Normalization):
    """Standardise the channels at each position of X (N, ..., C), then scale and shift each channel."""

    epsilon: float = 1e-5
    formula = "Y = g ⊙ Z + b, Z = (X - μ) / s, for each position"
    backward_formula = "dX = (dZ - mean(dZ) - Z mean(dZ ⊙ Z)) / s, dg = Σ dY ⊙ Z, db = Σ dY"

    def forward(self, params: Weights, x: Array, key: Array | None) -> Array:
        """Y = g ⊙ Z + b, with the moments over the last axis"""
        return self.affine(params, standardize(x, (-1,), self.epsilon)[0])

    def backward(self, params: Weights, x: Array, dy: Array, key: Array | None) -> tuple[Array, Weights]:
        """dX = (dZ - mean(dZ) - Z ⊙ mean(dZ ⊙ Z)) / s, with dZ = g ⊙ dY"""
        z, spread = standardize(x, (-1,), self.epsilon)
        dz, grads = self.affine_backward(params, z, dy)
        return standardize_backward(z, spread, dz, (-1,)), grads


class GroupNorm(Normalization):
    """Standardise each of `groups` runs of channels within each example of X (N, ..., C), then scale and shift."""

    groups: int
    epsilon: float = 1e-5
    formula = "Y = g ⊙ Z + b, Z = (X - μ) / s, for each group"
    backward_formula = "dX = (dZ - mean(dZ) - Z mean(dZ ⊙ Z)) / s, dg = Σ dY ⊙ Z, db = Σ dY"

    def output_shape(self, shape: Shape) -> Shape:
        check_sizes(groups=self.groups)
        if shape[-1] % self.groups:
            raise ValueError(f"its {shape[-1]} channels do not divide into {self.groups} groups")
        return shape

    def grouped(self, x: Array) -> Array:
        """(N, ..., groups, channels of a group)"""
        return x.reshape(*x.shape[:-1], self.groups, x.shape[-1] // self.groups)

    def axes(self, x: Array) -> Shape:
        """Those of `grouped(x)` that hold the positions and the channels of a group."""
        return *range(1, x.ndim - 1), x.ndim

    def forward(self, params: Weights, x: Array, key: Array | None) -> Array:
        """Y = g ⊙ Z + b, with the moments over the positions and the channels of a group"""
        return self.affine(params, standardize(self.grouped(x), self.axes(x), self.epsilon)[0].reshape(x.shape))

    def backward(self, params: Weights, x: Array, dy: Array, key: Array | None) -> tuple[Array, Weights]:
        """dX = (dZ - mean(dZ) - Z ⊙ mean(dZ ⊙ Z)) / s, with dZ = g ⊙ dY"""
        z, spread = standardize(self.grouped(x), self.axes(x), self.epsilon)
        dz, grads = self.affine_backward(params, z.reshape(x.shape), dy)
        return standardize_backward(z, spread, self.grouped(dz), self.axes(x)).reshape(x.shape), grads


class BatchNorm(Normalization):
    """Standardise each channel of X (N, ..., C) over the batch, then scale and shift it.

    Training uses the batch's moments. Evaluation uses the "mean" and "variance" that
    `update_statistics` adds to the parameters. They are constants, and get no gradient.
    """

    epsilon: float = 1e-5
    formula = "Y = g ⊙ Z + b, Z = (X - μ) / s, for each channel"
    backward_formula = "dX = g (dY - mean(dY) - Z mean(dY ⊙ Z)) / s, dg = Σ dY ⊙ Z, db = Σ dY"
    statistics = ("mean", "variance")

    @property
    def kind(self) -> str:
        return "norm"

    def measure(self, params: Weights, x: Array) -> dict[str, Array]:
        mean, variance = moments(x, leading_axes(x))
        return {"mean": mean.ravel(), "variance": variance.ravel()}

    def combine(self, measured: dict[str, Array]) -> dict[str, Array]:
        """The variance of all batches is that within them plus that between them."""
        mean, between = moments(measured["mean"], (0,))
        return {"mean": mean[0], "variance": measured["variance"].mean(axis=0) + between[0]}

    def stored_moments(self, params: Weights) -> tuple[Array, Array]:
        """The mean and the variance (C,) to evaluate with."""
        if "mean" not in params:
            raise InputError(
                "BatchNorm has no statistics to evaluate with. Pass key=... for training mode, "
                "or first call params = jaxdigits.update_statistics(model, params, images)."
            )
        return lax.stop_gradient((params["mean"], params["variance"]))

    def standardized(self, params: Weights, x: Array, key: Array | None) -> tuple[Array, Array]:
        """Z, and s as (1, ..., C)."""
        if key is not None:
            return standardize(x, leading_axes(x), self.epsilon)
        mean, variance = (lax.broadcast_to_rank(each, x.ndim) for each in self.stored_moments(params))
        spread = jnp.sqrt(variance + self.epsilon)
        return (x - mean) / spread, spread

    def forward(self, params: Weights, x: Array, key: Array | None) -> Array:
        """Y = g ⊙ Z + b"""
        return self.affine(params, self.standardized(params, x, key)[0])

    def backward(self, params: Weights, x: Array, dy: Array, key: Array | None) -> tuple[Array, Weights]:
        """In training, dX = (dZ - mean(dZ) - Z ⊙ mean(dZ ⊙ Z)) / s. In evaluation, dX = dZ / s. dZ = g ⊙ dY"""
        z, spread = self.standardized(params, x, key)
        dz, grads = self.affine_backward(params, z, dy)
        return dz / spread if key is None else standardize_backward(z, spread, dz, leading_axes(x)), grads
