"""`read_number`: a written row of digits, such as a postcode."""

from dataclasses import dataclass
from itertools import product

import numpy as np

from jaxdigits.data.fitting import resize_images
from jaxdigits.data.mnist_form import SHAPE
from jaxdigits.data.pictures import Picture, picture_size
from jaxdigits.errors import InputError
from jaxdigits.inference.ensemble import Predictor, members_of
from jaxdigits.inference.inputs import read_ink
from jaxdigits.inference.predict import DOUBT, Predictions, classify

MAX_PIECES = 400


@dataclass(frozen=True, eq=False, repr=False)
class Number:
    """`digits` from left to right. `boxes` (N, 4) is left, top, right, bottom in the upright picture's pixels."""

    digits: Predictions
    boxes: np.ndarray

    def __repr__(self) -> str:
        return f"Number({self.label!r}, doubtful={self.doubtful})"

    @property
    def label(self) -> str | None:
        """The whole number, or None if the picture has no writing."""
        return "".join(label or "" for label in self.digits.labels) or None

    @property
    def doubtful(self) -> bool:
        """Whether the whole number has a probability under 0.8."""
        return bool(self.digits.probabilities.max(axis=1).prod() < DOUBT)

    def top(self, count: int = 3) -> list[tuple[str, float]]:
        """The likeliest whole numbers. Each probability is the product of its digits'."""
        best = [("", 1.0)]
        for index in range(len(self.boxes)):
            longer = [(text + label, p * q) for (text, p), (label, q) in product(best, self.digits.top(index, count))]
            best = sorted(longer, key=lambda reading: -reading[1])[:count]
        return best if len(self.boxes) else []

    def places(self) -> list[dict[str, object]]:
        """Each digit's label, probability and box, as plain values."""
        each = zip(self.digits.labels, self.digits.probabilities.max(axis=1).tolist(), self.boxes.tolist(), strict=True)
        return [{"label": label, "probability": probability, "box": box} for label, probability, box in each]


def read_number(classifier: Predictor, picture: Picture) -> Number:
    """Read the most prominent row of writing in a file or Pillow image, with a model that takes the ink path.

    >>> jd.read_number(jd.load(), Image.fromarray(np.hstack(images[..., 0])))
    Number('7210', doubtful=False)
    """
    from jaxdigits.recognition import grouping, ink, row  # SciPy is slow to import

    check_reads_ink(classifier)
    digits = []
    if marks := ink.writing(read_ink(picture, classifier.reading.scale)):
        pieces, height = row.pieces(marks)
        if len(pieces) > MAX_PIECES:
            raise InputError(f"A row may have up to {MAX_PIECES} strokes. Crop the picture to one number.")
        digits = grouping.best_grouping(pieces, height, lambda each: _read(classifier, each).probabilities.max(axis=1))
    if not (marks and digits):
        nothing = np.zeros((0, len(classifier.class_names))), np.zeros(0, bool), np.zeros((0, *SHAPE), np.uint8)
        return Number(Predictions(classifier.class_names, *nothing), np.zeros((0, 4), int))
    scale = np.tile(np.divide(picture_size(picture), marks.ink.shape), 2)
    boxes = (np.array([digit.box for digit in digits]) * scale).round().astype(int)
    return Number(_read(classifier, np.stack([digit.image for digit in digits])), boxes[:, [1, 0, 3, 2]])


def check_reads_ink(classifier: Predictor) -> None:
    """Raise `InputError` unless the classifier takes the ink path."""
    members_of(classifier)
    if classifier.preprocessing != "ink":
        raise InputError("Reading a number needs a model trained on MNIST-like images, such as the ready-made one.")


def _read(classifier: Predictor, images: np.ndarray) -> Predictions:
    return classify(classifier, resize_images(images, classifier.input_shape))
