"""The layers with a kernel: dense and convolution."""

import math
from dataclasses import KW_ONLY
from numbers import Real
from typing import Literal

import jax.numpy as jnp
from jax import Array, lax

from jaxdigits.nn.initializers import draw
from jaxdigits.nn.layer import Layer, Shape, check_image, check_sizes
from jaxdigits.nn.params import Weights

type Padding = tuple[tuple[int, int], tuple[int, int]]


class Linear(Layer):
    """A kernel W and an optional bias b. `l2` adds l2 · ΣW² to the loss, with no half, as Keras does."""

    _: KW_ONLY
    l2: float | None = None
    bias: bool = True
    traced = ("l2",)

    def output_shape(self, shape: Shape) -> Shape:
        if isinstance(self.l2, Real) and not 0 <= self.l2 < math.inf:
            raise ValueError(f"l2 must be zero or more, not {self.l2}")
        return shape

    def add_bias(self, params: Weights, y: Array) -> Array:
        return y + lax.broadcast_to_rank(params["bias"], y.ndim) if self.bias else y

    def penalty(self, params: Weights) -> Array | float:
        """P = λ ΣW²"""
        return 0.0 if self.l2 is None else self.l2 * jnp.sum(params["kernel"] ** 2)

    def penalty_backward(self, params: Weights) -> Weights:
        """dW = 2λW"""
        return {} if self.l2 is None else {"kernel": 2 * self.l2 * params["kernel"]}


class Dense(Linear):
    """A fully connected layer. X is (N, inputs), W is (inputs, units), b is (units,)."""

    units: int
    formula = "Y = X W + b"
    backward_formula = "dX = dY Wᵀ, dW = Xᵀ dY, db = Σ dY"

    def output_shape(self, shape: Shape) -> Shape:
        check_sizes(units=self.units)
        if len(shape) != 1:
            raise ValueError("it needs a flat input, so put Flatten() before it")
        return super().output_shape((self.units,))

    def init(self, key: Array, shape: Shape, scheme: str) -> Weights:
        return draw(key, (*shape, self.units), scheme, self.bias)

    def forward(self, params: Weights, x: Array, key: Array | None) -> Array:
        """Y = X W + b"""
        return self.add_bias(params, x @ params["kernel"])

    def backward(self, params: Weights, x: Array, dy: Array, key: Array | None) -> tuple[Array, Weights]:
        """dX = dY Wᵀ,  dW = Xᵀ dY,  db = Σ_n dY[n]"""
        grads = {"kernel": x.T @ dy}
        if self.bias:
            grads["bias"] = dy.sum(axis=0)
        return dy @ params["kernel"].T, grads


class Conv(Linear):
    """A convolution, whose `size` is one number or (height, width). "same" padding gives ⌈H / stride⌉ rows.

    X is (N, H, W, C), the kernel K is (height, width, C, filters), b is (filters,).
    """

    filters: int
    size: int | tuple[int, int] = 3
    padding: Literal["valid", "same"] = "valid"
    stride: int = 1
    formula = "Y = pad(X) ⋆ K + b"
    backward_formula = "dX = pad(dY) ⋆ flip(K)ᵀ, dK = pad(X) ⋆ dY, db = Σ dY"
    convolves = True

    @property
    def window(self) -> tuple[int, int]:
        return self.size if isinstance(self.size, tuple) else (self.size, self.size)

    def margins(self, shape: Shape) -> Padding:
        """The zeros (above, below) and (left, right) of an input of `shape`. An odd one goes after, as in `lax`."""
        rows, columns = (
            max(size - 1 - (side - 1) % self.stride, 0) * (self.padding == "same")
            for side, size in zip(shape[:2], self.window, strict=True)
        )
        return (rows // 2, rows - rows // 2), (columns // 2, columns - columns // 2)

    def output_shape(self, shape: Shape) -> Shape:
        check_image(shape)
        height, width = self.window
        check_sizes(filters=self.filters, height=height, width=width, stride=self.stride)
        if self.padding not in ("valid", "same"):
            raise ValueError(f"padding must be 'valid' or 'same', not {self.padding!r}")
        margins = self.margins(shape)
        height, width = ((shape[axis] + sum(margins[axis]) - self.window[axis]) // self.stride + 1 for axis in (0, 1))
        if min(height, width) < 1:
            raise ValueError("the kernel is larger than the input, so use a smaller one or padding='same'")
        return super().output_shape((height, width, self.filters))

    def init(self, key: Array, shape: Shape, scheme: str) -> Weights:
        return draw(key, (*self.window, shape[-1], self.filters), scheme, self.bias)

    def forward(self, params: Weights, x: Array, key: Array | None) -> Array:
        """Y[n,h,w,f] = Σ_ijc pad(X)[n, s·h + i, s·w + j, c] K[i,j,c,f] + b[f], for the stride s"""
        strides, layout = (self.stride, self.stride), ("NHWC", "HWIO", "NHWC")
        y = lax.conv_general_dilated(x, params["kernel"], strides, self.margins(x.shape[1:]), dimension_numbers=layout)
        return self.add_bias(params, y)

    def backward(self, params: Weights, x: Array, dy: Array, key: Array | None) -> tuple[Array, Weights]:
        """dK[i,j,c,f] = Σ_nhw pad(X)[n, s·h + i, s·w + j, c] dY[n,h,w,f],  db[f] = Σ_nhw dY[n,h,w,f]

        dX[n,h,w,c] = Σ_ijf pad'(D)[n,h+i,w+j,f] flip(K)[i,j,c,f], where flip reverses i and j. D is the dY of
        stride 1, which is zero at the outputs that the stride skips. pad' adds on each side the kernel's size
        less one, less what pad added there.
        """
        (height, width), s = self.window, self.stride
        (above, below), (left, right) = margins = self.margins(x.shape[1:])
        patches = windows(x, self.window, margins)
        grads = {"kernel": jnp.einsum("nhwijc,nhwf->ijcf", patches[:, ::s, ::s], dy)}
        if self.bias:
            grads["bias"] = dy.sum(axis=(0, 1, 2))
        d = jnp.zeros_like(dy, shape=(*patches.shape[:3], self.filters)).at[:, ::s, ::s].set(dy)
        rest = ((height - 1 - above, height - 1 - below), (width - 1 - left, width - 1 - right))
        return jnp.einsum("nhwijf,ijcf->nhwc", windows(d, self.window, rest), params["kernel"][::-1, ::-1]), grads


def windows(x: Array, size: tuple[int, int], margins: Padding) -> Array:
    """windows(X)[n,h,w,i,j,c] = pad(X)[n,h+i,w+j,c]"""
    x = jnp.pad(x, ((0, 0), *margins, (0, 0)))
    h, w, i, j = jnp.ix_(*map(jnp.arange, (x.shape[1] - size[0] + 1, x.shape[2] - size[1] + 1, *size)))
    return x[:, h + i, w + j]
