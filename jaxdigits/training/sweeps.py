"""`sweep`: a grid of seeds and settings, trained with one compilation and ranked on validation data."""

import math
from collections.abc import Callable, Iterable, Sequence
from copy import replace
from dataclasses import dataclass, field
from functools import partial
from itertools import batched, product
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import optax

from jaxdigits.data.dataset import Dataset
from jaxdigits.data.load import Pair
from jaxdigits.errors import InputError, SettingError, check_choice
from jaxdigits.inference.classifier import Classifier
from jaxdigits.inference.ensemble import Ensemble
from jaxdigits.nn import edits
from jaxdigits.storage.checkpoint import saved_identity
from jaxdigits.storage.model_file import MEMBER_NAME, save
from jaxdigits.training.devices import Devices
from jaxdigits.training.fit import Run
from jaxdigits.training.loop import Callbacks, Progress
from jaxdigits.training.prepare import TrainingData, prepare
from jaxdigits.training.recipe import Recipe, check_seed
from jaxdigits.training.resume import CHECKPOINT_SECONDS, Checkpoints
from jaxdigits.training.stacks import stack_shape, train_stack
from jaxdigits.training.step import Loss

MODES = ("auto", "vmap", "sequence")
MAX_RUNS = 10_000
CHECKPOINT = "checkpoint-stack-{}.safetensors"


@dataclass(frozen=True, eq=False)
class Setting:
    """One point of the grid, with a run for each seed. None stands for the model's own rates."""

    learning_rate: float | None
    l2: float | None
    dropout: float | None
    runs: list[Run] = field(repr=False)

    @property
    def finished(self) -> list[Run]:
        """The runs that did not diverge."""
        return [run for run in self.runs if run.stop_reason != "non_finite_loss"]

    @property
    def mean(self) -> float:
        """The validation accuracy of those runs, or NaN if there is none."""
        return float(np.mean([run.validation_accuracy or 0 for run in self.finished] or math.nan))

    @property
    def spread(self) -> float:
        """Its sample standard deviation, or NaN for fewer than two."""
        accuracies = [run.validation_accuracy or 0 for run in self.finished]
        return float(np.std(accuracies, ddof=1)) if len(accuracies) > 1 else math.nan

    def row(self) -> dict[str, Any]:
        """The setting and its scores, as plain values."""
        names = ("learning_rate", "l2", "dropout", "mean", "spread")
        counts = {"runs": len(self.runs), "diverged": len(self.runs) - len(self.finished)}
        return {name: getattr(self, name) for name in names} | counts


@dataclass(frozen=True, eq=False, repr=False)
class Sweep:
    """`settings` are ranked: fewest diverged runs, then mean validation accuracy, then validation loss."""

    settings: list[Setting]
    mode: str
    interrupted: bool

    def __repr__(self) -> str:
        lines = ["rank  learning rate        l2  dropout  validation  spread  runs  diverged"]
        for rank, each in enumerate(self.settings, 1):
            rate, l2, dropout = ("own" if x is None else f"{x:g}" for x in (each.learning_rate, each.l2, each.dropout))
            mean, spread = ("-" if math.isnan(share) else f"{share:.2%}" for share in (each.mean, each.spread))
            counts = "{runs:>5} {diverged:>9}".format_map(each.row())
            lines.append(f"{rank:>4} {rate:>14} {l2:>9} {dropout:>8} {mean:>11} {spread:>7} {counts}")
        return "\n".join(lines)

    @property
    def best(self) -> Ensemble:
        """The seeds of the best setting, as one classifier."""
        if not (self.settings and self.settings[0].finished):
            raise InputError("No run of the sweep finished. Try lower learning rates.")
        return Ensemble.of(self.settings[0].finished)


def sweep(
    recipe: Recipe,
    data: Dataset | Pair,
    *,
    seeds: int | Iterable[int] = 3,
    learning_rates: Iterable[float] | None = None,
    l2: Iterable[float] | None = None,
    dropout: Iterable[float] | None = None,
    mode: str = "auto",
    optimizer: optax.GradientTransformation | None = None,
    loss: Loss | None = None,
    start: Classifier | None = None,
    checkpoints: str | PathLike[str] | None = None,
    checkpoint_seconds: float = CHECKPOINT_SECONDS,
    devices: Sequence[Any] | None = None,
    on_progress: Callable[[Progress], None] = lambda _: None,
    should_stop: Callable[[], bool] = lambda: False,
) -> Sweep:
    """Train every combination. `seeds` is a count or the seeds themselves, and the others default to the recipe's.

    All members share one validation split, and each equals `fit(run.recipe, data, seed=run.seed)`.
    `optimizer`, `loss` and `start` are as in `fit`. After a stop, the members that had finished are returned.

    In the folder `checkpoints`, each run is saved as it ends, as `setting-N/seed-S.safetensors`. The same call
    again goes on from the checkpoints there.

    >>> data = jd.load_data((mnist.train.images[:100], mnist.train.labels[:100]))
    >>> len(jd.sweep(jd.get_recipe("mlp", epochs=1), data, seeds=2, learning_rates=[0.01, 0.1]).settings)
    2
    """
    check_choice("mode", mode, MODES)
    recipe = replace(recipe, optimizer=optimizer) if optimizer else recipe
    prepared, mesh = prepare(recipe, data, start, ranked=True)._replace(loss=loss), Devices(devices)
    numbers, axes = _grid(prepared.recipe, seeds, learning_rates, l2, dropout)
    grid = list(product(axes["learning_rates"], axes["l2"], axes["dropout"]))
    recipes = [_varied(prepared, *point) for point in grid]

    folder = Path(checkpoints) if checkpoints else None
    shape = stack_shape(prepared, len(numbers), len(grid), mode, mesh)
    down, across = saved_identity(folder and folder / CHECKPOINT.format(1)).get("stack", shape)  # as it began
    identity = axes | {"seeds": numbers, "stack": [down, across]}
    stacks = list(product(batched(numbers, down, strict=False), batched(range(len(grid)), across, strict=False)))

    runs: list[list[Run]] = [[] for _ in grid]
    for done, (chosen, points) in enumerate(stacks):

        def report(now: Progress, done: int = done) -> None:
            on_progress(replace(now, step=done * now.steps + now.step, steps=len(stacks) * now.steps))

        file, callbacks = folder and folder / CHECKPOINT.format(done + 1), Callbacks(report, should_stop)
        saver = partial(Checkpoints, file, checkpoint_seconds, identity=identity) if file else None
        if not (stack := train_stack(prepared, chosen, [recipes[at] for at in points], mesh, callbacks, saver)):
            break
        for (_, point), run in zip(product(chosen, points), stack, strict=True):
            runs[point].append(run)
            if folder and mesh.is_primary and run.stop_reason != "non_finite_loss":
                save(run, folder / f"setting-{point + 1}" / MEMBER_NAME.format(run.seed))

    settings = sorted((Setting(*point, each) for point, each in zip(grid, runs, strict=True) if each), key=_rank)
    interrupted = sum(map(len, runs)) < len(grid) * len(numbers)
    return Sweep(settings, "sequence" if down == across == 1 else "vmap", interrupted)


def _grid(recipe: Recipe, seeds: Any, rates: Any, l2: Any, dropout: Any) -> tuple[list[int], dict[str, list[Any]]]:
    """The seeds, and the values of each setting, checked."""
    if recipe.learning_rate is None and rates is not None:
        raise SettingError("An optax optimiser has its own learning rate, so a sweep cannot vary it.")
    numbers = [*range(min(seeds, MAX_RUNS + 1))] if isinstance(seeds, int | np.integer) else _distinct(seeds, 0)
    axes = {
        "learning_rates": _distinct(rates, recipe.learning_rate),
        "l2": _distinct(l2, None),
        "dropout": _distinct(dropout, None),
    }
    if not 0 < len(numbers) * math.prod(map(len, axes.values())) <= MAX_RUNS:
        raise SettingError(
            f"A sweep takes from 1 to {MAX_RUNS:,} runs: the product of the seeds and the lists' lengths."
        )
    for seed in numbers:
        check_seed(seed)
    return numbers, axes


def _varied(data: TrainingData, rate: float | None, l2: float | None, dropout: float | None) -> Recipe:
    return replace(data.recipe, learning_rate=rate, model=edits.with_dropout(edits.with_l2(data.model, l2), dropout))


def _distinct(values: Iterable[Any] | None, default: Any) -> list[Any]:
    if values is None:
        return [default]
    listed = np.array([*values]).tolist() if isinstance(values, Iterable) else []
    if not isinstance(values, Iterable) or not all(isinstance(value, Real | None) for value in listed):
        raise SettingError(f"A sweep takes lists of numbers, such as [0.01, 0.1], not {values!r}.")
    return list(dict.fromkeys(listed))


def _rank(setting: Setting) -> tuple[int, float, float]:
    losses = [run.validation_loss or 0 for run in setting.finished]
    return (len(setting.runs) - len(losses), -setting.mean, float(np.mean(losses))) if losses else (MAX_RUNS, 0, 0)
