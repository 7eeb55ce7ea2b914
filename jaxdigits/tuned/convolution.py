"""Convolution as matrix products, with the 2x2 max pooling that follows it.

Both methods cut the output into tiles. With few input channels, a tile's input patch is multiplied
by a kernel spread over the tile. With more, Winograd's method needs up to six times fewer products.
"""

from functools import lru_cache

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxdigits.tuned.plans import ROWS, Axis, Plan
from jaxdigits.tuned.pooling import by_candidate, first_max
from jaxdigits.tuned.products import product
from jaxdigits.tuned.rows import Sparse, sparse_matmul

type Passes = tuple[Sparse, Sparse]


def convolve(x: Array, kernel: Array, how: Plan, precision: str) -> Array:
    """Convolve x with `kernel`, and pool. The axes of x lie as `how.takes`, and those of the result as `how.gives`."""
    y = (_winograd if how.winograd else _patches)(x, kernel, how, precision)
    y = first_max(y.reshape(how.pool**2, -1)) if how.pool > 1 else y
    shape = -1, how.down.outputs // how.pool, how.across.outputs // how.pool, how.filters
    return y.reshape([shape[axis] for axis in how.gives])


def _patches(x: Array, kernel: Array, how: Plan, precision: str) -> Array:
    patches = sparse_matmul(x, *_planes_in(how)).reshape(how.down.span * how.across.span * how.channels, -1)
    if how.pool == 1:
        return product(patches, kernel.reshape(-1, how.filters), precision, (True, False))
    spread = np.einsum("aui,bvj->abuvij", how.down.spread(), how.across.spread())
    kernel = jnp.einsum("abuvij,ijcf->abfuvc", jnp.asarray(spread, kernel.dtype), kernel)
    return product(kernel.reshape(-1, len(patches)), patches, precision)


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


def _by_point(how: Plan) -> tuple[tuple[int, ...], tuple[int, ...]]:
    return (how.down.span, how.down.tiles, how.across.span, how.across.tiles), (0, 2, 1, 3)


@lru_cache(256)
def _rows_in(how: Plan) -> Passes:
    """(H, W) to (points, tiles)."""
    down, across = how.down, how.across
    sideways = Sparse.kron(np.eye(down.span * down.tiles), across.winograd_in())
    return Sparse.kron(down.winograd_in()), sideways.reorder(*_by_point(how))


@lru_cache(256)
def _rows_out(how: Plan) -> Passes:
    """(points, tiles) to (candidates, H', W')."""
    down, across = how.down, how.across
    sideways = Sparse.kron(np.eye(down.span * down.tiles), across.winograd_out())
    downwards = Sparse.kron(down.winograd_out(), np.eye(across.outputs))
    return sideways.reorder_columns(*_by_point(how)), by_candidate(downwards, down.outputs, across.outputs, how.pool)


@lru_cache(256)
def _planes_in(how: Plan) -> Passes:
    """(C, H, W) to (points, C, tiles). Across comes first, so that the larger pass moves whole rows of tiles."""
    down, across, into = how.down, how.across, Axis.winograd_in if how.winograd else Axis.patch_in
    sideways = Sparse.kron(np.eye(how.channels), np.eye(down.inputs), into(across))
    downwards = Sparse.kron(np.eye(across.span), np.eye(how.planes, how.channels), into(down))
    return (
        sideways.reorder((-1, across.span, across.tiles), (1, 0, 2)),
        downwards.reorder((-1, down.span, down.tiles), (1, 0, 2)),
    )


@lru_cache(256)
def _planes_out(how: Plan) -> Passes:
    """(points, filters, tiles) to (candidates, filters, H', W')."""
    down, across = how.down, how.across
    downwards = Sparse.kron(np.eye(across.span), np.eye(how.filters), down.winograd_out())
    sideways = Sparse.kron(np.eye(how.filters), np.eye(down.outputs), across.winograd_out())
    sideways = sideways.reorder_columns((-1, across.span, across.tiles), (1, 0, 2))
    return (
        downwards.reorder_columns((-1, down.span, down.tiles), (1, 0, 2)),
        by_candidate(sideways, down.outputs, across.outputs, how.pool),
    )
