"""Give each device of a mesh its own part of the batch. They meet only where the program sums over the batch."""

from collections.abc import Sequence
from copy import replace

import jax
from jax import lax
from jax.sharding import PartitionSpec

from jaxdigits.tuned.blocks import Options, batch_dimension, evaluate
from jaxdigits.tuned.layouts import Laid
from jaxdigits.tuned.program import Op, Program, Rule


def evaluate_sharded(program: Program, inputs: Sequence[Laid], options: Options) -> list[Laid]:
    """The program's outputs. Without a mesh, or if the batch cannot be divided, this is `evaluate`."""
    mesh = jax.sharding.get_abstract_mesh()
    if mesh.size < 2 or not mesh.are_all_axes_auto or not (batch := batch_dimension(program)):
        return evaluate(program, inputs, options)
    dimension, length = batch
    before, inside, after = _parts(program, dimension)
    if length % mesh.size or any(not op.rule.labels or program.role(op, dimension) == "mix" for op in inside):
        return evaluate(program, inputs, options)
    wanted = {*program.outputs, *(value for op in after for value in op.inputs)}
    shard = _shard(program, inside, wanted, dimension)

    def spec(value: int, x: Laid | None = None) -> PartitionSpec:
        """For `x` as it lies, where a broadcast axis stays whole, or else for the usual layout."""
        cut = [each == dimension for each in program.dimensions[value]]
        cut = [cut[axis] and x.shape[axis] > 1 for axis in x.order] if x else cut
        return PartitionSpec(*(mesh.axis_names if each else None for each in cut))

    def run(*given: Laid) -> list[jax.Array]:
        return [y.laid() for y in evaluate(shard, given, options)]

    values = program.run(before, program.start(inputs))
    given, specs = [values[x] for x in shard.inputs], tuple(spec(x, values[x]) for x in shard.inputs)
    outputs = jax.shard_map(run, in_specs=specs, out_specs=[*map(spec, shard.outputs)], check_vma=False)(*given)
    values = program.run(after, values | dict(zip(shard.outputs, map(Laid.plain, outputs), strict=True)))
    return [program.full(value, values) for value in program.outputs]


def _parts(program: Program, dimension: int) -> tuple[list[Op], list[Op], list[Op]]:
    """The operations before the kernels, those from there to the last that maps or sums the batch, and the rest."""
    reached, later = set[int](), list[Op]()
    for op in program.ops:
        if op.rule.footprint or op.equation.effects or not reached.isdisjoint(op.inputs):
            reached.update(op.outputs)
            later.append(op)
    batched = [value for op in later if program.role(op, dimension) in ("map", "sum") for value in op.outputs]
    inside = program.needed(batched, {*later}.__contains__)
    return [op for op in program.ops if op not in later], inside, [op for op in later if op not in inside]


def _shard(program: Program, ops: list[Op], wanted: set[int], dimension: int) -> Program:
    """`ops` for one device's part of a dimension, with an exchange after each sum over it."""
    mesh, made = jax.sharding.get_abstract_mesh(), {value for op in ops for value in op.outputs}
    reads = {value for op in ops for value in op.inputs} - made
    shapes = [
        tuple(length // mesh.size if each == dimension else length for each, length in zip(*pair, strict=True))
        for pair in zip(program.dimensions, program.shapes, strict=True)
    ]
    shard = Program(shapes, {}, [], tuple(sorted(reads)), tuple(sorted(made & wanted)))
    for op in ops:
        own = replace(op, rule=op.rule._replace(footprint=-(-op.rule.footprint // mesh.size)))
        if program.role(op, dimension) == "sum":
            partial = (len(shapes),)
            shapes.append(shapes[op.outputs[0]])
            exchange = Rule(lambda _, x: [lax.psum(x, mesh.axis_names)])
            shard.ops += [replace(own, outputs=partial), replace(op, name="psum", inputs=partial, rule=exchange)]
        else:
            shard.ops.append(own)
    return shard
