"""Pooling as a comparison or a sum of contiguous slabs."""

from functools import lru_cache, reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.ad_checkpoint import checkpoint_name

from jaxdigits.nn.layer import Shape
from jaxdigits.tuned.plans import PLANES
from jaxdigits.tuned.rows import KEPT, Sparse, barrier, sparse_matmul

MAX_POOL = 4


@jax.custom_jvp
def first_max(x: Array) -> Array:
    """The maximum over the first axis of x (candidates, values). The first of equals takes the gradient."""
    return barrier(reduce(jnp.maximum, list(barrier(x))))


@first_max.defjvp
def _first_max_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (x,), (dx,) = primals, tangents
    y = first_max(x)
    winner = jnp.int8(0)  # one byte for each output is all that the backward pass keeps
    for candidate in reversed(range(len(x) - 1)):
        winner = (x[candidate] != y).astype(np.int8) * (winner + 1)
    chosen = np.arange(len(x), dtype=np.int8)[:, None] == checkpoint_name(barrier(winner), KEPT)[None]
    return y, barrier((chosen.astype(dx.dtype) * barrier(dx)).sum(axis=0))


def by_candidate(matrix: Sparse, height: int, width: int, size: int) -> Sparse:
    """Reorder rows that are the pixels of height x width maps, with the place within a pool outermost."""
    return matrix.reorder((-1, height // size, size, width // size, size), (2, 4, 0, 1, 3))


@lru_cache(256)
def _candidates(height: int, width: int, size: int) -> Sparse:
    rows, columns = height // size * size, width // size * size
    return by_candidate(Sparse.kron(np.eye(rows, height), np.eye(columns, width)), rows, columns, size)


@lru_cache(256)
def _averages(channels: int, height: int, width: int, size: int) -> Sparse:
    down, across = (np.arange(side // size)[:, None] == np.arange(side) // size for side in (height, width))
    return Sparse.kron(np.eye(channels), down / size, across / size)


def avg_pool(x: Array, size: int, layout: Shape) -> Array:
    """Pool x, which lies as rows (H, W, N, C) or as planes (C, H, W, N)."""
    channels, height, width = x.shape[:3] if layout == PLANES else (1, *x.shape[:2])
    shape = [side // size if axis in (1, 2) else side for axis, side in zip(layout, x.shape, strict=True)]
    return sparse_matmul(x, _averages(channels, height, width, size)).reshape(shape)


def max_pool(x: Array, size: int) -> Array:
    """Pool x (H, W, N, C)."""
    height, width, *rest = x.shape
    pooled = first_max(sparse_matmul(x, _candidates(height, width, size)).reshape(size * size, -1))
    return pooled.reshape(height // size, width // size, *rest)
