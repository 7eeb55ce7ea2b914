"""The layers that only select or rearrange: max pooling and flattening."""

import math

import jax.numpy as jnp
from jax import Array, lax

from jaxdigits.nn.layer import Layer, Shape, Weights, check_image, check_sizes


class MaxPool(Layer):
    """The maximum of each `size` x `size` block. Rows and columns that fill no block are dropped.

    X is (N, H, W, C) and Y is (N, H // size, W // size, C).
    """

    size: int = 2
    formula = "Y = max of each block of X"
    backward_formula = "dX = dY at each block's first maximum, else 0"

    @property
    def kind(self) -> str:
        return "pool"

    def output_shape(self, shape: Shape) -> Shape:
        check_image(shape)
        check_sizes(size=self.size)
        if min(shape[:2]) < self.size:
            raise ValueError("the pool is larger than the input, so pool less or use larger images")
        return shape[0] // self.size, shape[1] // self.size, shape[2]

    def forward(self, params: Weights, x: Array, key: Array | None) -> Array:
        """Y[n,h,w,c] = max_ij X[n, size·h + i, size·w + j, c]"""
        block = (1, self.size, self.size, 1)
        return lax.reduce_window(x, -jnp.inf, lax.max, block, block, "VALID")

    def backward(self, params: Weights, x: Array, dy: Array, key: Array | None) -> tuple[Array, Weights]:
        """dX[n, size·h + i, size·w + j, c] = dY[n,h,w,c] if (i, j) is the block's first maximum, else 0"""
        (n, h, w, c), s = dy.shape, self.size
        winner = self.blocks(x).argmax(axis=-1, keepdims=True)
        routed = jnp.where(winner == jnp.arange(s * s).reshape(1, 1, 1, 1, -1), dy[..., None], 0)
        dx = routed.reshape(n, h, w, c, s, s).transpose(0, 1, 4, 2, 5, 3).reshape(n, h * s, w * s, c)
        return jnp.zeros_like(x).at[:, : h * s, : w * s].set(dx), {}

    def blocks(self, x: Array) -> Array:
        """(N, H // size, W // size, C, size²): the values that compete for each output, row by row."""
        (h, w, c), s = self.output_shape(x.shape[1:]), self.size
        x = x[:, : h * s, : w * s].reshape(-1, h, s, w, s, c)
        return x.transpose(0, 1, 3, 5, 2, 4).reshape(-1, h, w, c, s * s)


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
