"""A traced function as a flat list of operations on numbered values, with what is known about their axes."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from jax.extend import source_info_util

from jaxdigits.tuned.layouts import Laid, Shape

type Labels = Sequence[Hashable | None]  # one for each axis
type Values = dict[int, Laid]


class Rule(NamedTuple):
    """How an operation runs: `run(output shapes, *inputs)` gives its outputs, for inputs in any layout.

    `labels` name the axes of each input and then of each output, as in an einsum. Along a label that the outputs
    have, the operation treats each index by itself, and runs at any length. If it is `additive`, it sums over the other
    labels. Nothing is promised of an axis labelled None, or of any if there are no labels.
    """

    run: Callable[..., Sequence[Laid]]
    labels: Sequence[Labels] = ()
    additive: bool = False
    broadcasts: bool = False  # it takes inputs that are not expanded to their shapes
    footprint: int = 0  # for a kernel, the floats in its largest temporary
    notes: tuple[str, ...] = ()  # for the report
    variant: Callable[[int, bool], Rule] | None = None  # of a convolution, for a pool's size and with exact zeros
    window: tuple[int, ...] = ()  # the axes that a 2x2 maximum pools, or that a convolution could


@dataclass(frozen=True, eq=False)
class Op:
    """One equation of a jaxpr."""

    name: str
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    rule: Rule
    equation: Any
    scope: Any  # the names of the scopes around it

    @property
    def axes(self) -> Iterator[tuple[int, int, Hashable]]:
        """(value, axis, label) for each labelled axis."""
        for value, labels in zip(self.inputs + self.outputs, self.rule.labels, strict=False):
            yield from ((value, axis, label) for axis, label in enumerate(labels) if label is not None)


@dataclass(eq=False)
class Program:
    """`shapes` has one entry for each value."""

    shapes: list[Shape] = field(default_factory=list)
    constants: dict[int, Any] = field(default_factory=dict)
    ops: list[Op] = field(default_factory=list)
    inputs: tuple[int, ...] = ()
    outputs: tuple[int, ...] = ()

    @cached_property
    def dimensions(self) -> list[list[int]]:
        """A number for each axis of each value. Axes that labels link, such as those of a batch, have the same."""
        parents: dict[Hashable, Hashable] = {}

        def root(item: Hashable) -> Hashable:
            while (parent := parents.get(item, item)) != item:
                parents[item], item = parents.get(parent, parent), parent
            return item

        for op in self.ops:
            for value, axis, label in op.axes:
                parents[root((op, label))] = root((value, axis))
        numbers: dict[Hashable, int] = defaultdict(lambda: len(numbers))
        return [[numbers[root((value, axis))] for axis in range(len(shape))] for value, shape in enumerate(self.shapes)]

    def role(self, op: Op, dimension: int) -> str:
        """What `op` does along a dimension: "map", "sum", "mix" for anything else, or "none" if no input has it."""
        found = [
            (place, op.rule.labels[place][axis] if op.rule.labels else None)
            for place, value in enumerate(op.inputs + op.outputs)
            for axis, each in enumerate(self.dimensions[value])
            if each == dimension
        ]
        places, labels = [place for place, _ in found], {label for _, label in found}
        if len(labels) > 1 or None in labels or len(set(places)) < len(places):
            return "mix"
        written = sum(place >= len(op.inputs) for place in places)
        if written == len(places):
            return "none"
        return "map" if written == len(op.outputs) else "sum" if op.rule.additive and not written else "mix"

    def axis(self, value: int, dimension: int) -> int | None:
        """A value's axis along a dimension, if it has one."""
        return self.dimensions[value].index(dimension) if dimension in self.dimensions[value] else None

    def shape(self, value: int, lengths: Mapping[int, int]) -> Shape:
        """A value's shape, where some dimensions have other `lengths`."""
        shape = self.shapes[value]
        return tuple(map(lengths.get, self.dimensions[value], shape, strict=True)) if lengths else shape

    def needed(self, wanted: Iterable[int], through: Callable[[Op], bool] = lambda _: True) -> list[Op]:
        """The operations that the `wanted` values depend on, going back only `through` some."""
        wanted, found = set(wanted), []
        for op in reversed(self.ops):
            if not wanted.isdisjoint(op.outputs) and through(op):
                wanted.update(op.inputs)
                found.append(op)
        return found[::-1]

    def start(self, inputs: Iterable[Laid]) -> Values:
        """The values that are known before any operation."""
        constants = {value: Laid.plain(constant) for value, constant in self.constants.items()}
        return constants | dict(zip(self.inputs, inputs, strict=True))

    def run(self, ops: Iterable[Op], values: Values, lengths: Mapping[int, int] = {}) -> Values:
        """`values`, and those that `ops` give."""
        values, outer = dict(values), source_info_util.current_name_stack()
        for op in ops:
            with source_info_util.user_context(op.equation.source_info.traceback, name_stack=outer + op.scope):
                inputs = [values[x] if op.rule.broadcasts else self.full(x, values, lengths) for x in op.inputs]
                outputs = op.rule.run([self.shape(value, lengths) for value in op.outputs], *inputs)
            values.update(zip(op.outputs, outputs, strict=True))
        return values

    def full(self, value: int, values: Values, lengths: Mapping[int, int] = {}) -> Laid:
        """One of `values`, at its whole shape."""
        return values[value].expanded(self.shape(value, lengths))
