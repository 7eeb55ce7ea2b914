"""One loop over the blocks of a batch, and its derivative."""

from collections.abc import Callable, Collection
from copy import replace
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from jaxdigits.tuned.layouts import Laid
from jaxdigits.tuned.program import Op, Program, Values
from jaxdigits.tuned.rows import only_kept

REAL = -1  # in place of a value's number, for the mask of a block's examples that are not padding


class Blocks(NamedTuple):
    """A `dimension` of `length`, cut into blocks of `size`."""

    dimension: int
    length: int
    size: int

    @property
    def count(self) -> int:  # type: ignore[override]
        return -(-self.length // self.size)

    def cut(self, x: Laid, axis: int) -> Laid:
        """With a first axis for the blocks. The last example fills them up."""
        place, array = x.order.index(axis), x.filled(axis, self.count * self.size).array
        array = array.reshape(*array.shape[:place], self.count, self.size, *array.shape[place + 1 :])
        return Laid(jnp.moveaxis(array, place, 0), x.order)

    def join(self, x: Laid, axis: int) -> Laid:
        """The inverse of `cut`."""
        array = jnp.moveaxis(x.array, 0, place := x.order.index(axis))
        return Laid(lax.slice_in_dim(lax.collapse(array, place, place + 2), 0, self.length, axis=place), x.order)


@dataclass(frozen=True)
class Loop:
    """`ops` give the values `sums`, which are added over the blocks, and `kept`, which are stacked.

    Those of them in `whole` are also joined, for operations outside the loops.
    """

    program: Program
    blocks: Blocks
    ops: list[Op]
    sums: list[int]
    kept: list[int]
    whole: Collection[int]

    @cached_property
    def reads(self) -> set[int]:
        return {value for op in self.ops for value in op.inputs} - {value for op in self.ops for value in op.outputs}

    def axis(self, value: int) -> int | None:
        """The one along the batch."""
        return self.program.axis(value, self.blocks.dimension)

    def run(self, values: Values, stacked: Values) -> tuple[Values, Values]:
        """The whole `values` and the `stacked` ones, each with what this loop adds."""
        shared, cut, blocks = {}, {value: stacked[value] for value in self.reads & stacked.keys()}, self.blocks
        for value in self.reads - stacked.keys():
            if (axis := self.axis(value)) is None or values[value].shape[axis] == 1:
                shared[value] = values[value]
            else:
                cut[value] = blocks.cut(values[value], axis)
        cut[REAL] = Laid(jnp.arange(blocks.count * blocks.size).reshape(-1, blocks.size) < blocks.length, (0,))
        run = self._stored_run if (loss := self._loss()) is None else self._with_gradient(loss)
        sums, kept = run(shared, cut)
        joined = {value: blocks.join(x, self.axis(value) or 0) for value, x in kept.items() if value in self.whole}
        return values | sums | joined, stacked | kept

    def _block(self, shared: Values, block: Values) -> tuple[Values, Values]:
        """One block's part of the sums, and of the kept values."""
        values, lengths = shared | block, {self.blocks.dimension: self.blocks.size}
        totals = [op for op in self.ops if op.outputs[0] in self.sums]
        values = self.program.run([op for op in self.ops if op not in totals], values, lengths)
        for op in totals:
            real = {x: self._without_padding(self.program.full(x, values, lengths), x, block[REAL]) for x in op.inputs}
            values[op.outputs[0]] = self.program.run([op], real, lengths)[op.outputs[0]]
        kept = {value: self.program.full(value, values, lengths) for value in self.kept}
        return {value: values[value] for value in self.sums}, kept

    def _without_padding(self, x: Laid, value: int, real: Laid) -> Laid:
        if self.blocks.count * self.blocks.size == self.blocks.length or (axis := self.axis(value)) is None:
            return x
        return x.masked(axis, real)

    def _stored_run(self, shared: Values, cut: Values) -> tuple[Values, Values]:
        """The backward pass keeps the kernels' outputs and works out the rest again, which beats storing it."""
        if not any(op.rule.footprint for op in self.ops):
            sums, kept = jax.vmap(jax.checkpoint(partial(self._block, shared), prevent_cse=False))(cut)
            return jax.tree.map(lambda array: array.sum(axis=0, dtype=array.dtype), sums), kept
        block = jax.checkpoint(self._block, prevent_cse=False, policy=only_kept)
        return _scan(partial(block, shared), cut)

    def _loss(self) -> int | None:
        """The scalar sum through which alone the program's first output depends on this loop's kernels, if any."""
        moving = self._moving([value for op in self.ops if op.rule.footprint for value in op.outputs])
        later = self.program.needed(self.program.outputs[:1], lambda op: op not in self.ops and _passes_tangents(op))
        used = moving & {*self.program.outputs[:1], *(value for op in later for value in op.inputs)}
        return used.pop() if len(used) == 1 and used <= {*self.sums} and not self.program.shapes[min(used)] else None

    def _moving(self, sources: Collection[int]) -> set[int]:
        """The values whose tangents may follow from those of `sources`."""
        moving = set(sources)
        for op in self.ops:
            moving.update(op.outputs if _passes_tangents(op) and not moving.isdisjoint(op.inputs) else ())
        return moving

    def _with_gradient(self, loss: int) -> Callable[[Values, Values], tuple[Values, Values]]:
        """A scalar's tangent is its gradient dotted with the input tangents, so each block runs backward at once.

        Memory then stays flat in the batch size. The other outputs' tangents take a loop of their own, which
        JAX drops if nothing reads them.
        """
        run = jax.custom_jvp(lambda shared, cut: _scan(partial(self._block, shared), cut))

        def jvp(primals: tuple[Values, Values], tangents: tuple[Values, Values]) -> tuple[Any, Any]:
            shared, cut = primals
            moves = [{v: x for v, x in side.items() if not isinstance(x.array, SymbolicZero)} for side in tangents]
            chosen = [{value: side[value] for value in each} for side, each in zip(primals, moves, strict=True)]

            def part(moving: Values, moving_block: Values, block: Values) -> tuple[Array, tuple[Values, Values]]:
                sums, kept = self._block(shared | moving, block | moving_block)
                return sums[loss].array, (sums, kept)

            def both_ways(block: Values) -> tuple[Any, Any]:
                gradient = jax.grad(part, argnums=(0, 1), has_aux=True)
                grads, (sums, kept) = gradient(chosen[0], {value: block[value] for value in chosen[1]}, block)
                return (sums, grads[0]), (kept, grads[1])

            (sums, shared_grads), (kept, cut_grads) = _scan(both_ways, cut)
            products = jax.tree.map(lambda grad, move: jnp.sum(grad * move), [shared_grads, cut_grads], moves)
            found = {loss: Laid(sum(jax.tree.leaves(products), jnp.zeros_like(sums[loss].array)), ())}
            if others := self._moving(moves[0] | moves[1]) & {*self.sums, *self.kept} - {loss}:
                own = [[value for value in side if value in others] for side in (self.sums, self.kept)]
                rest = replace(self, ops=self.program.needed(others, self.ops.__contains__), sums=own[0], kept=own[1])
                _, moved = jax.jvp(lambda a, b: rest._stored_run(shared | a, cut | b), chosen, moves)
                found |= moved[0] | moved[1]
            return (sums, kept), tuple({v: found.get(v) or _zero(x) for v, x in side.items()} for side in (sums, kept))

        run.defjvp(jvp, symbolic_zeros=True)
        return run


def _scan(function: Callable[[Values], tuple[Any, Any]], cut: Values) -> tuple[Any, Any]:
    """The sum over the blocks of the function's first result, and the stack of its second."""
    function = jax.jit(function, inline=True)  # so that it is traced once
    shapes, _ = jax.eval_shape(
        function, jax.tree.map(lambda array: jax.ShapeDtypeStruct(array.shape[1:], array.dtype), cut)
    )

    def step(total: Any, block: Values) -> tuple[Any, Any]:
        sums, kept = function(block)
        return jax.tree.map(jnp.add, total, sums), kept

    return lax.scan(step, jax.tree.map(jnp.zeros_like, shapes), cut)


def _passes_tangents(op: Op) -> bool:
    return op.name != "stop_gradient" and any(_is_float(variable.aval) for variable in op.equation.outvars)


def _is_float(array: Any) -> bool:
    return hasattr(array, "dtype") and jnp.issubdtype(array.dtype, jnp.inexact)


def _zero(x: Laid) -> Laid:
    return Laid(SymbolicZero(jax.typeof(x.array).to_tangent_aval()), x.order)  # type: ignore[arg-type]
