"""Linear primitives: `sparse_matmul`, a product with a constant sparse matrix, and the identities `barrier` and `kept`.

They are primitives so that their transposes are as fast as they are (autodiff would turn a gather
into a scatter), while `jvp`, `vmap` and higher derivatives keep working.
"""

from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental.layout import Layout, with_layout_constraint
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir


@dataclass(frozen=True, eq=False, repr=False)
class Sparse:
    """A constant matrix as a list of its non-zero entries."""

    shape: tuple[int, int]
    rows: np.ndarray
    columns: np.ndarray
    values: np.ndarray

    @classmethod
    def kron(cls, *factors: np.ndarray) -> Self:
        """The Kronecker product of dense matrices: each acts on its own axis of a flattened grid."""
        height = width = 1
        rows, columns, values = np.zeros(1, int), np.zeros(1, int), np.ones(1)
        for factor in factors:
            i, j = factor.nonzero()
            rows = np.add.outer(rows * factor.shape[0], i).ravel()
            columns = np.add.outer(columns * factor.shape[1], j).ravel()
            values = np.outer(values, factor[i, j]).ravel()
            height, width = height * factor.shape[0], width * factor.shape[1]
        return cls((height, width), rows, columns, values)

    def reorder(self, grid: tuple[int, ...], axes: tuple[int, ...]) -> Sparse:
        """Read the rows as a `grid`, and permute its axes."""
        order = np.arange(self.shape[0]).reshape(grid).transpose(axes).ravel()
        return Sparse(self.shape, order.argsort()[self.rows], self.columns, self.values)

    def reorder_columns(self, grid: tuple[int, ...], axes: tuple[int, ...]) -> Sparse:
        return self.transposed.reorder(grid, axes).transposed

    @cached_property
    def transposed(self) -> Sparse:
        return Sparse((self.shape[1], self.shape[0]), self.columns, self.rows, self.values)

    @cached_property
    def is_identity(self) -> bool:
        full = self.shape == (len(self.values),) * 2
        return full and np.array_equal(self.rows, self.columns) and bool((self.values == 1).all())

    @cached_property
    def taps(self) -> tuple[np.ndarray, np.ndarray]:
        """Columns and values as (taps, rows). Short rows are filled up with zero values."""
        order = self.rows.argsort(kind="stable")
        rows = self.rows[order]
        tap = np.arange(len(rows)) - np.searchsorted(rows, rows)
        columns = np.zeros((tap.max(initial=0) + 1, self.shape[0]), np.int32)
        values = np.zeros(columns.shape, np.float32)
        columns[tap, rows], values[tap, rows] = self.columns[order], self.values[order]
        return columns, values


def sparse_matmul(x: Array, *matrices: Sparse) -> Array:
    """Multiply x from the left by each matrix in turn, reading it as (matrix columns, anything)."""
    for matrix in matrices:
        x = x.reshape(matrix.shape[1], -1)
        x = x if matrix.is_identity else sparse_matmul_p.bind(x, matrix=matrix)
    return x


def barrier(x: Array) -> Array:
    """On a CPU, make XLA write x to memory. It would fuse gathers and transposes into loops that do not vectorise."""
    return barrier_p.bind(jnp.asarray(x))


def kept(x: Array) -> Array:
    """x, marked for the policy `only_kept` of `jax.checkpoint`. `checkpoint_name` could not be transposed."""
    return kept_p.bind(x)


def varies(aval: Any) -> bool:
    """Whether a `shard_map` that checks types has this array differ between its devices."""
    return hasattr(aval, "manual_axis_type") and bool(aval.manual_axis_type.varying)


def only_kept(primitive: Primitive, *_: Any, **params: Any) -> bool:
    return primitive is kept_p


def _barrier(x: Array, for_export: bool) -> Array:
    if x.ndim > 2 and not for_export:  # or a transposition before it becomes a change of layout, with copies after it
        x = with_layout_constraint(x, Layout(tuple(range(x.ndim))))
    return lax.optimization_barrier(x)


def _lower_barrier(context: Any, x: Any) -> Any:
    """`jax.export` refuses a layout constraint."""
    for_export = context.module_context.lowering_parameters.for_export
    return mlir.lower_fun(partial(_barrier, for_export=for_export), multiple_results=False)(context, x)


def _sparse_matmul(x: Array, matrix: Sparse) -> Array:
    """In `lax` terms, which trace several times faster than indexing does."""
    x, axis = barrier(x), x.ndim - 2
    whole, shape = (*range(axis), axis + 1), (*x.shape[:axis], matrix.shape[0], x.shape[-1])
    rows = partial(
        lax.gather,
        dimension_numbers=lax.GatherDimensionNumbers(whole, (axis,), (axis,)),
        slice_sizes=(*x.shape[:axis], 1, x.shape[-1]),
        mode="promise_in_bounds",
    )
    terms = (
        lax.mul(lax.broadcast_in_dim(values, shape, (axis,)), rows(x, columns[:, None]))
        for columns, values in zip(*matrix.taps, strict=True)
    )
    return barrier(reduce(lax.add, terms))


def _sparse_matmul_shape(x: Any, matrix: Sparse) -> Any:
    return x.update(shape=(*x.shape[:-2], matrix.shape[0], x.shape[-1]))


def _identity(name: str) -> Primitive:
    primitive = Primitive(name)
    primitive.def_impl(lambda x: x)
    primitive.def_abstract_eval(lambda x: x)
    ad.deflinear2(primitive, lambda dy, _: [primitive.bind(dy)])
    batching.primitive_batchers[primitive] = lambda xs, axes: (primitive.bind(*xs), axes[0])
    mlir.register_lowering(primitive, lambda _, x: [x])
    return primitive


barrier_p, kept_p = _identity("barrier"), _identity("kept")
mlir.register_lowering(barrier_p, _lower_barrier, platform="cpu")

sparse_matmul_p = Primitive("sparse_matmul")
sparse_matmul_p.def_impl(_sparse_matmul)
sparse_matmul_p.def_abstract_eval(_sparse_matmul_shape)
ad.deflinear2(sparse_matmul_p, lambda dy, _, matrix: [sparse_matmul_p.bind(dy, matrix=matrix.transposed)])
batching.primitive_batchers[sparse_matmul_p] = lambda xs, axes, matrix: (
    sparse_matmul_p.bind(jnp.moveaxis(xs[0], axes[0], 0), matrix=matrix),
    0,
)
mlir.register_lowering(sparse_matmul_p, mlir.lower_fun(_sparse_matmul, multiple_results=False))
