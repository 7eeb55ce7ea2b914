"""`evaluate`, and the scores that it returns."""

import math
from copy import replace
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from jaxdigits.data.copies import count_copies, originals
from jaxdigits.data.dataset import Dataset, Split, positions_in
from jaxdigits.data.scale import rescaled
from jaxdigits.errors import InputError
from jaxdigits.inference.ensemble import Predictor, members_of
from jaxdigits.inference.inputs import from_levels
from jaxdigits.inference.predict import classify, predict

Z_95 = 1.959964


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """`probabilities` (N, classes) for `split`, whose labels index `class_names`. `subject` says what was scored.

    Where the data has images that the model was trained on, `trained_on` scores them and `unseen` the rest.
    `positions` (N,) are the images' places in the data's split.
    """

    class_names: tuple[str, ...]
    split: Split
    probabilities: np.ndarray
    subject: str
    positions: np.ndarray | None = None
    trained_on: Evaluation | None = None
    unseen: Evaluation | None = None

    def __repr__(self) -> str:
        low, high = self.interval
        return f"{self.accuracy:.2%} on {self.count:,} {self.subject} (95% interval {low:.2%} to {high:.2%})"

    @property
    def count(self) -> int:
        """How many images were scored."""
        return len(self.split)

    @cached_property
    def predicted(self) -> np.ndarray:
        """(N,): each image's likeliest class."""
        return self.probabilities.argmax(axis=1)

    @property
    def accuracy(self) -> float:
        """The share of right answers."""
        return float(np.mean(self.predicted == self.split.labels))

    @property
    def baseline_accuracy(self) -> float:
        """The largest class's share, which is the accuracy of always answering with it."""
        return largest_share(self.split.labels)

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's 95% interval. Images of one group err together, so they count as fewer than they are."""
        p, n = self.accuracy, float(self.count)
        if self.split.groups is not None:
            group = np.unique(self.split.groups, return_inverse=True)[1]
            variance = np.sum(np.bincount(group, (self.predicted == self.split.labels) - p) ** 2) / n**2
            n = min(n, p * (1 - p) / variance) if variance > 1e-12 else float(group.max() + 1)
        centre, half = p + Z_95**2 / (2 * n), Z_95 * math.sqrt(p * (1 - p) / n + Z_95**2 / (4 * n**2))
        return max(0.0, (centre - half) / (1 + Z_95**2 / n)), min(1.0, (centre + half) / (1 + Z_95**2 / n))

    @cached_property
    def confusion(self) -> np.ndarray:
        """Counts (classes, classes), with the true class as the row and the predicted class as the column."""
        classes = len(self.class_names)
        return np.bincount(self.split.labels * classes + self.predicted, minlength=classes**2).reshape(classes, -1)

    @property
    def precision(self) -> np.ndarray:
        """(classes,), with NaN where a class was never predicted."""
        return self._right_share(axis=0)

    @property
    def recall(self) -> np.ndarray:
        """(classes,), with NaN where a class has no image."""
        return self._right_share(axis=1)

    def _right_share(self, axis: int) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            return self.confusion.diagonal() / self.confusion.sum(axis=axis)


def largest_share(labels: np.ndarray) -> float:
    """The share of `labels` (N,) that the most common one has."""
    return float(np.bincount(labels).max() / len(labels))


def scored(
    class_names: tuple[str, ...], split: Split, probabilities: np.ndarray, subject: str, **more: Any
) -> Evaluation:
    """An `Evaluation` in whose interval the copies of an image count as one group."""
    if count_copies(ids := split.fingerprints()) and split.groups is None:
        split = replace(split, groups=originals(ids))
    return Evaluation(class_names, split, probabilities, subject, **more)


def evaluate(classifier: Predictor, data: Dataset) -> Evaluation:
    """Score on the test split, else on the validation split, else on all images. Classes are matched by name.

    The result has `probabilities` (N, classes) and `confusion` (classes, classes).
    Images that the classifier was trained on are scored apart. They count only in a test split, which is scored
    whole so that its figure compares with published ones, or if there are no others.

    >>> jd.evaluate(jd.load(), jd.load_data((images, labels))).accuracy
    1.0
    """
    members_of(classifier)
    if not isinstance(data, Dataset):
        raise InputError("evaluate takes a whole Dataset. For arrays, pass load_data((images, labels)).")
    data.check()
    part = next(part for part in ("test", "validation", "train") if part in data.splits)
    split, subject = data.splits[part], "images" if part == "train" else f"{part} images"
    names = classifier.class_names
    present, labels = np.unique(split.labels, return_inverse=True)
    labels = positions_in(names, np.array(data.class_names)[present], data.name, "model")[labels]
    (trained, held_out), probabilities = classifier.has_met(split), _probabilities(classifier, data, split)
    split = replace(split, labels=labels, ids=split.fingerprints())

    def among(mask: np.ndarray, subject: str) -> Evaluation | None:
        rows = np.flatnonzero(mask)
        return scored(names, split.take(rows), probabilities[rows], subject, positions=rows) if len(rows) else None

    if not trained.any():
        return scored(names, split, probabilities, subject, positions=np.arange(len(split)))
    own_validation = part == "train" and held_out[~trained].all()
    seen = among(trained, f"{subject} that the model was trained on")
    unseen = among(~trained, "validation images" if own_validation else f"{subject} that the model was not trained on")
    whole = among(np.ones(len(split), bool), subject) if part == "test" and unseen else unseen or seen
    assert whole is not None
    return replace(whole, trained_on=seen, unseen=unseen)


def _probabilities(classifier: Predictor, data: Dataset, split: Split) -> np.ndarray:
    """As `predict` gives them for the source's own pictures or values."""
    own, known = data.reading.scale, classifier.reading.scale
    ready = classifier.preprocessing == "fit" and split.images.shape[1:] == classifier.input_shape
    if split.files is not None and not (ready and own and known and own[:2] == known[:2]):
        return predict(classifier, split.files).probabilities
    levels = rescaled(split.images, own, known) if own and classifier.preprocessing == "fit" else split.images
    return classify(classifier, from_levels(classifier, levels)).probabilities
