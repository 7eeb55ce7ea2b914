"""Cross-validation."""

from collections.abc import Callable
from copy import replace
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from jaxdigits.data import splits
from jaxdigits.data.dataset import Dataset
from jaxdigits.data.holdout import exclusion_mask
from jaxdigits.errors import InputError
from jaxdigits.inference import batched
from jaxdigits.inference.calibration import temperature
from jaxdigits.storage.checkpoint import keeps_copies_apart
from jaxdigits.training.fit import Run, fit
from jaxdigits.training.loop import Progress
from jaxdigits.training.prepare import as_seen, starting_from
from jaxdigits.training.recipe import Recipe

CHECKPOINT = "checkpoint.safetensors"


@dataclass(frozen=True, eq=False)
class CrossValidation:
    """For each training image, its fold in `folds` (N,), and in `logits` (N, classes) the answer of the run
    that never saw it. A run that is interrupted or diverges is the last, and its fold and the later ones stay NaN.
    So do the images of fold -1, which are never held out: they are excluded, or a fine-tuned model was trained on them.

    `temperature` is calibrated on those logits. `final` is the run on all images, if `refit` asked for one.
    """

    runs: list[Run] = field(repr=False)
    folds: np.ndarray = field(repr=False)
    logits: np.ndarray = field(repr=False)
    fold_accuracies: list[float] = field(repr=False)
    accuracy: float | None = None
    temperature: float = 1.0
    final: Run | None = field(default=None, repr=False)

    @property
    def scored(self) -> np.ndarray:
        """A mask (N,) of the images that are in a fold."""
        return self.folds >= 0


def cross_validate(
    recipe: Recipe,
    data: Dataset,
    folds: int = 10,
    *,
    seed: int = 0,
    refit: bool = False,
    exclude: np.ndarray | None = None,
    checkpoints: str | PathLike[str] | None = None,
    on_progress: Callable[[Progress], None] = lambda _: None,
    **options: Any,
) -> CrossValidation:
    """Divide `data.train` into `folds`, with groups and copies kept together, and train once without each.

    With `refit`, train once more on all of it. A run with no validation images gets the temperature of the folds.
    `exclude` (N,) masks images that are neither trained on nor scored. `checkpoints` is a folder for each run's
    checkpoint. It takes `fit`'s other options.

    >>> jd.cross_validate(jd.get_recipe("mlp", epochs=1), jd.load_data((images, labels)), 2).folds.tolist()
    [1, 0, 1, 0]
    """
    data = as_seen(starting_from(options.get("start"), recipe), data)

    def file(fold: int) -> Path | None:
        return Path(checkpoints, f"checkpoint-fold-{fold + 1}.safetensors") if checkpoints else None

    pool, start = splits.Pool.of(data.train, apart := keeps_copies_apart(file(0))), options.get("start")
    free = pool.clear_of(start.has_met(data.train)[0]) if start and apart else np.ones(len(data.train), bool)
    excluded = exclusion_mask(exclude, len(free))
    if not (free := free & ~excluded).any():
        raise InputError("The saved model has been trained on all of these images, so none can be held out in a fold.")
    fold_of = np.full(len(free), -1)
    fold_of[free] = splits.assign_folds(pool.take(free), folds, recipe.split_seed)
    labels, logits = data.train.labels, np.full((len(free), len(data.class_names)), np.nan, np.float32)
    runs: list[Run] = []
    accuracies: list[float] = []
    for fold in range(folds):
        held = fold_of == fold

        def report(progress: Progress, fold: int = fold) -> None:
            on_progress(replace(progress, fold=fold))

        run = fit(
            recipe, data, seed=seed, exclude=held | excluded, checkpoint=file(fold), on_progress=report, **options
        )
        runs.append(run)
        if run.stop_reason in ("interrupted", "non_finite_loss"):
            return CrossValidation(runs, fold_of, logits, accuracies)
        logits[held] = batched.logits(run.model, run.params, data.train.take(held).fitted(run.input_shape).images)
        accuracies.append(float(np.mean(logits[held].argmax(axis=1) == labels[held])))

    accuracy = float(np.mean(logits[free].argmax(axis=1) == labels[free]))
    calibrated = temperature(logits[free], labels[free])
    if refit:
        share = recipe.validation or (None if recipe.needs_validation else 0.0)
        last, path = replace(recipe, validation=share, calibrate=False), checkpoints and Path(checkpoints, CHECKPOINT)
        runs.append(fit(last, data, seed=seed, exclude=exclude, checkpoint=path, on_progress=on_progress, **options))
    runs = [run if run.validation else replace(run, temperature=calibrated) for run in runs]
    return CrossValidation(runs[:folds], fold_of, logits, accuracies, accuracy, calibrated, runs[-1] if refit else None)
