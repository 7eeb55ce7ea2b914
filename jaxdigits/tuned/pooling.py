"""Pooling as a comparison or a sum of contiguous slabs. x lies as (height, planes, width, anything)."""

from functools import lru_cache, reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxdigits.tuned.plans import Axis
from jaxdigits.tuned.rows import Sparse, barrier, kept, sparse_matmul

MAX_TAPS = 9  # a larger window is summed in two passes


def max_pool(x: Array, planes: int, down: Axis, across: Axis) -> Array:
    """The maxima, as (height, anything)."""
    candidates = sparse_matmul(x, _candidates(planes, down, across))
    return first_max(candidates.reshape(down.outputs, down.kernel * across.kernel, -1))


def sum_pool(x: Array, planes: int, down: Axis, across: Axis) -> Array:
    """The sums, as (height x planes x width, anything)."""
    return sparse_matmul(x, *_sums(planes, down, across))


@jax.custom_jvp
def first_max(x: Array) -> Array:
    """The maximum over the second axis of x (rows, candidates, ...). The first of equals takes the gradient."""
    return barrier(reduce(jnp.maximum, (x[:, candidate] for candidate in range(x.shape[1]))))


@first_max.defjvp
def _first_max_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (x,), (dx,) = primals, tangents
    y = first_max(x)
    winner = jnp.zeros(y.shape, np.int8)  # one byte for each output is all that the backward pass keeps
    for candidate in reversed(range(x.shape[1] - 1)):
        winner = (x[:, candidate] != y).astype(np.int8) * (winner + 1)
    chosen = np.arange(x.shape[1], dtype=np.int8).reshape(1, -1, *[1] * (y.ndim - 1)) == kept(barrier(winner))[:, None]
    return y, barrier((chosen.astype(dx.dtype) * barrier(dx)).sum(axis=1))


@lru_cache(256)
def _candidates(planes: int, down: Axis, across: Axis) -> Sparse:
    """In place of the padding, a window reads its nearest value again, which cannot change the first maximum."""
    picks = [np.eye(axis.inputs)[axis.places(axis.kernel).clip(0, axis.inputs - 1).ravel()] for axis in (down, across)]
    grid = down.kernel, down.outputs, planes, across.kernel, across.outputs
    return Sparse.kron(picks[0], np.eye(planes), picks[1]).reorder(grid, (1, 0, 3, 2, 4))


@lru_cache(256)
def _sums(planes: int, down: Axis, across: Axis) -> list[Sparse]:
    rows, columns = (axis.slide(np.ones((1, axis.kernel))) for axis in (down, across))
    if down.kernel * across.kernel <= MAX_TAPS:
        return [Sparse.kron(rows, np.eye(planes), columns)]
    return [Sparse.kron(rows), Sparse.kron(np.eye(len(rows)), np.eye(planes), columns)]
