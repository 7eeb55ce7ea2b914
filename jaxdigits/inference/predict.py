"""`predict`: class probabilities for pictures and arrays."""

import reprlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxdigits.data.pictures import PICTURES, Picture
from jaxdigits.inference.ensemble import Predictor, members_of
from jaxdigits.inference.inputs import from_array, from_picture

DOUBT = 0.8


@dataclass(frozen=True, eq=False, repr=False)
class Predictions:
    """`probabilities` is (N, classes). `blank` (N,) marks pictures with no writing, which have no label.

    `inputs` (N, H, W, C) is what the model saw.
    """

    class_names: tuple[str, ...]
    probabilities: np.ndarray
    blank: np.ndarray
    inputs: np.ndarray

    def __repr__(self) -> str:
        return f"Predictions({len(self.blank):,} images, labels={reprlib.repr(self.labels)})"

    @property
    def labels(self) -> list[str | None]:
        """The likeliest class of each image, or None for a blank one."""
        best = self.probabilities.argmax(axis=1)
        return [None if blank else self.class_names[index] for index, blank in zip(best, self.blank, strict=True)]

    @property
    def doubtful(self) -> np.ndarray:
        """(N,): whether the best class has a probability under 0.8."""
        return (self.probabilities.max(axis=1) < DOUBT) & ~self.blank

    def top(self, index: int, count: int = 3) -> list[tuple[str, float]]:
        """The likeliest classes of one image, with their probabilities."""
        row = self.probabilities[index]
        order = np.argsort(-row, kind="stable")[: 0 if self.blank[index] else count]
        return [(self.class_names[position], float(row[position])) for position in order]


def predict(classifier: Predictor, images: ArrayLike | Picture | Iterable[Picture]) -> Predictions:
    """Classify a file or Pillow image, several of them, or an array of one image or many, such as (N, H, W, C).

    >>> jd.predict(jd.load(), images).labels
    ['7', '2', '1', '0']
    """
    members_of(classifier)
    items: Any = [images] if isinstance(images, PICTURES) else images
    if isinstance(items, Iterator) or (isinstance(items, np.ndarray) and items.ndim == 1 and items.dtype.kind in "OU"):
        items = list(items)  # such as Path.glob's, or a split's files
    if isinstance(items, list | tuple) and items and isinstance(items[0], PICTURES):
        return classify(classifier, np.stack([from_picture(classifier, picture) for picture in items]))
    return classify(classifier, from_array(classifier, items))


def classify(classifier: Predictor, inputs: np.ndarray) -> Predictions:
    """The same for `inputs` (N, H, W, C) that are in the model's form already."""
    probabilities = classifier.probabilities(inputs)
    blank = (inputs.max(axis=(1, 2, 3)) == 0) & (classifier.preprocessing == "ink")
    probabilities[blank] = 1 / len(classifier.class_names)
    return Predictions(classifier.class_names, probabilities, blank, inputs)
