"""Max pooling as a comparison of contiguous slabs."""

from functools import lru_cache, reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.ad_checkpoint import checkpoint_name

from jaxdigits.nn.tuned.rows import KEPT, Sparse, fence, mix

LARGEST_POOL = 4


@jax.custom_jvp
def first_max(x: Array) -> Array:
    """The maximum over the first axis of x (candidates, values). The first of equals takes the gradient."""
    return fence(reduce(jnp.maximum, list(fence(x))))


@first_max.defjvp
def _first_max_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (x,), (dx,) = primals, tangents
    y = first_max(x)
    winner = jnp.int8(0)  # one byte for each output is all that the backward pass keeps
    for candidate in reversed(range(len(x) - 1)):
        winner = (x[candidate] != y).astype(np.int8) * (winner + 1)
    chosen = np.arange(len(x), dtype=np.int8)[:, None] == checkpoint_name(fence(winner), KEPT)[None]
    return y, fence((chosen.astype(dx.dtype) * fence(dx)).sum(axis=0))


def by_candidate(matrix: Sparse, height: int, width: int, size: int) -> Sparse:
    """Reorder rows that are the pixels of height x width maps, with the place within a pool outermost."""
    return matrix.reorder((-1, height // size, size, width // size, size), (2, 4, 0, 1, 3))


@lru_cache(256)
def _candidates(height: int, width: int, size: int) -> Sparse:
    rows, columns = height // size * size, width // size * size
    return by_candidate(Sparse.kron(np.eye(rows, height), np.eye(columns, width)), rows, columns, size)


def max_pool(x: Array, size: int) -> Array:
    """Pool x (H, W, N, C)."""
    height, width, *rest = x.shape
    pooled = first_max(mix(x, _candidates(height, width, size)).reshape(size * size, -1))
    return pooled.reshape(height // size, width // size, *rest)
