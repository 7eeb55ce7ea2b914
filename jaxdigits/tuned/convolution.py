"""Convolution as matrix products, with the 2x2 max pooling that follows it.

Both methods cut the output into tiles. With few input channels, a tile's input patch is multiplied
by a kernel spread over the tile. With more, Winograd's method needs up to six times fewer products.
"""

from functools import lru_cache

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxdigits.tuned.plans import ROWS, Axis, Plan
from jaxdigits.tuned.pooling import first_max
from jaxdigits.tuned.products import product
from jaxdigits.tuned.rows import Sparse, barrier, sparse_matmul

type Passes = tuple[Sparse, Sparse]


def convolve(x: Array, kernel: Array, how: Plan, precision: str, exact_zeros: bool) -> Array:
    """Convolve x with `kernel`, and pool. The axes of x lie as `how.takes`, and those of the result as `how.gives`.

    With `exact_zeros`, a window that holds only zeros gives 0 and no rounding noise, which would decide ReLU's slope.
    """
    shape = -1, how.down.outputs // how.pool, how.across.outputs // how.pool, how.filters
    y = (_winograd if how.winograd else _patches)(x, kernel, how, precision)
    if exact_zeros and how.winograd and how.down.tile * how.across.tile > 1:
        magnitudes = sparse_matmul(jnp.abs(lax.stop_gradient(x)).sum(how.takes.index(3)), *_window_sums(how))
        outer, grid = (shape[1], how.pool**2), (-1, how.filters) if how.gives == ROWS else (how.filters, -1)
        y = _zeroed(y.reshape(*outer, *grid), magnitudes.reshape(*outer, *np.minimum(grid, 1)))
    y = y.reshape(shape[1], how.pool**2, -1)
    return (first_max(y) if how.pool > 1 else y).reshape([shape[axis] for axis in how.gives])


@jax.custom_jvp
def _zeroed(y: Array, magnitudes: Array) -> Array:
    return jnp.where(magnitudes == 0, 0, y)


_zeroed.defjvp(lambda primals, tangents: (_zeroed(*primals), tangents[0]))


def convolve_one(x: Array, kernel: Array, how: Plan) -> Array:
    """For one image (1, H, W, C), where Winograd's transform of the kernel does not pay: a product with all patches."""
    down, across = axes = how.down, how.across
    sides = [axis.stride * (axis.outputs - 1) + axis.kernel for axis in axes]
    padding = [
        (axis.margin, side - axis.margin - 1 - axis.dilation * (axis.inputs - 1), axis.dilation - 1)
        for axis, side in zip(axes, sides, strict=True)
    ]
    x = barrier(lax.pad(x[0], np.float32(0), [*padding, (0, 0, 0)])).ravel()
    top, left, row = np.indices((down.outputs, across.outputs, down.kernel)).reshape(3, -1, 1)
    starts = ((top * down.stride + row) * sides[1] + left * across.stride) * how.channels  # of each row of a patch
    numbers = lax.GatherDimensionNumbers((1,), (), (0,))
    patches = lax.gather(x, starts.astype(np.int32), numbers, [across.kernel * how.channels], mode="promise_in_bounds")
    y = barrier(patches).reshape(down.outputs * across.outputs, -1) @ kernel.reshape(-1, how.filters)
    return y.reshape(1, down.outputs, across.outputs, how.filters)


def _patches(x: Array, kernel: Array, how: Plan, precision: str) -> Array:
    """One product for each row of tiles, so that the cores can share the kernel's gradient."""
    size = how.down.span * how.across.span * how.channels
    patches = sparse_matmul(x, *_planes_in(how)).reshape(how.down.tiles, size, -1)
    if how.pool > 1:
        spread = np.einsum("aui,bvj->abuvij", how.down.spread(), how.across.spread())
        kernel = jnp.einsum("abuvij,ijcf->uvcabf", jnp.asarray(spread, kernel.dtype), kernel)
    kernel = kernel.reshape(size, -1)
    if how.gives == ROWS:
        return product(patches, barrier(lax.broadcast(kernel, [len(patches)])), precision, (True, False))
    return product(barrier(lax.broadcast(kernel.T, [len(patches)])), patches, precision)


def _winograd(x: Array, kernel: Array, how: Plan, precision: str) -> Array:
    evaluate = np.kron(how.down.evaluate(how.down.kernel), how.across.evaluate(how.across.kernel))
    kernel = jnp.asarray(evaluate, kernel.dtype) @ kernel.reshape(evaluate.shape[1], -1)
    kernel = kernel.reshape(-1, how.channels, how.filters)
    if max(how.down.span, how.across.span) > 4:  # a large tile's transforms magnify rounding, beyond bfloat16
        precision = "float32"
    if how.takes == ROWS:
        x = sparse_matmul(x, *_rows_in(how)).reshape(len(kernel), -1, how.channels)
        return sparse_matmul(product(x, kernel, precision), *_rows_out(how))
    x = sparse_matmul(x, *_planes_in(how)).reshape(len(kernel), how.planes, -1)
    kernel = jnp.pad(kernel, [(0, 0), (0, how.planes - how.channels), (0, 0)])
    return sparse_matmul(product(kernel, x, precision, (True, False)), *_planes_out(how))


def _by_candidate(matrix: Sparse, how: Plan, planes: int = 1) -> Sparse:
    """Reorder rows from (H, planes, W) to (H', candidates, planes, W'). A candidate is a place within a pool."""
    return matrix.reorder((-1, how.pool, planes, how.across.outputs // how.pool, how.pool), (0, 1, 4, 2, 3))


def _by_point(how: Plan) -> tuple[tuple[int, ...], tuple[int, ...]]:
    return (how.down.span, how.down.tiles, how.across.span, how.across.tiles), (0, 2, 1, 3)


@lru_cache(256)
def _window_sums(how: Plan) -> Passes:
    """(H, W) to (H', candidates, W')."""
    down, across = (axis._replace(tile=1).slide(np.ones((1, axis.kernel))) for axis in (how.down, how.across))
    return Sparse.kron(down), _by_candidate(Sparse.kron(np.eye(len(down)), across), how)


@lru_cache(256)
def _rows_in(how: Plan) -> Passes:
    """(H, W) to (points, tiles)."""
    down, across = how.down, how.across
    sideways = Sparse.kron(np.eye(down.span * down.tiles), across.winograd_in())
    return Sparse.kron(down.winograd_in()), sideways.reorder(*_by_point(how))


@lru_cache(256)
def _rows_out(how: Plan) -> Passes:
    """(points, tiles) to (H', candidates, W')."""
    down, across = how.down, how.across
    sideways = Sparse.kron(np.eye(down.span * down.tiles), across.winograd_out())
    downwards = Sparse.kron(down.winograd_out(), np.eye(across.outputs))
    return sideways.reorder_columns(*_by_point(how)), _by_candidate(downwards, how)


@lru_cache(256)
def _planes_in(how: Plan) -> Passes:
    """(H, C, W) to (points, C, tiles), or for patches to (tiles down, points, C, tiles across).

    Across comes first, so that the larger pass moves whole rows of tiles.
    """
    down, across, into = how.down, how.across, Axis.winograd_in if how.winograd else Axis.patch_in
    downwards = Sparse.kron(into(down), np.eye(how.planes, how.channels), np.eye(across.span))
    return (
        Sparse.kron(np.eye(down.inputs), np.eye(how.channels), into(across)),
        downwards.reorder((down.span, down.tiles, -1, across.span), (0, 3, 2, 1) if how.winograd else (1, 0, 3, 2)),
    )


@lru_cache(256)
def _planes_out(how: Plan) -> Passes:
    """(points, filters, tiles) to (H', candidates, filters, W')."""
    down, across = how.down, how.across
    downwards = Sparse.kron(down.winograd_out(), np.eye(how.filters), np.eye(across.span))
    sideways = Sparse.kron(np.eye(down.outputs), np.eye(how.filters), across.winograd_out())
    return (
        downwards.reorder_columns((down.span, down.tiles, -1, across.span), (0, 3, 2, 1)),
        _by_candidate(sideways, how, how.filters),
    )
