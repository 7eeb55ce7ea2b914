"""Run a program on a large batch in blocks that fit the cache, wherever its labels show that this is exact.

Operations that map or sum along the batch run in loops over the blocks. One that needs a sum, as batch
normalisation does, belongs to a later loop. All others run between the loops, on the whole batch.
"""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from jaxdigits.tuned.layouts import Laid
from jaxdigits.tuned.loops import Blocks, Loop
from jaxdigits.tuned.program import Op, Program, Values
from jaxdigits.tuned.rows import varies

CACHE_FLOATS = 4_400_000  # with the gradients, a call then stays under the 32 MB that glibc keeps for the next one
CORE_FLOATS = 1_600_000  # in evaluation, where each core works through blocks of its own
VECTOR, MIN_BLOCK = 16, 8  # in floats, and so in images
COUPLED = 2  # with several loops, what passes between them makes blocks dearer, so they are this many times as large


class Options(NamedTuple):
    """The precision of the products, and the sum of the kernels' footprints in a block."""

    precision: str
    floats: int


def evaluate(program: Program, inputs: Sequence[Laid], options: Options) -> list[Laid]:
    """The program's outputs."""
    values: Values = program.start(inputs)
    stacked: Values = {}
    for ops, loop in stages(program, options):
        values = program.run(ops, values)
        if loop:
            values, stacked = loop.run(values, stacked)
    return [program.full(value, values) for value in program.outputs]


def describe(program: Program, options: Options) -> tuple[str, ...]:
    """A line for each convolution, pool and product, and one for the blocks."""
    notes = [note for op in program.ops for note in op.rule.notes]
    if loops := [loop for _, loop in stages(program, options) if loop]:
        notes.append(
            f"cut a batch of {loops[0].blocks.length} into blocks of {loops[0].blocks.size}; loops: {len(loops)}"
        )
    return tuple(notes)


def stages(program: Program, options: Options) -> list[tuple[list[Op], Loop | None]]:
    """In turn, some operations on the whole batch and a loop."""
    if not (batch := batch_dimension(program)):
        return [(program.ops, None)]
    roles = {op: program.role(op, batch[0]) for op in program.ops}
    numbers, looped, stored = _schedule(program, roles)
    loads = Counter[int]()
    for op in looped:
        loads[numbers[op]] += op.rule.footprint
    blocks = _blocks(*batch, options.floats * (COUPLED if len(+loads) > 1 else 1) / max(loads.values()))
    if blocks.size == blocks.length:
        return [(program.ops, None)]
    whole = {*program.outputs, *(value for op in program.ops if op not in looped for value in op.inputs)}
    later, found = set[int](), []
    for number in reversed(range(max(numbers.values()) + 1)):
        own = [op for op in program.ops if op in looped and numbers[op] == number]
        sums = [value for op in own if roles[op] == "sum" for value in op.outputs]
        maps = [value for op in own if roles[op] == "map" for value in op.outputs]
        kept = [value for value in maps if value in whole or value in later]

        def is_inside(op: Op, number: int = number) -> bool:
            return (op in looped and numbers[op] == number) or (roles[op] == "map" and op not in stored)

        loop = Loop(program, blocks, program.needed(sums + kept, is_inside), sums, kept, whole)
        later.update(loop.reads if loop.ops else ())
        ops = [op for op in program.ops if op not in looped and numbers[op] == number]
        found.append((ops, loop if loop.ops else None))
    return found[::-1]


def _schedule(program: Program, roles: dict[Op, str]) -> tuple[dict[Op, int], set[Op], set[Op]]:
    """Each operation's earliest stage, those that run in loops, and those of them whose outputs later loops may read.

    The others are cheap, and a later loop works them out again from one stored value. What comes before the
    first kernel is worked out wherever it is needed.
    """
    numbers, looped, stored, last_effect = dict[Op, int](), set[Op](), set[Op](), 0
    makers = {value: op for op in program.ops for value in op.outputs}
    sources: dict[Op, set[Op]] = {}
    for op in program.ops:
        before = [makers[value] for value in op.inputs if value in makers]
        found = set().union(*(sources[each] for each in before if roles[each] == "map"))
        if roles[op] in ("map", "sum") and (op.rule.footprint or found):
            looped.add(op)
            size = [max(math.prod(program.shapes[value]) for value in side) for side in (op.inputs, op.outputs)]
            if op.rule.footprint or len(found) > 1 or size[1] < size[0]:
                stored.add(op)
        sources[op] = {op} if op in stored else found if op in looped else set()
        waits = [numbers[x] + (x in looped and (roles[x] == "sum" or op not in looped)) for x in before]
        numbers[op] = max(waits, default=0)
        if op.equation.effects:
            numbers[op] = last_effect = max(numbers[op], last_effect)
    return numbers, looped, stored


def batch_dimension(program: Program) -> tuple[int, int] | None:
    """The dimension that the most kernels map, and its length."""
    votes = Counter(
        (dimension, length)
        for op in program.ops
        if op.rule.footprint
        for dimension, length in zip(program.dimensions[op.outputs[0]], program.shapes[op.outputs[0]], strict=True)
        if program.role(op, dimension) == "map"
        for _ in range(1 + (op.name != "dot_general"))
    )
    if max(votes.values(), default=0) < 2 or any(varies(x.aval) for op in program.ops for x in op.equation.outvars):
        return None  # shard_map would sum each block over the devices
    return max(votes, key=lambda each: (votes[each], each[1]))


def _blocks(dimension: int, length: int, fitting: float) -> Blocks:
    """For a batch of which the share `fitting` fits the cache: whole vectors, with little padding and few blocks."""
    most = max(int(fitting * length), MIN_BLOCK)

    def cost(size: int) -> float:  # in images; padding also copies the batch
        return -(-length // size) * (size + most / 8) + length / 10 * (length % size > 0)

    sizes = range(most - most % VECTOR, most // 3, -VECTOR)
    return Blocks(dimension, length, length if length <= most else min(sizes, key=cost, default=MIN_BLOCK))
