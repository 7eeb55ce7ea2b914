"""What a loss takes beside the labels: soft labels, weights for examples, and weights for classes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxdigits.errors import InputError, SettingError

WEIGHTS = ("weights", "weight", "sample_weight", "sample_weights")  # what an array or a batch's entry may be called
SUM_TOLERANCE = 0.01  # for probabilities that were rounded, or kept in float16

type ClassWeights = str | Sequence[float] | Mapping[Any, float]


def as_soft_labels(rows: np.ndarray, source: str) -> np.ndarray:
    """float32 (N, classes), from rows of probabilities."""
    if rows.dtype.kind not in "biuf":
        raise InputError(f"{source} needs one label for each image, but its labels have shape {rows.shape}.")
    rows = rows.astype(np.float32, copy=False)
    if len(bad := np.flatnonzero(~((rows >= 0).all(axis=1) & (abs(rows.sum(axis=1) - 1) <= SUM_TOLERANCE)))):
        raise InputError(
            f"{source} needs one label for each image, or a row of probabilities. Row {bad[0]} of its labels sums to "
            f"{rows[bad[0]].sum():g}, and its least value is {rows[bad[0]].min():g}."
        )
    return rows


def as_weights(weights: Any, count: int, source: str) -> np.ndarray:
    """float32 (count,), from a number for each image."""
    array = np.asarray(weights)
    if array.dtype.kind not in "biuf" or array.shape not in ((count,), (count, 1)):
        raise InputError(
            f"The weights of {source} must be numbers of shape ({count},), not {array.dtype} {array.shape}."
        )
    array = array.ravel().astype(np.float32, copy=False)
    if len(bad := np.flatnonzero(~((array >= 0) & np.isfinite(array)))):
        raise InputError(f"Image {bad[0]} of {source} has the weight {array[bad[0]]:g}. A weight is zero or more.")
    return array


def class_totals(labels: np.ndarray, weights: np.ndarray | None, classes: int) -> np.ndarray:
    """How much of the data (classes,) belongs to each class, by `labels` (N,) or (N, classes) and any `weights`."""
    if labels.ndim == 1:
        return np.bincount(labels, weights, classes)
    return labels.sum(axis=0, dtype=np.float64) if weights is None else weights.astype(np.float64) @ labels


def class_weights(given: ClassWeights, names: Sequence[str], totals: np.ndarray | None) -> np.ndarray:
    """float32 (classes,), from a list, a dict by class, or "balanced", which makes the classes' `totals` equal."""
    if isinstance(given, str):
        if totals is None:
            raise SettingError("The classes of batches cannot be counted beforehand. Give class_weights as numbers.")
        present = totals > 0
        return np.where(present, totals.sum() / present.sum() / np.where(present, totals, 1), 1).astype(np.float32)
    if isinstance(given, Mapping):
        chosen = {_position(key, names): weight for key, weight in given.items()}
        given = [chosen.get(position, 1) for position in range(len(names))]
    if len(given) != len(names) or not any(given):
        raise SettingError(f"class_weights needs {len(names)} numbers, not all 0, for the classes {_listed(names)}.")
    return np.array(given, np.float32)


def _position(key: Any, names: Sequence[str]) -> int:
    """A key is a class's name, or where the names are words, its number."""
    if str(key) in names:
        return names.index(str(key))
    if key in range(len(names)) and not any(map(str.isdecimal, names)):
        return int(key)
    raise SettingError(f"class_weights names the class {key!r}, but the classes are {_listed(names)}.")


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:12]) + ", ..." * (len(names) > 12)
