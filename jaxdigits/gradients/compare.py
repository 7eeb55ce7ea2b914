"""The three-way comparison for any loss of a pytree: manual, automatic and central differences."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxdigits.errors import InputError
from jaxdigits.gradients.diagnosis import NOT_FINITE
from jaxdigits.gradients.differences import Prober
from jaxdigits.gradients.report import GradientReport
from jaxdigits.gradients.verdict import judge
from jaxdigits.nn.params import flatten

NEGLIGIBLE = 1e-8  # a gradient this small beside the loss is compared absolutely, since it may be all rounding
NUDGE = 1e-4

type Tree = Any


class Problem(NamedTuple):
    """Three functions of the parameters. `scale` is the size of the numbers that the loss is computed from."""

    loss: Callable[[Tree], Any]
    manual: Callable[[Tree], Tree]
    auto: Callable[[Tree], Tree] | None
    scale: float = 0.0
    batch: int | None = None


@contextmanager
def exactly() -> Iterator[None]:
    """float64 and full-precision products, for this thread and this block alone."""
    with jax.enable_x64(True), jax.default_matmul_precision("highest"):
        yield


def as_float64(tree: Tree) -> Tree:
    """Fresh NumPy copies, which a user's function may change in place."""
    return jax.tree.map(lambda leaf: np.array(leaf, np.float64), tree)


def by_name(tree: Tree) -> dict[str, np.ndarray]:
    """The leaves by their paths, such as "conv1/kernel"."""
    return {name or "params": np.asarray(leaf) for name, leaf in flatten(tree).items()}


def check_function(loss: Callable[..., Any], gradient: Callable[..., Tree], params: Tree, *args: Any) -> GradientReport:
    """Check `gradient(params, *args)` as the gradient of the scalar `loss(params, *args)`, for any pytree `params`.

    Both may be written in NumPy or JAX, and get float64 NumPy arrays. A loss that JAX cannot trace
    is checked by central differences alone.

    >>> jd.check_function(lambda w: (w**3).sum(), lambda w: 3 * w**2, np.array([1.0, -2.0])).ok
    True
    """

    def with_args(function: Callable[..., Any]) -> Callable[[Tree], Any]:
        return lambda tree: function(tree, *jax.tree.map(_fresh, args))

    with exactly():
        params, problem = as_float64(params), Problem(with_args(loss), with_args(gradient), None)
        _value(problem, params)
        try:
            jax.grad(problem.loss)(params)
        except Exception as error:  # the loss itself runs, so this is JAX declining it, which takes many forms
            report = compare(problem, params)
            note = f"JAX cannot differentiate this loss ({type(error).__name__}), so there is no automatic gradient."
            return replace(report, notes=(*report.notes, note))
        return compare(problem._replace(auto=jax.grad(problem.loss)), params)


def compare(problem: Problem, params: Tree) -> GradientReport:
    """Call this within `exactly`. A disagreement on a kink, which vanishes just beside `params`, is no fault."""
    report, rng = _compare_at(problem, params), np.random.default_rng(0)
    faulty = [row for row in report.parameters if not row.ok]
    if not any(row.kinks for row in faulty) or any(row.cause == NOT_FINITE for row in faulty):
        return report

    def nudged(leaf: np.ndarray) -> np.ndarray:
        return np.asarray(leaf + NUDGE * rng.choice((-1, 1), leaf.shape) * rng.uniform(1, 2, leaf.shape))

    beside = jax.tree.map(nudged, params)
    if np.isfinite(problem.loss(beside)) and (second := _compare_at(problem, beside)).ok:
        note = f"A kink affects {', '.join(report.faulty)}, so the table is for parameters just beside the given ones."
        return replace(second, notes=(*second.notes, note))
    return report


def _fresh(leaf: Any) -> Any:
    if not isinstance(leaf, np.ndarray | jax.Array) or jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key):
        return leaf
    return np.array(leaf, np.float64 if jax.dtypes.issubdtype(leaf.dtype, np.floating) else None)


def _value(problem: Problem, params: Tree) -> float:
    value = np.asarray(problem.loss(params))
    if value.shape or not np.isfinite(value):
        raise InputError(
            f"The loss must be one finite number, but it is {f'of shape {value.shape}' if value.shape else value}."
        )
    if value.dtype in (np.float32, np.float16):
        raise InputError(f"The loss comes out as {value.dtype}, too coarse for differences. Keep it in float64.")
    return float(value)


def _compare_at(problem: Problem, params: Tree) -> GradientReport:
    points, value = by_name(params), _value(problem, params)
    if not points:
        raise InputError("There are no parameters to check.")
    manual = by_name(problem.manual(as_float64(params)))
    if not manual or manual.keys() - points.keys():
        raise InputError(f"The gradient has the arrays {list(manual)}, but the parameters are {list(points)}.")
    auto = by_name(problem.auto(params)) if problem.auto else {}
    structure, rows, floor = jax.tree.structure(params), [], NEGLIGIBLE * max(abs(value), problem.scale)
    for name, point in points.items():
        if not point.size:
            continue

        def moved(array: np.ndarray, name: str = name) -> float:
            return float(problem.loss(jax.tree.unflatten(structure, (points | {name: array}).values())))

        prober = Prober(moved, point, value, max(abs(value), problem.scale))
        rows.append(judge(name, manual.get(name, np.zeros_like(point)), auto.get(name), prober, floor, problem.batch))
    idle = [row.name for row in rows if row.ok and np.linalg.norm(auto.get(row.name, manual.get(row.name, 0))) <= floor]
    note = f"The true gradient of {', '.join(idle)} is zero here, so a wrong formula could pass. Try other parameters."
    return GradientReport(tuple(rows), notes=(note,) if idle else ())
