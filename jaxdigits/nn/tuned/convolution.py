"""Convolution as matrix products, with the 2x2 max pooling that follows it.

Both methods cut the output into tiles. With few input channels, a tile's input patch is multiplied
by a kernel spread over the tile. With more, Winograd's method needs up to six times fewer products.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxdigits.nn.layer import Shape
from jaxdigits.nn.linear import Conv
from jaxdigits.nn.tuned.pooling import by_candidate, first_max
from jaxdigits.nn.tuned.rows import Sparse, mix, product, transpose

FEW_CHANNELS = 4
POINTS = np.array([0, 1, -1, 2, -2, 0.5, -0.5])  # more interpolation points would cost float32 accuracy


class Axis(NamedTuple):
    """One spatial axis of a tiled convolution."""

    inputs: int
    outputs: int
    kernel: int
    margin: int
    tile: int

    @property
    def span(self) -> int:
        """The inputs that one tile reads."""
        return self.tile + self.kernel - 1

    @property
    def tiles(self) -> int:
        return -(-self.outputs // self.tile)

    def slide(self, matrix: np.ndarray, length: int, margin: int) -> np.ndarray:
        """`matrix` applied at every tile of an axis of `length`, zero-padded: (matrix rows x tiles, length)."""
        starts = self.tile * np.arange(self.tiles) - margin
        reads = np.arange(matrix.shape[1])[:, None, None] + starts[:, None] == np.arange(length)
        return np.tensordot(matrix, reads, 1).reshape(-1, length)

    def evaluate(self, terms: int) -> np.ndarray:
        """The values of a polynomial of `terms` coefficients at span - 1 points and at infinity."""
        return np.vstack([np.vander(POINTS[: self.span - 1], terms, increasing=True), np.eye(terms)[-1]])

    def winograd_in(self) -> np.ndarray:
        return self.slide(np.linalg.inv(self.evaluate(self.span)).T.round(12), self.inputs, self.margin)

    def winograd_out(self) -> np.ndarray:
        return self.slide(self.evaluate(self.tile), self.outputs, 0).T

    def patch_in(self) -> np.ndarray:
        return self.slide(np.eye(self.span), self.inputs, self.margin)

    def spread(self) -> np.ndarray:
        """(tile, span, kernel): where each kernel element lies for each output of a tile."""
        return np.stack([np.eye(self.span, self.kernel, -shift) for shift in range(self.tile)])


class Plan(NamedTuple):
    """How one convolution is computed."""

    down: Axis
    across: Axis
    channels: int
    filters: int
    pool: int
    winograd: bool

    @property
    def points(self) -> int:
        """The rows of all tiles' patches."""
        return math.prod(axis.span * axis.tiles for axis in (self.down, self.across))

    @property
    def footprint(self) -> int:
        """The floats for each image in the largest temporary."""
        outputs = self.points if self.winograd else self.down.outputs * self.across.outputs
        return max(self.points * self.channels, outputs * self.filters)


def plan(layer: Conv, shape: Shape, pool: int) -> Plan:
    """The cheapest plan for an input of `shape`. Outputs that the pool would drop are left out."""
    channels, outputs = shape[2], layer.output_shape(shape)

    def tiled(tile: int, winograd: bool) -> Plan:
        down, across = (
            Axis(shape[i], outputs[i] // pool * pool, layer.window[i], layer.margins[i][0], tile) for i in (0, 1)
        )
        return Plan(down, across, channels, layer.filters, pool, winograd)

    def cost(option: Plan) -> int:  # products, and transforms weighted for their memory traffic
        return option.points * (channels * layer.filters + 4 * option.down.span * (channels + layer.filters))

    options = [tiled(tile, True) for tile in (2, 4) if tile + max(layer.window) - 2 <= len(POINTS)]
    return min(options, key=cost) if options and channels > FEW_CHANNELS else tiled(pool, False)


def convolve(x: Array, kernel: Array, how: Plan, precision: str) -> Array:
    """Convolve x (H, W, N, C) with `kernel`, and pool. Returns (H', W', N, filters)."""
    y = (_winograd if how.winograd else _patches)(x, kernel, how, precision)
    return y.reshape(how.down.outputs // how.pool, how.across.outputs // how.pool, x.shape[2], how.filters)


def _winograd(x: Array, kernel: Array, how: Plan, precision: str) -> Array:
    into_down, into_across, back_across, back_down = _winograd_transforms(how)
    evaluate = np.kron(how.down.evaluate(how.down.kernel), how.across.evaluate(how.across.kernel))
    kernel = jnp.asarray(evaluate, kernel.dtype) @ kernel.reshape(evaluate.shape[1], -1)
    x = mix(into_across, mix(into_down, x))
    x, kernel = x.reshape(len(kernel), -1, how.channels), kernel.reshape(-1, how.channels, how.filters)
    # The transforms of a large tile magnify rounding, which bfloat16 cannot afford.
    y = product(x, kernel, "float32" if max(how.down.span, how.across.span) > 4 else precision)
    y = mix(back_down, mix(back_across, y))
    return first_max(y.reshape(how.pool**2, -1)) if how.pool > 1 else y


@lru_cache(256)
def _winograd_transforms(how: Plan) -> tuple[Sparse, Sparse, Sparse, Sparse]:
    down, across = how.down, how.across
    each_row = np.eye(down.span * down.tiles)
    by_point = (down.span, down.tiles, across.span, across.tiles), (0, 2, 1, 3)
    back_down = Sparse.kron(down.winograd_out(), np.eye(across.outputs))
    return (
        Sparse.kron(down.winograd_in(), np.eye(across.inputs)),
        Sparse.kron(each_row, across.winograd_in()).reorder(*by_point),
        Sparse.kron(each_row, across.winograd_out()).transposed.reorder(*by_point).transposed,
        by_candidate(back_down, down.outputs, across.outputs, how.pool),
    )


def _patches(x: Array, kernel: Array, how: Plan, precision: str) -> Array:
    x = transpose(x.reshape(-1, how.channels), 1, 0) if how.channels > 1 else x
    patches = mix(_patch_gather(how), x).reshape(how.down.span * how.across.span * how.channels, -1)
    if how.pool == 1:
        return product(patches.T, kernel.reshape(-1, how.filters), precision)
    spread = np.einsum("aui,bvj->abuvij", how.down.spread(), how.across.spread())
    kernel = jnp.einsum("abuvij,ijcf->abfuvc", jnp.asarray(spread, kernel.dtype), kernel)
    y = first_max(product(kernel.reshape(-1, len(patches)), patches, precision).reshape(how.pool**2, -1))
    return transpose(y.reshape(how.filters, -1), 1, 0)


@lru_cache(256)
def _patch_gather(how: Plan) -> Sparse:
    down, across = how.down, how.across
    gather = Sparse.kron(np.eye(how.channels), down.patch_in(), across.patch_in())
    return gather.reorder((how.channels, down.span, down.tiles, across.span, across.tiles), (1, 3, 0, 2, 4))
