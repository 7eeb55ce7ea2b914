"""The rules that send convolutions, pools and matrix products to the tuned kernels, or say why they cannot."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import JaxprEqn

from jaxdigits.tuned.convolution import convolve, convolve_one
from jaxdigits.tuned.layouts import Laid, Shape
from jaxdigits.tuned.plans import Axis, Plan, plan
from jaxdigits.tuned.pooling import max_pool, sum_pool
from jaxdigits.tuned.products import product
from jaxdigits.tuned.program import Labels, Rule
from jaxdigits.tuned.rows import kept
from jaxdigits.tuned.rules import as_it_is, labels_but, shapes_of

MAX_KERNEL, MAX_CANDIDATES = 11, 16  # the side of a kernel or of a summed window, and the values in a maximum's
MAX_SIDE = 1024  # of a feature map; the tables of positions grow with its square
MIN_ROW = 8


def kernel_rule(equation: JaxprEqn, precision: str) -> Rule:
    """The rule for any of `KERNELS`."""
    name, make = KERNELS[equation.primitive.name]
    dtypes = {str(variable.aval.dtype) for variable in (*equation.invars, *equation.outvars)}  # type: ignore[attr-defined]
    rule = make(equation, precision) if dtypes == {"float32"} else f"it is in {' and '.join(sorted(dtypes))}"
    title = f"{name} of {' and '.join('x'.join(map(str, shape)) for shape in shapes_of(equation)[:-1])}"
    if isinstance(rule, str):
        return as_it_is(equation)._replace(notes=(f"left {title}: {rule}",))
    return _titled(rule, title)


def _titled(rule: Rule, title: str) -> Rule:
    notes = (f"tuned {title}" + "".join(f": {note}" for note in rule.notes),)
    if (variant := rule.variant) is None:
        return rule._replace(notes=notes)
    return rule._replace(notes=notes, variant=lambda pool, exact_zeros: _titled(variant(pool, exact_zeros), title))


def _convolution(equation: JaxprEqn, precision: str) -> Rule | str:
    """`lax` names each operand's axes in the order (batch or filters, channels, height, width)."""
    given, shapes = equation.params, shapes_of(equation)
    specs = given["dimension_numbers"]
    if given["feature_group_count"] > 1 or given["batch_group_count"] > 1:
        return "it is grouped"
    if len(shapes[0]) != 4:
        return "it does not have two spatial axes"
    x, kernel, y = ([shape[axis] for axis in spec] for shape, spec in zip(shapes, specs, strict=True))
    strides, dilations = given["window_strides"], given["rhs_dilation"]
    if gradient := specs[0][1] < specs[0][0] and max(strides) == 1:  # autodiff exchanges the batch and the channels
        (x, kernel, y), strides, dilations = ([a[1], a[0], *a[2:]] for a in (x, y, kernel)), dilations, strides
    if max(dilations) > 1:
        return "it is dilated"
    if max(kernel[2:]) > MAX_KERNEL:
        return f"its kernel is larger than {MAX_KERNEL}"
    if max(*x[2:], *y[2:]) > MAX_SIDE:
        return f"a side is longer than {MAX_SIDE}"
    down, across = (
        Axis(x[2 + i], y[2 + i], kernel[2 + i], int(given["padding"][i][0]), 1, strides[i], given["lhs_dilation"][i])
        for i in (0, 1)
    )
    how = plan(down, across, x[1], kernel[0], pool=1)
    if gradient:
        return _kernel_gradient(how, x[0], specs, precision)
    if x[0] == 1:
        return _single(how, specs)

    def variant(pool: int, exact_zeros: bool) -> Rule:
        return _forward(plan(down, across, x[1], kernel[0], pool), x[0], specs, precision, exact_zeros)

    window = tuple(specs[2][2:]) if max(strides) == 1 and min(y[2:]) > 1 else ()
    return variant(1, False)._replace(variant=variant, window=window)


def _axes(spec: Shape, order: Shape = (0, 1, 2, 3)) -> Shape:
    """An operand's own axes, for an `order` of (N, H, W, C)."""
    return tuple(spec[(0, 2, 3, 1)[axis]] for axis in order)


def _batch(axis: int | None, images: int) -> Labels:
    return ["batch" if each == axis and images > 1 else None for each in range(4)]


def _forward(how: Plan, images: int, specs: Any, precision: str, exact_zeros: bool) -> Rule:
    def run(_: Any, x: Laid, kernel: Laid) -> list[Laid]:
        weights, chosen = kernel.laid(_axes(specs[1], (1, 2, 3, 0)), fused=True), how.for_images(x.shape[specs[0][0]])
        y = convolve(x.laid(_axes(specs[0], chosen.takes)), weights, chosen, precision, exact_zeros)
        return [Laid(kept(y), _axes(specs[2], chosen.gives))]

    labels = [_batch(axis, images) for axis in (specs[0][0], None, specs[2][0])]
    return Rule(run, labels, footprint=images * how.footprint, notes=(str(how),))


def _single(how: Plan, specs: Any) -> Rule:
    def run(_: Any, x: Laid, kernel: Laid) -> list[Laid]:
        weights = kernel.laid(_axes(specs[1], (1, 2, 3, 0)), fused=True)
        return [Laid(convolve_one(x.laid(_axes(specs[0])), weights, how), _axes(specs[2]))]

    return Rule(run, notes=("patches of one image",))


def _kernel_gradient(how: Plan, images: int, specs: Any, precision: str) -> Rule:
    """The transpose, in the kernel, of the convolution that `how` computes."""
    inputs, cotangents, result = ((spec[1], spec[0], *spec[2:]) for spec in specs)

    def run(_: Any, x: Laid, dy: Laid) -> list[Laid]:
        chosen = how.for_images(x.shape[inputs[0]])
        maps = x.laid(_axes(inputs, chosen.takes))
        kernel = jnp.zeros_like(maps, shape=(how.down.kernel, how.across.kernel, how.channels, how.filters))
        _, backward = jax.vjp(lambda kernel: convolve(maps, kernel, chosen, precision, False), kernel)
        return [Laid(backward(dy.laid(_axes(cotangents, chosen.gives)))[0], _axes(result, (1, 2, 3, 0)))]

    labels = [_batch(axis, images) for axis in (inputs[0], cotangents[0], None)]
    return Rule(run, labels, additive=True, footprint=images * how.footprint, notes=(f"a kernel's gradient, by {how}",))


def _pool(equation: JaxprEqn, _: str) -> Rule | str:
    """A maximum or a sum over windows along two axes, or the gradient of such a maximum."""
    given, shapes, name = equation.params, shapes_of(equation), equation.primitive.name
    source, output = (shapes[1], shapes[0]) if name == "select_and_scatter_add" else shapes
    ones = (1,) * len(source)
    sizes, strides, padding = (given[each] for each in ("window_dimensions", "window_strides", "padding"))
    spatial = [a for a in range(len(source)) if (sizes[a], strides[a], *padding[a]) != (1, 1, 0, 0)]
    if given.get("base_dilation", ones) != ones or given.get("window_dilation", ones) != ones:
        return "it is dilated"
    if len(spatial) != 2:
        return "it does not have two spatial axes"
    down, across = (Axis(source[a], output[a], sizes[a], int(padding[a][0]), 1, strides[a]) for a in spatial)
    if max(down.inputs, across.inputs) > MAX_SIDE:
        return f"a side is longer than {MAX_SIDE}"
    if max(sizes) > MAX_KERNEL or (name != "reduce_window_sum" and math.prod(sizes) > MAX_CANDIDATES):
        return "its window is too large"
    if name != "reduce_window_sum" and any(max(padding[axis]) >= sizes[axis] for axis in spatial):
        return "a window lies wholly in the padding"
    if given.get("select_prim", lax.ge_p) is not lax.ge_p:
        return "it is a minimum"

    def arranged(x: Laid) -> tuple[Shape, int]:
        """An order (height, planes, width, long rows), which is the present one if possible, and the planes in it."""
        first, last = map(x.order.index, spatial)
        rows, planes = (math.prod(x.array.shape[part]) for part in (slice(last + 1, None), slice(first + 1, last)))
        if first == 0 and rows >= MIN_ROW:
            return x.order, planes
        return (*spatial, *(axis for axis in x.order if axis not in spatial)), 1

    def forward(shapes: list[Shape], x: Laid) -> list[Laid]:
        order, planes = arranged(x)
        y = (sum_pool if name == "reduce_window_sum" else max_pool)(x.laid(order), planes, down, across)
        return [Laid(y.reshape([shapes[0][axis] for axis in order]), order)]

    def backward(_: Any, dy: Laid, x: Laid) -> list[Laid]:
        order, planes = arranged(x)
        y, pull_back = jax.vjp(lambda maps: max_pool(maps, planes, down, across), x.laid(order))
        return [Laid(pull_back(dy.laid(order).reshape(y.shape))[0], order)]

    halves = name == "reduce_window_max" and all((sizes[a], strides[a], *padding[a]) == (2, 2, 0, 0) for a in spatial)
    run, labels = backward if name == "select_and_scatter_add" else forward, [labels_but(x, spatial) for x in shapes]
    return Rule(run, labels, footprint=math.prod(source), window=tuple(spatial) * halves)


def _product(equation: JaxprEqn, precision: str) -> Rule | str:
    """Each factor is read as a matrix, transposed or not as it lies."""
    (summed, paired), shapes = equation.params["dimension_numbers"], shapes_of(equation)
    if paired[0] or not summed[0]:
        return "it is not one matrix product"
    if isinstance(equation.params["precision"], lax.DotAlgorithm | lax.DotAlgorithmPreset):
        return "it names an algorithm"
    free = [[axis for axis in range(len(shapes[side])) if axis not in summed[side]] for side in (0, 1)]

    def run(shapes: list[Shape], *factors: Laid) -> list[Laid]:
        matrices, flips, order = [], [], list[int]()
        for side, x in enumerate(factors):
            inner, outer = summed[side], [axis for axis in x.order if axis in free[side]]
            depth, first = math.prod(x.shape[axis] for axis in inner), not {*x.long_axes[:1]}.isdisjoint(inner)
            order_of_axes, shape = ([*inner, *outer], (depth, -1)) if first else ([*outer, *inner], (-1, depth))
            matrices.append(x.laid(order_of_axes).reshape(shape))
            flips.append(first != side)
            order += [len(order) + free[side].index(axis) for axis in outer]
        y = kept(product(matrices[0], matrices[1], precision, (flips[0], flips[1])))
        return [Laid(y.reshape([shapes[0][axis] for axis in order]), tuple(order))]

    def label(side: int, axis: int) -> tuple[int | None, int] | None:
        if shapes[side][axis] == 1:
            return None
        return (side, axis) if axis in free[side] else (None, list(summed[side]).index(axis))

    labels = [[label(side, axis) for axis in range(len(shapes[side]))] for side in (0, 1)]
    output = [labels[side][axis] for side in (0, 1) for axis in free[side]]
    return Rule(run, [*labels, output], additive=True, footprint=math.prod(shapes[2]))


KERNELS: dict[str, tuple[str, Callable[[JaxprEqn, str], Rule | str]]] = {
    "conv_general_dilated": ("convolution", _convolution),
    "dot_general": ("product", _product),
    "reduce_window_max": ("max pool", _pool),
    "reduce_window_sum": ("sum pool", _pool),
    "select_and_scatter_add": ("max pool's gradient", _pool),
}
