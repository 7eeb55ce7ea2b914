"""`sweep`: a grid of seeds and settings, trained with one compilation and ranked on validation data."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import replace
from dataclasses import dataclass, field
from itertools import product
from typing import Any

import numpy as np

from jaxdigits.data.dataset import Dataset
from jaxdigits.errors import InputError, SettingError, check_choice
from jaxdigits.nn import edits
from jaxdigits.nn.model import count_params
from jaxdigits.storage.ensemble import Ensemble
from jaxdigits.training.fit import Run, make_loop, make_runs
from jaxdigits.training.loop import Hooks, Progress
from jaxdigits.training.material import Material, from_dataset
from jaxdigits.training.recipe import Recipe, check_seed
from jaxdigits.training.team import Team
from jaxdigits.training.timetable import Timetable

MODES = ("auto", "vmap", "sequence")
MOST_RUNS = 10_000
CPU_STACK_FLOATS = 2**23  # about the size of the cache


@dataclass(frozen=True, eq=False)
class Setting:
    """One point of the grid, with a run for each seed. None stands for the model's own rates."""

    learning_rate: float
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
    data: Dataset,
    *,
    seeds: int | Iterable[int] = 3,
    learning_rates: Iterable[float] | None = None,
    l2: Iterable[float] | None = None,
    dropout: Iterable[float] | None = None,
    mode: str = "auto",
    devices: Sequence[Any] | None = None,
    on_progress: Callable[[Progress], None] = lambda _: None,
    should_stop: Callable[[], bool] = lambda: False,
) -> Sweep:
    """Train every combination. `seeds` is a count or the seeds themselves, and the others default to the recipe's.

    All members share one validation split, and each equals `fit(run.recipe, data, seed=run.seed)`.
    After a stop, the members that had finished are returned.
    """
    check_choice("mode", mode, MODES)
    material, team = from_dataset(recipe, data, ranked=True), Team(devices)
    base = material.recipe
    assert base.model is not None
    numbers = range(min(seeds, MOST_RUNS + 1)) if isinstance(seeds, int | np.integer) else _distinct(seeds, 0)
    axes = _distinct(learning_rates, base.learning_rate), _distinct(l2, None), _distinct(dropout, None)
    if not 0 < len(numbers) * math.prod(map(len, axes)) <= MOST_RUNS:
        raise SettingError(
            f"A sweep takes from 1 to {MOST_RUNS:,} runs: the product of the seeds and the lists' lengths."
        )
    for seed in numbers:
        check_seed(seed)
    grid = list(product(*axes))
    recipes = [
        replace(base, learning_rate=rate, model=edits.with_dropout(edits.with_l2(base.model, weight), share))
        for rate, weight, share in grid
    ]
    shape = _stack_shape(material, len(numbers), len(recipes), mode, team)
    runs: list[list[Run]] = [[] for _ in grid]
    for index, run in _members(material, recipes, numbers, shape, team, Hooks(on_progress, should_stop)):
        runs[index].append(run)
    settings = sorted((Setting(*point, each) for point, each in zip(grid, runs, strict=True) if each), key=_rank)
    return Sweep(settings, "sequence" if shape == (1, 1) else "vmap", sum(map(len, runs)) < len(grid) * len(numbers))


def _distinct(values: Iterable[Any] | None, default: Any) -> list[Any]:
    if values is None:
        return [default]
    if not isinstance(values, Iterable) or isinstance(values, str) or (array := np.array([*values])).dtype.kind == "U":
        raise SettingError(f"A sweep takes lists of numbers, such as [0.01, 0.1], not {values!r}.")
    return list(dict.fromkeys(array.tolist()))


def _rank(setting: Setting) -> tuple[int, float, float]:
    losses = [run.validation_loss or 0 for run in setting.finished]
    return (len(setting.runs) - len(losses), -setting.mean, float(np.mean(losses))) if losses else (MOST_RUNS, 0, 0)


def _stack_shape(material: Material, seeds: int, settings: int, mode: str, team: Team) -> tuple[int, int]:
    """How many seeds and settings train at once. Equal stacks share one program.

    On a CPU, one convolutional network already fills the cores, and a stack only spills the cache.
    """
    recipe, on_cpu = material.recipe, team.device.platform == "cpu"
    assert recipe.model is not None
    if mode == "vmap" and recipe.target_accuracy:
        raise SettingError("Runs that stop at a target differ in length, so they cannot share a vmap.")
    if mode == "sequence" or recipe.target_accuracy or (mode == "auto" and on_cpu and recipe.model.convolves):
        return 1, 1
    batch = Timetable(recipe, np.broadcast_to(0, material.record["images"]), 0).batch_size
    inputs, *outputs = (batch * math.prod(shape) for shape in recipe.model.shapes)
    member = 6 * count_params(recipe.model) + 3 * sum(size for size in outputs if size != inputs)
    room = CPU_STACK_FLOATS if on_cpu else team.room // 4
    shapes = product(*([size for size in range(1, count + 1) if count % size == 0] for count in (seeds, settings)))
    fitting = [(down, across) for down, across in shapes if down * (inputs + across * member) <= room]
    return max(fitting, key=lambda shape: shape[::-1], default=(1, 1))


def _members(
    material: Material, recipes: list[Recipe], seeds: Sequence[int], shape: tuple[int, int], team: Team, hooks: Hooks
) -> Iterator[tuple[int, Run]]:
    """Each finished run, with the index of its recipe."""
    stacks = list(product(range(0, len(seeds), shape[0]), range(0, len(recipes), shape[1])))
    for done, (down, across) in enumerate(stacks):

        def report(progress: Progress, done: int = done) -> None:
            steps = progress.steps
            hooks.on_progress(replace(progress, step=done * steps + progress.step, steps=len(stacks) * steps))

        began, chosen = time.perf_counter(), seeds[down : down + shape[0]]
        loop = make_loop(material, recipes[across : across + shape[1]], chosen, team, {})
        compiled = time.perf_counter()
        if (reason := loop.run(hooks._replace(on_progress=report))) == "interrupted":
            return
        members = list(product(chosen, range(across, across + shape[1])))
        runs = list(make_runs(material, loop, [(seed, recipes[index]) for seed, index in members], reason))
        training, compiling = (time.perf_counter() - compiled) / len(runs), (compiled - began) / len(runs)
        for (_, index), run, sound in zip(members, runs, loop.sound(), strict=True):
            sound &= all(math.isfinite(record["loss"]) for record in run.history)
            ending = reason if sound else "non_finite_loss"
            yield index, replace(run, stop_reason=ending, train_seconds=training, compile_seconds=compiling)
