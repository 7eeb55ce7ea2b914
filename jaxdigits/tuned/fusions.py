"""What a `Program` gains from looking at several operations together."""

import math
import operator
from collections import Counter
from collections.abc import Callable, Sequence
from copy import replace
from typing import Any

import jax
from jax import Array

from jaxdigits.tuned.layouts import Shape
from jaxdigits.tuned.program import Op, Program, Rule
from jaxdigits.tuned.rules import elementwise_rule

SHIFTS = ("reshape", "squeeze", "transpose", "broadcast_in_dim", "add", "sub")
ARITHMETIC = {"add": operator.add, "sub": operator.sub, "mul": operator.mul, "div": operator.truediv}


def fuse(program: Program, exact_zeros: bool) -> None:
    """Change the program in place."""
    reads = Counter([*program.outputs, *(value for op in program.ops for value in op.inputs)])
    makers = {value: op for op in program.ops for value in op.outputs if reads[value] == 1}
    changes: dict[Op, Op | None] = {}
    pooled, averaged = set[Op](), _averaged(program)
    for op in program.ops:
        if op.name == "reduce_window_max" and op.rule.window and (found := _pooled(program, makers, op)):
            pooled.add(found)
            changes[op] = replace(op, rule=Rule(lambda _, x: [x], [range(len(program.shapes[op.outputs[0]]))] * 2))
    for op in reversed(program.ops):
        if op.rule.variant:
            rule = op.rule.variant(2 if op in pooled else 1, exact_zeros and op.outputs[0] not in averaged)
            changes[op] = replace(op, rule=rule)
        elif op not in changes:
            changes |= _affine(program, makers, op)
    program.ops = [changed for op in program.ops if (changed := changes.get(op, op))]


def _averaged(program: Program) -> set[int]:
    """The values on their way into a sum, as in a normalisation, after which a zero is like any other number."""
    found = set[int]()
    for op in reversed(program.ops):
        if op.name == "reduce_sum" or (op.name in (*SHIFTS, "reduce_window_max") and op.outputs[0] in found):
            found.update(op.inputs)
    return found


def _pooled(program: Program, makers: dict[int, Op], pool: Op) -> Op | None:
    """The convolution that can take this 2x2 maximum at once, if any. A bias and ReLU between them shrink fourfold."""
    (value,), axes, shapes = pool.inputs, pool.rule.window, dict[int, Shape]()
    while op := makers.get(value):
        shapes[value] = tuple(n // 2 if axis in axes else n for axis, n in enumerate(program.shapes[value]))
        if op.rule.variant and axes == op.rule.window:
            program.shapes = [shapes.get(number, shape) for number, shape in enumerate(program.shapes)]
            return op
        if op.name not in (*SHIFTS, "relu") or not op.rule.labels:
            break
        (first, *others), wanted = op.rule.labels[:-1], [op.rule.labels[-1][axis] for axis in axes]
        if None in wanted or not {*wanted} <= {*first} or any(label in wanted for x in others for label in x):
            break
        value, axes = op.inputs[0], tuple(map(first.index, wanted))
    return None


def _affine(program: Program, makers: dict[int, Op], last: Op) -> dict[Op, Op | None]:
    """One operation in place of a chain, ending in `last`, that shifts and scales feature maps by smaller arrays."""
    chain: list[tuple[Op, int]] = []
    op: Op | None = last
    while op and (place := _maps_place(program, op)) is not None:
        chain.insert(0, (op, place))
        op = makers.get(op.inputs[place])
    if not any(op.name in ("mul", "div") and program.shapes[op.inputs[1 - place]] for op, place in chain):
        return {}
    inputs = chain[0][0].inputs[chain[0][1]], *(op.inputs[1 - place] for op, place in chain)
    shapes = [program.shapes[value] for value in inputs + last.outputs]
    rule = elementwise_rule(shapes, _shift_and_scale([op.name for op, _ in chain]))
    return {op: None for op, _ in chain} | {last: replace(last, inputs=inputs, rule=rule)}


def _maps_place(program: Program, op: Op) -> int | None:
    """Which input is the feature maps, if `op` is float32 arithmetic on them and a smaller array."""
    if op.name not in ARITHMETIC or not op.rule.broadcasts or len(shape := program.shapes[op.outputs[0]]) < 4:
        return None
    if any(variable.aval.dtype != "float32" for variable in (*op.equation.invars, *op.equation.outvars)):
        return None
    whole = [math.prod(program.shapes[value]) == math.prod(shape) for value in op.inputs]
    return 0 if whole == [True, False] else 1 if whole == [False, True] and op.name in ("add", "mul") else None


def _shift_and_scale(names: Sequence[str]) -> Callable[..., Array]:
    """The chain's own values, with the derivative of gain · x + shift. That needs two sums, and keeps only x."""

    @jax.custom_jvp
    def chain(x: Array, *others: Array) -> Array:
        for name, other in zip(names, others, strict=True):
            x = ARITHMETIC[name](x, other)
        return x

    def folded(*others: Array) -> tuple[Any, Any]:
        gain, shift = 1.0, 0.0
        for name, other in zip(names, others, strict=True):
            gain, shift = (
                ARITHMETIC[name](gain, other) if name in ("mul", "div") else gain,
                ARITHMETIC[name](shift, other),
            )
        return gain, shift

    @chain.defjvp
    def _(primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
        (gain, _), (dgain, dshift) = jax.jvp(folded, primals[1:], tangents[1:])
        return chain(*primals), tangents[0] * gain + primals[0] * dgain + dshift

    return chain
