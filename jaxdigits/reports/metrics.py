"""`evaluate`, and the scores that it returns."""

import math
from copy import replace
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jaxdigits.data.dataset import Dataset, Split, positions_in
from jaxdigits.errors import InputError
from jaxdigits.recognition.predict import predict
from jaxdigits.storage.classifier import Classifier, check_classifier

Z_95 = 1.959964
SAME_POOL = 0.05  # of the recorded training images; fewer are chance duplicates


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """`probabilities` (N, classes) for `split`, whose labels index `class_names`. `subject` says what was scored."""

    class_names: tuple[str, ...]
    split: Split
    probabilities: np.ndarray
    subject: str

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


def evaluate(classifier: Classifier, data: Dataset) -> Evaluation:
    """Score on the test split, else on the validation split, else on all images. Classes are matched by name.

    The result has `probabilities` (N, classes) and `confusion` (classes, classes).
    On the very images that the classifier was trained from, only those that it held out are scored.
    """
    check_classifier(classifier)
    if not isinstance(data, Dataset):
        raise InputError("evaluate takes a whole Dataset. For arrays, pass load_data((images, labels)).")
    data.check()
    split, subject = _held_out(classifier, data)
    labels = positions_in(classifier.class_names, np.array(data.class_names)[split.labels], data.name, "model")
    ready = classifier.preprocessing == "fit" and split.images.shape[1:] == classifier.model.input_shape
    probabilities = predict(classifier, split.images if ready or split.files is None else split.files).probabilities
    return Evaluation(classifier.class_names, replace(split, labels=labels), probabilities, subject)


def _held_out(classifier: Classifier, data: Dataset) -> tuple[Split, str]:
    for part in ("test", "validation"):
        if part in data.splits:
            return data.splits[part], f"{part} images"
    if not (pool := classifier.training.get("pool")):
        return data.train, "images"
    present = data.train.fingerprints()
    if np.isin(pool["trained"], present).mean() < SAME_POOL:
        return data.train, "images"
    if (held := np.isin(present, pool["held_out"])).any():
        return data.train.take(held), "validation images"
    return data.train, "images, among them ones that the model was trained on"
