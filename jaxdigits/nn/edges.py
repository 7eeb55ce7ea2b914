"""A first layer that need not be learned."""

import numpy as np
from jax import Array

from jaxdigits.nn.layer import Layer, Shape, check_image, check_sizes
from jaxdigits.nn.linear import Conv
from jaxdigits.nn.params import Weights

SPREAD = 0.75  # the Gaussian's standard deviation, in pixels
MAX_KERNEL = 1_000_000


class Edges(Layer):
    """The slope of each channel of X (N, H, W, C) in evenly spaced `directions`, over windows of `size` pixels.

    A small network's first convolution learns much the same filters. These have no parameters, so the backward pass
    ends at the layer after them. Y is (N, H - size + 1, W - size + 1, C x directions).
    """

    directions: int = 8
    size: int = 3
    formula = "Y = X ⋆ K, with fixed edge filters K"
    backward_formula = "dX = pad(dY) ⋆ flip(K)ᵀ"
    convolves = True

    def convolution(self, channels: int) -> Conv:
        return Conv(channels * self.directions, self.size, bias=False)

    def kernel(self, channels: int) -> np.ndarray:
        """K[i,j] = (i cos θ + j sin θ) exp(-(i² + j²) / 2s²) at norm 1, with i and j counted from the centre."""
        i, j = np.indices((self.size, self.size))[..., None] - (self.size - 1) / 2
        angles = 2 * np.pi * np.arange(self.directions) / self.directions
        filters = (i * np.cos(angles) + j * np.sin(angles)) * np.exp(-(i**2 + j**2) / (2 * SPREAD**2))
        return np.kron(np.eye(channels), (filters / np.linalg.norm(filters, axis=(0, 1)))[:, :, None])

    def output_shape(self, shape: Shape) -> Shape:
        check_image(shape)
        check_sizes(directions=self.directions, size=self.size)
        if self.size < 2:
            raise ValueError("a slope needs a size of 2 or more")
        if (self.size * shape[2]) ** 2 * self.directions > MAX_KERNEL:
            raise ValueError(f"its kernel would have more than {MAX_KERNEL:,} values")
        return self.convolution(shape[2]).output_shape(shape)

    def forward(self, params: Weights, x: Array, key: Array | None) -> Array:
        """Y = X ⋆ K"""
        return self.convolution(x.shape[3]).forward(self._weights(x), x, key)

    def backward(self, params: Weights, x: Array, dy: Array, key: Array | None) -> tuple[Array, Weights]:
        """dX is that of a convolution with K."""
        return self.convolution(x.shape[3]).backward(self._weights(x), x, dy, key)[0], {}

    def _weights(self, x: Array) -> Weights:
        return {"kernel": self.kernel(x.shape[3]).astype(x.dtype)}
