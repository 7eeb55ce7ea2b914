"""`predict`: class probabilities for pictures and arrays."""

import reprlib
from dataclasses import dataclass

import numpy as np

from jaxdigits.inference.ensemble import Predictor
from jaxdigits.inference.inputs import Images, from_images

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


def predict(classifier: Predictor, images: Images) -> Predictions:
    """Classify a file or Pillow image, several of them, or an array of one image or many, such as (N, H, W, C).

    >>> jd.predict(jd.load(), images).labels
    ['7', '2', '1', '0']
    """
    return classify(classifier, from_images(classifier, images))


def classify(classifier: Predictor, inputs: np.ndarray) -> Predictions:
    """The same for `inputs` (N, H, W, C) that are in the model's form already."""
    probabilities = classifier.probabilities(inputs)
    blank = (inputs.max(axis=(1, 2, 3)) == 0) & (classifier.preprocessing == "ink")
    probabilities[blank] = 1 / len(classifier.class_names)
    return Predictions(classifier.class_names, probabilities, blank, inputs)
