"""`check_gradients`: the three-way comparison for a model, with the layer at fault."""

from collections.abc import Callable
from copy import replace
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxdigits.errors import InputError
from jaxdigits.functional import check_batch, loss
from jaxdigits.gradients.compare import NEGLIGIBLE, Problem, as_float64, by_name, compare, exactly
from jaxdigits.gradients.diagnosis import relative_error
from jaxdigits.gradients.manual import manual_grad
from jaxdigits.gradients.report import GradientReport
from jaxdigits.gradients.traces import Trace, both_traces
from jaxdigits.gradients.verdict import TOLERANCE
from jaxdigits.nn.activations import ReLU
from jaxdigits.nn.model import Model, activations, constants_in
from jaxdigits.nn.objective import Targets
from jaxdigits.nn.params import Params, flatten, with_leaves
from jaxdigits.nn.pooling import MaxPool
from jaxdigits.statistics import update_statistics

TIE = 1e-12

_auto_grad = jax.jit(jax.grad(loss, argnums=1))


def check_gradients(
    model: Model,
    params: Params,
    images: ArrayLike,
    labels: ArrayLike,
    *,
    key: Array | None = None,
    label_smoothing: float = 0.0,
    weights: ArrayLike | None = None,
    class_weights: ArrayLike | None = None,
    gradient: Callable[..., Any] = manual_grad,
) -> GradientReport:
    """Compare manual, automatic and numeric gradients of `loss` on `images` (N, H, W, C), in float64.

    `gradient` is called like `manual_grad`, with NumPy arrays: images as floats in [0, 1], and each
    keyword only if you set it. Pass your own function to have it checked. A network from Flax, Equinox
    or two functions has no manual gradient, so there the other two are compared.

    >>> jd.check_gradients(model, params, images, labels).ok
    True
    """
    images, labels = np.asarray(images), np.asarray(labels)
    weights, class_weights = (None if x is None else np.asarray(x) for x in (weights, class_weights))
    check_batch(model, params, images, targets := Targets(labels, label_smoothing, weights, class_weights))
    if labels.ndim == 1 and ((labels < 0) | (labels >= model.classes)).any():
        raise InputError(
            f"Labels must be from 0 to {model.classes - 1}, but they run from {labels.min()} to {labels.max()}."
        )
    given = {"key": key, "label_smoothing": label_smoothing or None, "weights": weights, "class_weights": class_weights}
    options: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    if key is None and not all(name in flatten(params) for name in model.statistics):
        params = update_statistics(model, params, images)
    constants = constants_in(model, params)
    learned = {name: array for name, array in flatten(params).items() if name not in constants}

    def whole(leaves: dict[str, Any]) -> Params:
        return with_leaves(params, leaves)

    def only_learned(tree: Any) -> dict[str, np.ndarray]:
        return {name: grad for name, grad in by_name(tree).items() if name not in constants}

    if only_auto := gradient is manual_grad and not all(node.layer.has_backward for node in model.nodes()):
        gradient = _auto_grad

    pixels = images / (255.0 if images.dtype == np.uint8 else np.float64(1))
    with exactly():
        point = as_float64(learned)
        kinks, ties, scale = map(float, _survey(model, whole(point), pixels, key))
        problem = Problem(
            loss=lambda tree: loss(model, whole(tree), pixels, labels, **options),
            manual=lambda tree: only_learned(gradient(model, whole(tree), pixels.copy(), labels.copy(), **options)),
            auto=lambda tree: only_learned(_auto_grad(model, whole(tree), pixels, labels, **options)),
            scale=max(scale, 1.0),
            batch=len(labels),
        )
        report = replace(compare(problem, point), kinks=int(kinks), ties=int(ties))
        exact = by_name(only_learned(_auto_grad(model, whole(point), pixels, labels, **options)))
        if not (report.ok or only_auto):
            traces = both_traces(model, whole(point), pixels, targets, key) if gradient is manual_grad else None
            report = _blame(report, model, traces, NEGLIGIBLE * problem.scale)

    single = jax.tree.map(np.float32, (whole(learned), pixels))
    fast = by_name(_auto_grad(model, *single, labels, **options))
    rows = [
        replace(row, float32_vs_float64=relative_error(fast[row.name], exact[row.name], NEGLIGIBLE))
        for row in report.parameters
    ]
    if only_auto:  # with a key, jax.random draws other masks in float64 than in float32
        rows = [replace(row, manual_vs_auto=None, manual_vs_numeric=None) for row in rows]
        rows = rows if key is None else [replace(row, float32_vs_float64=None) for row in rows]
    return replace(report, parameters=tuple(sorted(rows, key=lambda row: _owner(model, row.name))))


@jax.jit
def _survey(model: Model, params: Params, images: Array, key: Array | None) -> tuple[Array | int, Array | int, Array]:
    """The ReLU inputs on the kink, the tied pools (but for ties at 0, where ReLU passes nothing), the largest logit."""
    values, nodes = activations(model, params, images, key), model.nodes()
    kinks = sum((abs(values[node.source]) < TIE).sum() for node in nodes if isinstance(node.layer, ReLU))
    ties = sum(
        ((y != 0) & ((node.layer.blocks(values[node.source]) > y[..., None] - TIE).sum(axis=-1) > 1)).sum()
        for node, y in zip(nodes, values[1:], strict=True)
        if isinstance(node.layer, MaxPool)
    )
    return kinks, ties, abs(values[-1]).max()


def _owner(model: Model, array: str) -> int:
    """The index of the layer that has the array of that name."""
    return next(index for index, name in enumerate(model.names) if f"{array}/".startswith(f"{name}/"))


def _blame(report: GradientReport, model: Model, traces: tuple[Trace, Trace] | None, floor: float) -> GradientReport:
    """Walk back from the loss to the first layer that is wrong. Traces also expose layers without parameters."""
    names = model.names
    index = max(_owner(model, array) for array in report.faulty)
    if traces is None:
        later = min((i for row in report.parameters if (i := _owner(model, row.name)) > index), default=None)
        suspects = [
            *names[index:later],
            "the loss's own gradient" if later is None else f"what {names[later]} hands back",
        ]
        note = f"The backward pass first goes wrong at {names[index]}. Look at: {', '.join(suspects)}."
        return replace(report, first_fault=names[index], notes=(*report.notes, note))
    pairs = zip([*names, "loss"], *(jax.device_get(trace.dx) for trace in traces), strict=True)
    wrong = [
        name for name, manual, auto in pairs if name == names[index] or relative_error(manual, auto, floor) >= TOLERANCE
    ]
    # A container comes after its layers, and is wrong whenever one of them is.
    layer = next(name for name in reversed(wrong) if not any(other.startswith(f"{name}/") for other in wrong))
    return replace(report, first_fault=layer, notes=(*report.notes, f"The backward pass first goes wrong at {layer}."))
