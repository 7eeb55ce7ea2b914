"""`check_gradients`: the three-way comparison for a model, with the layer at fault."""

from collections.abc import Callable
from copy import replace
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxdigits.errors import InputError
from jaxdigits.gradients.automatic import both_traces
from jaxdigits.gradients.compare import NEGLIGIBLE, Problem, as_float64, by_name, compare, exactly
from jaxdigits.gradients.diagnosis import relative_error
from jaxdigits.gradients.manual import Trace, manual_grad
from jaxdigits.gradients.report import GradientReport
from jaxdigits.gradients.verdict import TOLERANCE
from jaxdigits.nn.activations import ReLU
from jaxdigits.nn.forward import check_batch, loss
from jaxdigits.nn.layer import Params
from jaxdigits.nn.model import Model, activations
from jaxdigits.nn.normalization import STATISTICS, BatchNorm
from jaxdigits.nn.spatial import MaxPool
from jaxdigits.nn.statistics import update_statistics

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
    gradient: Callable[..., Any] = manual_grad,
) -> GradientReport:
    """Compare manual, automatic and numeric gradients of `loss` on `images` (N, H, W, C), in float64.

    `gradient` is called like `manual_grad`, with NumPy arrays: images as floats in [0, 1], and `key`
    and `label_smoothing` only if you set them. Pass your own function to have it checked.
    """
    images, labels = np.asarray(images), np.asarray(labels)
    check_batch(model, params, images, labels)
    if ((labels < 0) | (labels >= model.classes)).any():
        raise InputError(
            f"Labels must be from 0 to {model.classes - 1}, but they run from {labels.min()} to {labels.max()}."
        )
    options: dict[str, Any] = {
        name: value for name, value in (("key", key), ("label_smoothing", label_smoothing or None)) if value is not None
    }
    learned, constants = _split_statistics(model, params, images, training=key is not None)

    def whole(tree: Params) -> Params:
        return {name: weights | constants.get(name, {}) for name, weights in tree.items()}

    fixed = {f"{name}/{part}" for name, weights in constants.items() for part in weights}

    def only_learned(tree: Any) -> dict[str, np.ndarray]:
        return {name: grad for name, grad in by_name(tree).items() if name not in fixed}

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
        if not report.ok:
            traces = (
                both_traces(model, whole(point), pixels, labels, key, label_smoothing)
                if gradient is manual_grad
                else None
            )
            report = _blame(report, model, traces, NEGLIGIBLE * problem.scale)

    single = jax.tree.map(np.float32, (whole(learned), pixels))
    fast = by_name(_auto_grad(model, *single, labels, **options))
    rows = [
        replace(row, float32_vs_float64=relative_error(fast[row.name], exact[row.name], NEGLIGIBLE))
        for row in report.parameters
    ]
    return replace(report, parameters=tuple(sorted(rows, key=lambda row: model.names.index(row.name.split("/")[0]))))


def _split_statistics(model: Model, params: Params, images: np.ndarray, training: bool) -> tuple[Params, Params]:
    """What is learned, and batch normalisation's constants, which are measured here if evaluation lacks them."""
    norms = [name for name, layer in zip(model.names, model.layers, strict=True) if isinstance(layer, BatchNorm)]
    if not training and any("mean" not in params[name] for name in norms):
        params = update_statistics(model, params, images)
    constants = {name: {part: params[name][part] for part in STATISTICS if part in params[name]} for name in norms}
    learned = {
        name: {part: array for part, array in weights.items() if part not in constants.get(name, {})}
        for name, weights in params.items()
    }
    return learned, constants


@jax.jit
def _survey(model: Model, params: Params, images: Array, key: Array | None) -> tuple[Array | int, Array | int, Array]:
    """The ReLU inputs on the kink, the tied pools (but for ties at 0, where ReLU passes nothing), the largest logit."""
    values = activations(model, params, images, key)
    kinks = sum((abs(x) < TIE).sum() for layer, x in zip(model.layers, values, strict=False) if isinstance(layer, ReLU))
    ties = sum(
        ((y != 0) & ((layer.blocks(x) > y[..., None] - TIE).sum(axis=-1) > 1)).sum()
        for layer, x, y in zip(model.layers, values, values[1:], strict=False)
        if isinstance(layer, MaxPool)
    )
    return kinks, ties, abs(values[-1]).max()


def _blame(report: GradientReport, model: Model, traces: tuple[Trace, Trace] | None, floor: float) -> GradientReport:
    """Walk back from the loss to the first layer that is wrong. Traces also expose layers without parameters."""
    names = model.names
    index = max(names.index(name.split("/")[0]) for name in report.faulty)
    if traces is None:
        owners = {row.name.split("/")[0] for row in report.parameters}
        later = next((i for i in range(index + 1, len(names)) if names[i] in owners), None)
        suspects = [
            *names[index:later],
            "the loss's own gradient" if later is None else f"what {names[later]} hands back",
        ]
        note = f"The backward pass first goes wrong at {names[index]}. Look at: {', '.join(suspects)}."
        return replace(report, first_fault=names[index], notes=(*report.notes, note))
    slopes = zip(*(jax.device_get(trace.slopes) for trace in traces), strict=True)
    wrong = [i for i, (manual, auto) in enumerate(slopes) if relative_error(manual, auto, floor) >= TOLERANCE]
    layer = [*names, "loss"][max([index, *wrong])]
    return replace(report, first_fault=layer, notes=(*report.notes, f"The backward pass first goes wrong at {layer}."))
