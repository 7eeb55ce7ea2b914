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
from jaxdigits.errors import InputError
from jaxdigits.nn import batched
from jaxdigits.training.fit import Run, fit
from jaxdigits.training.loop import Progress
from jaxdigits.training.material import prepared
from jaxdigits.training.recipe import Recipe
from jaxdigits.training.resume import keeps_copies_apart
from jaxdigits.training.transfer import beginning_from


@dataclass(frozen=True, eq=False)
class CrossValidation:
    """For each training image, its fold in `folds` (N,), and in `logits` (N, classes) the answer of the run
    that never saw it. A run that is interrupted or diverges is the last, and its fold and the later ones stay NaN.
    So do the images of fold -1: a fine-tuned model was trained on them before, and they are never held out.
    """

    runs: list[Run] = field(repr=False)
    folds: np.ndarray = field(repr=False)
    logits: np.ndarray = field(repr=False)
    fold_accuracies: list[float]
    accuracy: float | None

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
    checkpoints: str | PathLike[str] | None = None,
    on_progress: Callable[[Progress], None] = lambda _: None,
    **options: Any,
) -> CrossValidation:
    """Divide `data.train` into `folds`, with groups and copies kept together, and train once without each.

    `checkpoints` is a folder for one checkpoint for each fold. The other options are those of `fit`.
    """
    recipe, data = prepared(beginning_from(options.get("start"), recipe), data)

    def file(fold: int) -> Path | None:
        return Path(checkpoints, f"checkpoint-fold-{fold + 1}.safetensors") if checkpoints else None

    pool, start = splits.Pool.of(data.train, apart := keeps_copies_apart(file(0))), options.get("start")
    free = pool.clear_of(start.has_met(data.train)[0]) if start and apart else np.ones(len(data.train), bool)
    if not free.any():
        raise InputError("The saved model has been trained on all of these images, so none can be held out in a fold.")
    fold_of = np.full(len(free), -1)
    fold_of[free] = splits.assign_folds(pool.take(free), folds, recipe.split_seed)
    assert recipe.model is not None
    fitted = data.train.fitted(recipe.model.input_shape)
    logits = np.full((len(fitted), len(data.class_names)), np.nan, np.float32)
    runs: list[Run] = []
    accuracies: list[float] = []
    for fold in range(folds):
        held = fold_of == fold

        def report(progress: Progress, fold: int = fold) -> None:
            on_progress(replace(progress, fold=fold))

        runs.append(
            run := fit(recipe, data, seed=seed, exclude=held, checkpoint=file(fold), on_progress=report, **options)
        )
        if run.stop_reason in ("interrupted", "non_finite_loss"):
            return CrossValidation(runs, fold_of, logits, accuracies, None)
        logits[held] = batched.logits(run.model, run.params, fitted.images[held])
        accuracies.append(float(np.mean(logits[held].argmax(axis=1) == fitted.labels[held])))
    right = logits.argmax(axis=1) == fitted.labels
    return CrossValidation(runs, fold_of, logits, accuracies, float(right[free].mean()))
