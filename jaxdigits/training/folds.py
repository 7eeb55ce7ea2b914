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
from jaxdigits.nn import batched
from jaxdigits.training.fit import Run, fit
from jaxdigits.training.loop import Progress
from jaxdigits.training.material import prepared
from jaxdigits.training.recipe import Recipe
from jaxdigits.training.transfer import beginning_from


@dataclass(frozen=True, eq=False)
class CrossValidation:
    """For each training image, its fold in `folds` (N,), and in `logits` (N, classes) the answer of the run
    that never saw it. A run that is interrupted or diverges is the last, and its fold and the later ones stay NaN.
    """

    runs: list[Run] = field(repr=False)
    folds: np.ndarray = field(repr=False)
    logits: np.ndarray = field(repr=False)
    fold_accuracies: list[float]
    accuracy: float | None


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
    """Divide `data.train` into `folds`, by group if it has groups, and train once without each.

    `checkpoints` is a folder for one checkpoint for each fold. The other options are those of `fit`.
    """
    recipe, data = prepared(beginning_from(options.get("start"), recipe), data)
    fold_of = splits.assign_folds(data.train, folds, recipe.split_seed)
    assert recipe.model is not None
    fitted = data.train.fitted(recipe.model.input_shape)
    logits = np.full((len(fitted), len(data.class_names)), np.nan, np.float32)
    runs: list[Run] = []
    accuracies: list[float] = []
    for fold in range(folds):
        held = fold_of == fold

        def report(progress: Progress, fold: int = fold) -> None:
            on_progress(replace(progress, fold=fold))

        file = Path(checkpoints, f"checkpoint-fold-{fold + 1}.safetensors") if checkpoints else None
        runs.append(run := fit(recipe, data, seed=seed, exclude=held, checkpoint=file, on_progress=report, **options))
        if run.stop_reason in ("interrupted", "non_finite_loss"):
            return CrossValidation(runs, fold_of, logits, accuracies, None)
        logits[held] = batched.logits(run.model, run.params, fitted.images[held])
        accuracies.append(float(np.mean(logits[held].argmax(axis=1) == fitted.labels[held])))
    return CrossValidation(runs, fold_of, logits, accuracies, float(np.mean(logits.argmax(axis=1) == fitted.labels)))
