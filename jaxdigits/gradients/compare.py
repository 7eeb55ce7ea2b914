"""The three-way comparison for any loss of a pytree: manual, automatic and central differences."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxdigits.errors import InputError
from jaxdigits.gradients.diagnosis import likely_cause, relative_error
from jaxdigits.gradients.differences import Prober, directions
from jaxdigits.gradients.report import GradientReport, Row

TOLERANCE = 1e-5
NEGLIGIBLE = 1e-8  # a gradient this small beside the loss is compared absolutely, since it may be all rounding
NUDGE = 1e-4
MOST_ENTRIES = 256  # probed one by one in each array when there is no automatic gradient

Tree = Any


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
    leaves = jax.tree.leaves_with_path(tree)
    return {
        jax.tree_util.keystr(path, simple=True, separator="/") or "params": np.asarray(leaf) for path, leaf in leaves
    }


def check_function(loss: Callable[..., Any], gradient: Callable[..., Tree], params: Tree, *args: Any) -> GradientReport:
    """Check `gradient(params, *args)` as the gradient of the scalar `loss(params, *args)`, for any pytree `params`.

    Both may be written in NumPy or JAX, and get float64 NumPy arrays. A loss that JAX cannot trace
    is checked by central differences alone.
    """
    args = jax.tree.map(lambda leaf: as_float64(leaf) if _is_float_array(leaf) else leaf, args)
    with exactly():
        params = as_float64(params)
        problem = Problem(lambda tree: loss(tree, *args), lambda tree: gradient(tree, *args), None)
        _value(problem, params)
        try:
            jax.grad(problem.loss)(params)
        except TypeError:  # what JAX raises when NumPy meets a tracer, or a tracer is assigned to
            report = compare(problem, params)
            return replace(
                report, notes=(*report.notes, "JAX cannot trace this loss, so there is no automatic gradient.")
            )
        return compare(problem._replace(auto=jax.grad(problem.loss)), params)


def compare(problem: Problem, params: Tree) -> GradientReport:
    """Call this within `exactly`. A disagreement that vanishes just beside `params` is a kink, not a fault."""
    report = _compare_at(problem, params)
    if report.ok:
        return report
    rng = np.random.default_rng(0)
    beside = jax.tree.map(
        lambda leaf: np.asarray(leaf + NUDGE * rng.choice((-1, 1), leaf.shape) * rng.uniform(1, 2, leaf.shape)), params
    )
    if second := _compare_at(problem, beside):
        note = f"A kink affects {', '.join(report.faulty)}, so the table is for parameters just beside the given ones."
        return replace(second, notes=(note,))
    return report


def _is_float_array(leaf: Any) -> bool:
    return isinstance(leaf, np.ndarray | jax.Array) and jax.dtypes.issubdtype(leaf.dtype, np.floating)


def _value(problem: Problem, params: Tree) -> float:
    value = np.asarray(problem.loss(params))
    if value.shape or not np.isfinite(value):
        raise InputError(
            f"The loss must be one finite number, but it is {f'of shape {value.shape}' if value.shape else value}."
        )
    return float(value)


def _compare_at(problem: Problem, params: Tree) -> GradientReport:
    points, value = by_name(params), _value(problem, params)
    if not points:
        raise InputError("There are no parameters to check.")
    manual = by_name(problem.manual(as_float64(params)))
    if strangers := manual.keys() - points.keys():
        raise InputError(f"The gradient has the arrays {sorted(strangers)}, but the parameters are {list(points)}.")
    auto = by_name(problem.auto(params)) if problem.auto else {}
    structure, rows = jax.tree.structure(params), []
    for name, point in points.items():

        def moved(array: np.ndarray, name: str = name) -> float:
            return float(problem.loss(jax.tree.unflatten(structure, (points | {name: array}).values())))

        prober = Prober(moved, point, value, max(abs(value), problem.scale))
        floor = NEGLIGIBLE * max(abs(value), problem.scale)
        rows.append(_row(name, manual.get(name, np.zeros_like(point)), auto.get(name), prober, floor, problem.batch))
    return GradientReport(tuple(rows))


def _row(
    name: str, manual: np.ndarray, auto: np.ndarray | None, prober: Prober, floor: float, batch: int | None
) -> Row:
    point, rng = prober.point, np.random.default_rng(0)
    usable = manual.shape == point.shape and np.isfinite(manual).all()
    claims = {"manual": manual if usable else np.zeros_like(point)} | ({} if auto is None else {"auto": auto})
    if auto is None:
        entries = np.sort(rng.permutation(point.size)[:MOST_ENTRIES])
    else:
        entries = np.unique([np.abs(claims["manual"] - auto).argmax(), np.abs(auto).argmax(), rng.integers(point.size)])
    slopes, errors = _probe(claims, entries, prober, rng)

    smooth = ~np.isnan(slopes)
    numeric = {side: float(np.max(error[smooth])) if smooth.any() else None for side, error in errors.items()}
    versus = None if auto is None else relative_error(manual, auto, floor)
    measured = [error for error in (versus, *numeric.values()) if error is not None]
    ok = bool(usable and measured and max(measured) < TOLERANCE)

    right = auto if auto is not None else claims["manual"].astype(np.float64)
    if auto is None:
        right.flat[entries[smooth[:-1]]] = slopes[:-1][smooth[:-1]]
    worst = np.unravel_index(np.abs(claims["manual"] - right).argmax(), point.shape)
    if ok:
        cause = None
    elif not measured:
        cause = "the loss is not smooth here, so nothing could be checked"
    elif auto is not None and (not np.isfinite(auto).all() or (numeric["auto"] or 0) >= TOLERANCE):
        cause = "the automatic gradient is not the slope of the loss: look for a custom rule, stop_gradient or float32"
    elif auto is None and usable and len(entries) < point.size:
        cause = likely_cause(manual.flat[entries], right.flat[entries], point.flat[entries], batch)
    else:
        cause = likely_cause(manual, right, point, batch)
    index, kinks = tuple(map(int, worst)), int((~smooth).sum())
    return Row(name, point.shape, ok, versus, numeric["manual"], numeric.get("auto"), index, len(slopes), kinks, cause)


def _probe(
    claims: dict[str, np.ndarray], entries: np.ndarray, prober: Prober, rng: np.random.Generator
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The numeric slope along each direction (NaN across a kink), and each claimed gradient's error there."""
    trusted = claims.get("auto", claims["manual"])
    least = max(float(np.sqrt(np.mean(trusted.astype(np.float64) ** 2))), prober.noise / TOLERANCE, 1e-300)
    slopes, claimed = [], []
    for direction in directions(prober.point.shape, entries, rng):
        expected = float(np.vdot(trusted, direction))
        allowed = TOLERANCE * max(abs(expected), least)
        slope, roughness = prober.probe(direction, expected, allowed)
        slopes.append(np.nan if abs(slope - expected) < 10 * roughness else slope)
        claimed.append([np.vdot(claim, direction) for claim in claims.values()])
    found = np.array(slopes)
    return found, {
        side: np.abs(values - found) / np.maximum(np.maximum(np.abs(values), np.abs(found)), least)
        for side, values in zip(claims, np.transpose(claimed), strict=True)
    }
