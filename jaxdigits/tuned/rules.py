"""The rules for operations that only compute on, rename or reduce axes. They run in whatever layout they are given."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from operator import mul
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import JaxprEqn

from jaxdigits.tuned.layouts import Laid, Shape
from jaxdigits.tuned.program import Labels, Rule
from jaxdigits.tuned.rows import barrier

ELEMENTWISE = """
abs add add_any and atan atan2 bitcast_convert_type cbrt ceil clamp convert_element_type copy cos cosh div eq erf
erf_inv erfc exp exp2 expm1 floor ge gt integer_pow is_finite le log log1p logistic lt max min mul name ne neg not
one_minus_square or pow pvary reduce_precision rem round rsqrt select_n shift_left shift_right_logical sign sin sinh
sqrt square stop_gradient sub tan tanh xor
"""
LONG_ROW = 48
SAME_SHAPES = ("add_any", "clamp", "select_n")  # the others broadcast axes of length 1 themselves


def bind(equation: JaxprEqn, *arrays: Any, **changes: Any) -> list[Any]:
    """The equation's outputs for other inputs, and with some parameters changed."""
    mesh = jax.sharding.get_abstract_mesh()  # within a shard, not the one that the equation was traced with
    with equation.ctx.manager, jax.sharding.use_abstract_mesh(mesh):
        result = equation.primitive.bind(*arrays, **equation.primitive.get_bind_params(equation.params | changes))
    return list(result) if equation.primitive.multiple_results else [result]


def as_it_is(equation: JaxprEqn, labels: Sequence[Labels] = (), **changes: Any) -> Rule:
    """Any operation, on inputs in their usual layout."""
    return Rule(lambda _, *xs: [*map(Laid.plain, bind(equation, *(x.laid() for x in xs), **changes))], labels)


def shapes_of(equation: JaxprEqn) -> list[Shape]:
    """Of the inputs, and then of the outputs."""
    return [getattr(variable.aval, "shape", ()) for variable in (*equation.invars, *equation.outvars)]


def labels_but(shape: Shape, touched: Sequence[int] = ()) -> Labels:
    """Each axis by its number, but for the `touched` ones and those of length 1."""
    return [None if axis in touched or length == 1 else axis for axis, length in enumerate(shape)]


def elementwise(equation: JaxprEqn, function: Callable[..., Array] | None = None) -> Rule | None:
    """For the equation itself, or for a `function` in its place."""
    *inputs, output = shapes = shapes_of(equation)
    if any(len(shape) not in (0, len(output)) for shape in inputs) or max(map(len, inputs)) < len(output):
        return None

    def compute(*arrays: Array) -> Array:
        if equation.primitive.name in SAME_SHAPES:
            arrays = tuple(jnp.broadcast_to(array, jnp.broadcast_shapes(*map(jnp.shape, arrays))) for array in arrays)
        return bind(equation, *arrays)[0]

    return elementwise_rule(shapes, function or compute)


def elementwise_rule(shapes: Sequence[Shape], function: Callable[..., Array]) -> Rule:
    """It computes in the layout of its largest input, and of a rearranged one if there is any."""

    def run(_: Any, *xs: Laid) -> list[Laid]:
        order = max(xs, key=lambda x: (x.long_axes != sorted(x.long_axes), math.prod(x.shape), len(x.order))).order
        size = max(math.prod(x.shape) for x in xs)
        arrays = [x.laid(order, _is_light(x, size)) if x.order else x.array for x in xs]
        return [Laid(_in_long_rows(function, arrays), order)]

    return Rule(run, [*map(labels_but, shapes)], broadcasts=True)


def _in_long_rows(function: Callable[..., Array], arrays: Sequence[Array]) -> Array:
    """An elementwise `function`, with a short last axis merged into the one before. XLA vectorises only along that."""
    shape = jnp.broadcast_shapes(*map(jnp.shape, arrays))
    if len(shape) < 4 or shape[-1] >= LONG_ROW or min(shape[-2:]) == 1:
        return function(*arrays)
    if any(jnp.ndim(x) and x.shape[-2:] not in (shape[-2:], (1, 1)) and math.prod(x.shape[:-2]) > 1 for x in arrays):
        return barrier(function(*arrays))  # or a merged operation that reads it would divide each index

    def merged(x: Array) -> Array:
        if x.shape[-2:] in (shape[-2:], (1, 1)):
            return lax.collapse(x, -2)
        return barrier(lax.collapse(jnp.broadcast_to(x, x.shape[:-2] + shape[-2:]), -2))

    return function(*(merged(x) if jnp.ndim(x) else x for x in arrays)).reshape(shape)


def _is_light(x: Laid, size: int) -> bool:
    """Whether to transpose it within the operation that reads it, as suits masks and broadcast values."""
    return math.prod(x.shape) < size or x.array.dtype != jnp.float32


@jax.custom_jvp
def relu(x: Array) -> Array:
    """Its slope is read off its output, so its input never reaches memory."""
    return barrier(lax.max(x, jnp.zeros((), x.dtype)))


@relu.defjvp
def _relu_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    y = relu(*primals)
    return y, lax.select(y > 0, barrier(*tangents), lax.full_like(y, 0))


def _broadcast(equation: JaxprEqn) -> Rule:
    (source, output), places = shapes_of(equation), tuple(map(int, equation.params["broadcast_dimensions"]))
    new = [axis for axis in range(len(output)) if axis not in places]

    def run(_: Any, x: Laid) -> list[Laid]:
        return [Laid(lax.expand_dims(x.array, range(len(new))), (*new, *x.permuted(places)))]

    labels = [place if length > 1 else None for place, length in zip(places, source, strict=True)]
    return Rule(run, [labels, labels_but(output)], broadcasts=True)


def _iota(equation: JaxprEqn) -> Rule:
    """One vector, which later operations broadcast."""
    (shape,), axis = shapes_of(equation), equation.params["dimension"]
    vector = tuple(length if each == axis else 1 for each, length in enumerate(shape))
    return as_it_is(equation, [labels_but(shape, [axis])], shape=vector)


def _transpose(equation: JaxprEqn) -> Rule:
    axes, labels = list(equation.params["permutation"]), labels_but(shapes_of(equation)[0])

    def run(_: Any, x: Laid) -> list[Laid]:
        return [Laid(x.array, tuple(map(axes.index, x.order)))]

    return Rule(run, [labels, [labels[axis] for axis in axes]], broadcasts=True)


def _reshape(equation: JaxprEqn) -> Rule | None:
    """Axes are split where they lie, and merged there if they are neighbours."""
    if equation.params.get("dimensions") is not None and equation.primitive.name == "reshape":
        return None
    source, output = shapes_of(equation)
    groups = list(zip(_groups(source, output), _groups(output, source), strict=True))
    kept = {before[0]: after[0] for before, after in groups if len(before) == len(after) == 1}

    def run(shapes: list[Shape], x: Laid) -> list[Laid]:
        lying = sorted(groups, key=lambda group: x.order.index(group[0][0]))
        if [axis for before, _ in lying for axis in before] != x.long_axes:
            return [Laid.plain(lax.reshape(x.laid(), shapes[0]))]
        order = [axis for axis, length in enumerate(output) if length == 1] + [a for _, after in lying for a in after]
        return [Laid(lax.reshape(x.array, [shapes[0][axis] for axis in order]), tuple(order))]

    changed = [axis for axis in range(len(output)) if axis not in kept.values()]
    return Rule(run, [[*map(kept.get, range(len(source)))], labels_but(output, changed)])


def _groups(shape: Shape, other: Shape) -> Iterator[list[int]]:
    """The runs of axes longer than 1 that become runs of axes of the `other` shape."""
    ends, group = set(accumulate(other, mul)), []
    for axis, size in enumerate(accumulate(shape, mul)):
        group += [axis] * (shape[axis] > 1)
        if group and size in ends:
            yield group
            group = []


def _reduce(equation: JaxprEqn) -> Rule:
    labels, axes = labels_but(shapes_of(equation)[0]), equation.params["axes"]
    rest = [axis for axis in range(len(labels)) if axis not in axes]

    def run(_: Any, x: Laid) -> list[Laid]:
        (y,) = bind(equation, x.array, axes=tuple(sorted(map(x.order.index, axes))))
        return [Laid(y, tuple(rest.index(axis) for axis in x.order if axis in rest))]

    additive = equation.primitive.name == "reduce_sum" and equation.outvars[0].aval.dtype.itemsize >= 4  # type: ignore[attr-defined]
    return Rule(run, [labels, [labels[axis] for axis in rest]], additive)


def _along_axes(equation: JaxprEqn, touched: Sequence[int], changes: Callable[[Laid], dict[str, Any]]) -> Rule:
    """An operation that moves values along the `touched` axes. `changes` gives its parameters for a layout."""

    def run(_: Any, first: Laid, *others: Laid) -> list[Laid]:
        arrays = [x.laid(first.order) if x.order else x.array for x in others]
        return [Laid(y, first.order) for y in bind(equation, first.array, *arrays, **changes(first))]

    return Rule(run, [labels_but(shape, touched) for shape in shapes_of(equation)])


def _pad(equation: JaxprEqn) -> Rule:
    config = equation.params["padding_config"]
    touched = [axis for axis, each in enumerate(config) if any(each)]
    return _along_axes(equation, touched, lambda x: {"padding_config": x.permuted(config)})


def _slice(equation: JaxprEqn) -> Rule:
    (source, output), given = shapes_of(equation), equation.params
    touched = [axis for axis in range(len(source)) if source[axis] != output[axis]]

    def changes(x: Laid) -> dict[str, Any]:
        limits = [given["limit_indices"][axis] if axis in touched else length for axis, length in enumerate(x.shape)]
        return {name: each and x.permuted(each) for name, each in (given | {"limit_indices": limits}).items()}

    return _along_axes(equation, touched, changes)


def _reverse(equation: JaxprEqn) -> Rule:
    axes = equation.params["dimensions"]
    return _along_axes(equation, axes, lambda x: {"dimensions": tuple(map(x.order.index, axes))})


def _concatenate(equation: JaxprEqn) -> Rule:
    axis = equation.params["dimension"]
    return _along_axes(equation, [axis], lambda x: {"dimension": x.order.index(axis)})


def _gather(equation: JaxprEqn) -> Rule:
    """The axes of the indices but the last pass through, and so do those of the operand that are taken whole."""
    (operand, indices, output), numbers = shapes_of(equation), equation.params["dimension_numbers"]
    sizes, looked_up = equation.params["slice_sizes"], [a for a in range(len(output)) if a not in numbers.offset_dims]
    sliced = [a for a in range(len(operand)) if a not in numbers.collapsed_slice_dims + numbers.operand_batching_dims]
    whole = {
        axis: place
        for axis, place in zip(sliced, numbers.offset_dims, strict=True)
        if sizes[axis] == operand[axis] and axis not in numbers.start_index_map
    }
    paired = zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True)
    places = whole | {axis: looked_up[index] for axis, index in paired}
    labels = labels_but(output, [place for place in numbers.offset_dims if place not in whole.values()])

    def run(_: Any, x: Laid, index: Laid) -> list[Laid]:
        lengths = tuple(x.shape[axis] if axis in whole else size for axis, size in enumerate(sizes))
        return [*map(Laid.plain, bind(equation, x.laid(), index.laid(), slice_sizes=lengths))]

    first = [labels[places[axis]] if axis in places else None for axis in range(len(operand))]
    return Rule(run, [first, [*(labels[place] for place in looked_up), None][: len(indices)], labels])


RULES: dict[str, Callable[[JaxprEqn], Rule | None]] = {
    **dict.fromkeys(ELEMENTWISE.split(), elementwise),
    **dict.fromkeys(("reduce_sum", "reduce_max", "reduce_min", "reduce_and", "reduce_or", "argmax", "argmin"), _reduce),
    **dict.fromkeys(("reshape", "squeeze"), _reshape),
    "broadcast_in_dim": _broadcast,
    "concatenate": _concatenate,
    "gather": _gather,
    "iota": _iota,
    "pad": _pad,
    "rev": _reverse,
    "slice": _slice,
    "transpose": _transpose,
}
