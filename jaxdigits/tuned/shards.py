"""Give each device of a mesh its own part of the batch. They meet only where the program sums over the batch."""

from collections.abc import Sequence
from copy import replace

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import PartitionSpec

from jaxdigits.tuned.blocks import Options, batch_dimension, evaluate
from jaxdigits.tuned.layouts import Laid, Shape
from jaxdigits.tuned.program import Op, Program, Rule


def evaluate_sharded(program: Program, inputs: Sequence[Laid], options: Options) -> list[Laid]:
    """The program's outputs. Without a mesh, or if it mixes examples between its kernels, this is `evaluate`."""
    mesh = jax.sharding.get_abstract_mesh()
    if mesh.size < 2 or not mesh.are_all_axes_auto or not (batch := batch_dimension(program)):
        return evaluate(program, inputs, options)
    dimension, length = batch
    before, inside, after = _parts(program, dimension)
    if length <= mesh.size or any(not op.rule.labels or program.role(op, dimension) == "mix" for op in inside):
        return evaluate(program, inputs, options)
    wanted, padded = {*program.outputs, *(x for op in after for x in op.inputs)}, length + -length % mesh.size
    shard = _shard(program, inside, wanted, dimension, length)

    def spec(order: Sequence[int], axis: int | None) -> PartitionSpec:
        return PartitionSpec(*(mesh.axis_names if each == axis else None for each in order))

    def run(*given: Laid) -> list[Array]:
        return [y.laid() for y in evaluate(shard, given, options)]

    values = program.run(before, program.start(inputs))
    given, in_specs = [Laid.plain(jnp.arange(padded) < length)], [PartitionSpec(mesh.axis_names)]
    for value in shard.inputs[1:]:
        x, axis = values[value], program.axis(value, dimension)
        axis = None if axis is None or x.shape[axis] == 1 else axis  # a broadcast axis stays whole
        given.append(x if axis is None else x.filled(axis, padded))
        in_specs.append(spec(x.order, axis))
    out_specs = [spec(range(len(program.shapes[y])), program.axis(y, dimension)) for y in shard.outputs]
    outputs = jax.shard_map(run, in_specs=tuple(in_specs), out_specs=out_specs, check_vma=False)(*given)
    for value, y in zip(shard.outputs, outputs, strict=True):
        values[value] = Laid.plain(y[*map(slice, program.shapes[value])])
    values = program.run(after, values)
    return [program.full(value, values) for value in program.outputs]


def _parts(program: Program, dimension: int) -> tuple[list[Op], list[Op], list[Op]]:
    """The operations before the kernels, those from there to the last that maps or sums the batch, and the rest."""
    reached, later = set[int](), dict[Op, str]()
    for op in program.ops:
        if op.rule.footprint or op.equation.effects or not reached.isdisjoint(op.inputs):
            reached.update(op.outputs)
            later[op] = program.role(op, dimension)
    batched = [value for op, role in later.items() if role in ("map", "sum") for value in op.outputs]
    inside = program.needed(batched, later.__contains__)
    return [op for op in program.ops if op not in later], inside, [op for op in later if op not in inside]


def _shard(program: Program, ops: list[Op], wanted: set[int], dimension: int, length: int) -> Program:
    """`ops` for one device's part of the batch. Its first input says which of those examples are not padding."""
    mesh, made = jax.sharding.get_abstract_mesh(), {value for op in ops for value in op.outputs}
    share = -(-length // mesh.size)
    shard = Program([program.shape(value, {dimension: share}) for value in range(len(program.shapes))])

    def new(shape: Shape) -> int:
        shard.shapes.append(shape)
        return len(shard.shapes) - 1

    def without_padding(op: Op, value: int) -> int:
        if not length % mesh.size or (axis := program.axis(value, dimension)) is None:
            return value
        labels = range(len(shape := shard.shapes[value]))
        rule = Rule(lambda _, x, real: [x.masked(axis, real)], [labels, [axis], labels])
        shard.ops.append(
            replace(op, name="select_n", inputs=(value, shard.inputs[0]), outputs=(new(shape),), rule=rule)
        )
        return shard.ops[-1].outputs[0]

    shard.inputs = new((share,)), *sorted({value for op in ops for value in op.inputs} - made)
    shard.outputs = tuple(sorted(made & wanted))
    for op in ops:
        own = replace(op, rule=op.rule._replace(footprint=-(-op.rule.footprint // mesh.size)))
        if program.role(op, dimension) == "sum":
            terms, part = tuple(without_padding(op, x) for x in op.inputs), (new(shard.shapes[op.outputs[0]]),)
            shard.ops.append(replace(own, inputs=terms, outputs=part))
            own = replace(op, name="psum", inputs=part, rule=Rule(lambda _, x: [lax.psum(x, mesh.axis_names)]))
        shard.ops.append(own)
    return shard
