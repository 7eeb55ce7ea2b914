"""The layers that reduce or rearrange positions: pooling and flattening."""

import math

import jax.numpy as jnp
from jax import Array, lax

from jaxdigits.nn.layer import Layer, Shape, check_image, check_sizes
from jaxdigits.nn.params import Weights


class Pool(Layer):
    """One value for each `size` x `size` block. Rows and columns that fill no block are dropped.

    X is (N, H, W, C) and Y is (N, H // size, W // size, C).
    """

    size: int = 2

    def output_shape(self, shape: Shape) -> Shape:
        check_image(shape)
        check_sizes(size=self.size)
        if min(shape[:2]) < self.size:
            raise ValueError("the pool is larger than the input, so pool less or use larger images")
        return shape[0] // self.size, shape[1] // self.size, shape[2]

    def blocks(self, x: Array) -> Array:
        """(N, H // size, W // size, C, size²): the values of each block, row by row."""
        (h, w, c), s = self.output_shape(x.shape[1:]), self.size
        x = x[:, : h * s, : w * s].reshape(-1, h, s, w, s, c)
        return x.transpose(0, 1, 3, 5, 2, 4).reshape(-1, h, w, c, s * s)

    def from_blocks(self, blocks: Array, x: Array) -> Array:
        """The inverse of `blocks`, in the shape of x and with zeros where it has no block."""
        (n, h, w, c, _), s = blocks.shape, self.size
        joined = blocks.reshape(n, h, w, c, s, s).transpose(0, 1, 4, 2, 5, 3).reshape(n, h * s, w * s, c)
        return jnp.zeros_like(x).at[:, : h * s, : w * s].set(joined)


class MaxPool(Pool):
    """The maximum of each `size` x `size` block of X (N, H, W, C). What fills no block is dropped."""

    formula = "Y = max of each block of X"
    backward_formula = "dX = dY at each block's first maximum, else 0"

    @property
    def kind(self) -> str:
        return "pool"

    def forward(self, params: Weights, x: Array, key: Array | None) -> Array:
        """Y[n,h,w,c] = max_ij X[n, size·h + i, size·w + j, c]"""
        block = (1, self.size, self.size, 1)
        return lax.reduce_window(x, -jnp.inf, lax.max, block, block, "VALID")

    def backward(self, params: Weights, x: Array, dy: Array, key: Array | None) -> tuple[Array, Weights]:
        """dX[n, size·h + i, size·w + j, c] = dY[n,h,w,c] if (i, j) is the block's first maximum, else 0"""
        winner = self.blocks(x).argmax(axis=-1, keepdims=True)
        places = jnp.arange(self.size**2).reshape(1, 1, 1, 1, -1)
        return self.from_blocks(jnp.where(winner == places, dy[..., None], 0), x), {}


class AvgPool(Pool):
    """The mean of each `size` x `size` block of X (N, H, W, C). What fills no block is dropped."""

    formula = "Y = mean of each block of X"
    backward_formula = "dX = dY / size², throughout each block"

    def forward(self, params: Weights, x: Array, key: Array | None) -> Array:
        """Y[n,h,w,c] = Σ_ij X[n, size·h + i, size·w + j, c] / size²"""
        block = (1, self.size, self.size, 1)
        return lax.reduce_window(x, 0.0, lax.add, block, block, "VALID") / self.size**2

    def backward(self, params: Weights, x: Array, dy: Array, key: Array | None) -> tuple[Array, Weights]:
        """dX[n, size·h + i, size·w + j, c] = dY[n,h,w,c] / size²"""
        return self.from_blocks(jnp.repeat(dy[..., None] / self.size**2, self.size**2, axis=-1), x), {}


class GlobalAvgPool(Layer):
    """The mean of each channel. X is (N, H, W, C) and Y is (N, C)."""

    formula = "Y = mean of each channel of X"
    backward_formula = "dX = dY / (H W), at every position"

    def output_shape(self, shape: Shape) -> Shape:
        check_image(shape)
        return shape[2:]

    def forward(self, params: Weights, x: Array, key: Array | None) -> Array:
        """Y[n,c] = Σ_hw X[n,h,w,c] / (H W)"""
        return x.mean(axis=(1, 2))

    def backward(self, params: Weights, x: Array, dy: Array, key: Array | None) -> tuple[Array, Weights]:
        """dX[n,h,w,c] = dY[n,c] / (H W)"""
        return jnp.broadcast_to(dy[:, None, None] / (x.shape[1] * x.shape[2]), x.shape), {}


class Flatten(Layer):
    """One row for each example, in row-major order. X is (N, ...) and Y is (N, features)."""

    formula = "Y = X, one row each"
    backward_formula = "dX = dY in the shape of X"

    def output_shape(self, shape: Shape) -> Shape:
        return (math.prod(shape),)

    def forward(self, params: Weights, x: Array, key: Array | None) -> Array:
        """Y = X, reshaped"""
        return x.reshape(x.shape[0], *self.output_shape(x.shape[1:]))

    def backward(self, params: Weights, x: Array, dy: Array, key: Array | None) -> tuple[Array, Weights]:
        """dX = dY, reshaped"""
        return dy.reshape(x.shape), {}
