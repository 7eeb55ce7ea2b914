"""Figures, drawn with matplotlib's object interface so that no global state changes."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxdigits.data.fitting import as_picture
from jaxdigits.gradients.explain import LayerTrace
from jaxdigits.training.loop import RECORDED
from jaxdigits.training.sweeps import Sweep

MAX_MAPS = 8
MAX_SETTINGS = 40
MAX_FEATURES = 512


def render(figure: Figure, kind: str) -> bytes:
    """The file of that kind: "png", "svg" or "pdf"."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format=kind, dpi=110)
    return buffer.getvalue()


def curves(history: Sequence[Mapping[str, Any]]) -> Figure:
    """Loss, accuracy and a loss's own metrics by epoch, for training and, where it was measured, validation."""
    measures = ["loss", "accuracy", *(name for name in history[0] if name not in RECORDED)]
    rows = -(-len(measures) // 2)
    figure = Figure((9.5, 3.2 * rows), layout="constrained")
    for place, measure in enumerate(measures, 1):
        axes = figure.add_subplot(rows, 2, place)
        for label, key in (("training", measure), ("validation", f"validation_{measure}")):
            if points := [(record["epoch"], record[key]) for record in history if record.get(key) is not None]:
                axes.plot(*zip(*points, strict=True), marker="." if len(points) < 30 else None, label=label)
        axes.set(xlabel="epoch", title=measure.capitalize())
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
        axes.legend(frameon=False)
    return figure


def sweep_chart(result: Sweep) -> Figure:
    """A row for each of the best settings: every seed's validation accuracy, and their mean and spread."""
    settings = result.settings[:MAX_SETTINGS]
    figure = Figure((8, 1.2 + 0.3 * len(settings)), layout="constrained")
    axes, names = figure.subplots(), []
    for place, setting in enumerate(settings):
        accuracies = [100 * (run.validation_accuracy or 0) for run in setting.finished]
        axes.plot(accuracies, [place] * len(accuracies), ".", color="0.6")
        axes.errorbar(100 * setting.mean, place, xerr=100 * setting.spread, fmt="o", color="C0", capsize=3)
        values = {"rate": setting.learning_rate, "L2": setting.l2, "dropout": setting.dropout}
        values["diverged"] = len(setting.runs) - len(accuracies) or None
        names.append(", ".join(f"{name} {value:g}" for name, value in values.items() if value is not None))
    axes.set(yticks=range(len(names)), yticklabels=names, ylim=(len(names) - 0.5, -0.5))
    axes.set_xlabel("Validation accuracy, %: each seed, and the mean with one standard deviation")
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    return figure


def explanation(image: np.ndarray, traces: Sequence[LayerTrace]) -> Figure:
    """The uint8 `image` (H, W, C), and a row for each layer: its output, then its dX by hand and by autodiff."""
    figure = Figure((14, 0.95 * (len(traces) + 1)), layout="constrained")
    grid = figure.subplots(len(traces) + 1, 4, width_ratios=(1.15, 1, 1, 1))
    for axes in grid.flat:
        axes.set_axis_off()
    grid[0, 0].text(0, 0.5, "input", weight="bold", va="center")
    grid[0, 1].imshow(np.asarray(as_picture(image)), cmap="gray")
    for axes, title in zip(grid[0, 1:], ("Forward: output Y ↓", "Manual dX ↑", "Automatic dX ↑"), strict=True):
        axes.set_title(title, weight="bold")
    for (text, *pictures), trace in zip(grid[1:], traces, strict=True):
        slope = trace.gradients["dX"]
        text.text(
            0, 0.95, f"{trace.name}   (dX differs by {slope.error:.0e})", weight="bold", va="top", parse_math=False
        )
        formulas = f"{trace.formula}\n{trace.backward_formula}".replace(", d", "\nd", 1)
        text.text(0, 0.68, formulas, size=9, va="top", parse_math=False)
        for axes, values in zip(pictures, (trace.output, *slope), strict=True):
            _show(axes, values)
    return figure


def _show(axes: Axes, values: np.ndarray) -> None:
    """Positive is red and negative blue. Feature maps stand side by side, and vectors are bars."""
    largest = np.abs(values).max() or 1
    if values.ndim == 3:
        maps = np.pad(values[..., :MAX_MAPS], ((0, 0), (0, 1), (0, 0)), constant_values=np.nan)
        axes.imshow(np.hstack(list(np.moveaxis(maps, 2, 0))), cmap="RdBu_r", vmin=-largest, vmax=largest)
    elif values.ndim:
        bars = values.ravel()[:MAX_FEATURES]
        axes.vlines(
            range(len(bars)),
            0,
            bars,
            ["#b2182b" if bar > 0 else "#2166ac" for bar in bars],
            lw=min(12, 150 / len(bars)),
        )
        axes.axhline(0, color="0.7", lw=0.5)
    size = f"{'x'.join(map(str, values.shape))}, largest {np.abs(values).max():.2g}" if values.ndim else f"{values:.4g}"
    axes.text(
        0.5,
        0 if values.ndim else 0.6,
        size,
        size=8 if values.ndim else 12,
        ha="center",
        va="top",
        transform=axes.transAxes,
    )
