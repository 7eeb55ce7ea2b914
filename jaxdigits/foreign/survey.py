"""What the trace of a network shows: which arrays are its kernels, how large it is, and in what precision it works."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import JaxprEqn, Literal, jaxprs_in_params

from jaxdigits.nn.layer import Shape
from jaxdigits.nn.params import Weights, flatten

CONVOLUTION, PRODUCT = "conv_general_dilated", "dot_general"

type Sources = frozenset[str | None]  # the arrays that a value is computed from, by name, with None for the images


@dataclass(frozen=True, eq=False)
class Survey:
    """`arrays` has a shape and a dtype for each array. `kernels` is as in `Layer.hidden_kernels`, in order of use."""

    arrays: Weights
    input_shape: Shape
    classes: int
    kernels: dict[str, int]
    convolves: bool
    inner_size: int
    half_precision: bool


def survey(evaluate: Callable[[Weights, Any], Any], arrays: Weights, images: jax.ShapeDtypeStruct) -> Survey:
    """Trace `evaluate(arrays, images)`. A kernel is a matrix that reaches a product without meeting the images."""
    traced, shapes = jax.make_jaxpr(evaluate)(arrays, images), {name: x.shape for name, x in flatten(arrays).items()}
    equations = list(_equations(traced.jaxpr, [frozenset([name]) for name in (*shapes, None)]))
    products = [(each, sources) for each, sources in equations if each.primitive.name in (CONVOLUTION, PRODUCT)]
    kernels = {
        name: _split(product, side, shape)
        for product, sources in products
        for side in (0, 1)
        for name, shape in shapes.items()
        if name in sources[side] and None not in sources[side] and sum(size > 1 for size in shape) > 1
    }
    results: list[Any] = [product.outvars[0].aval for product, _ in products]
    dtypes = {getattr(var.aval, "dtype", None) for each, _ in equations for var in each.outvars}
    return Survey(
        arrays,
        images.shape[1:],
        traced.out_avals[0].shape[-1],
        kernels,
        convolves=any(product.primitive.name == CONVOLUTION for product, _ in products),
        inner_size=3 * sum(math.prod(result.shape) for result in results) // images.shape[0],  # with norm, activation
        half_precision=bool(dtypes & {jnp.dtype("bfloat16"), jnp.dtype("float16")}),
    )


def _equations(jaxpr: Any, inputs: Sequence[Sources]) -> Iterator[tuple[JaxprEqn, list[Sources]]]:
    """Every equation at any depth, with the sources of each operand. An inner jaxpr reads the last operands."""
    known = dict(zip(reversed(jaxpr.invars), reversed(inputs), strict=False))
    for equation in jaxpr.eqns:
        sources = [frozenset() if isinstance(var, Literal) else known.get(var, frozenset()) for var in equation.invars]
        yield equation, sources
        for inner in jaxprs_in_params(equation.params):
            yield from _equations(inner, sources)
        known |= dict.fromkeys(equation.outvars, frozenset().union(*sources))


def _split(product: Any, side: int, shape: Shape) -> int:
    """Where a kernel's axes divide into those that the product sums over and the others."""
    numbers = product.params["dimension_numbers"]
    if product.invars[side].aval.shape != shape:
        return len(shape) - 1
    if product.primitive.name == CONVOLUTION:
        return 1 if numbers.rhs_spec[0] == 0 else len(shape) - 1
    summed = numbers[0][side]
    return len(summed) if 0 in summed else len(shape) - len(summed)
