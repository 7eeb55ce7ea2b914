"""A stream of answers for many files, in their order and in flat memory. A bad file does not stop the rest."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxdigits.data.found import OnProgress
from jaxdigits.data.layout import is_data_file
from jaxdigits.data.load import read_images
from jaxdigits.data.pictures import picture_files
from jaxdigits.data.pixels import as_uint8
from jaxdigits.errors import InputError
from jaxdigits.recognition.inputs import from_array, from_picture
from jaxdigits.recognition.predict import classify
from jaxdigits.storage.classifier import Classifier

BATCH = 256


class Answer(NamedTuple):
    """`label` is None for a blank picture, and for a bad one, which has an `error`."""

    input: str
    label: str | None = None
    top: Sequence[tuple[str, float]] = ()
    doubtful: bool = False
    error: str | None = None


def expand(inputs: Iterable[str]) -> list[str]:
    """Replace each folder by the pictures below it. One without any stays, to be reported."""
    return [
        source
        for name in inputs
        for source in [str(file) for file in (picture_files(Path(name)) if Path(name).is_dir() else ())] or [name]
    ]


def answers(classifier: Classifier, sources: Sequence[str], top: int, on_progress: OnProgress) -> Iterator[Answer]:
    """One answer for each picture, and for each row of a table or array, which is named "file:1", "file:2", ..."""
    waiting: list[tuple[str, np.ndarray | InputError]] = []
    for done, source in enumerate(sources):
        for item in _inputs(classifier, source):
            waiting.append(item)
            if len(waiting) == BATCH:
                yield from _answer(classifier, waiting, top)
                waiting = []
                on_progress("Classifying", done, len(sources))
    yield from _answer(classifier, waiting, top)


def _inputs(classifier: Classifier, source: str) -> Iterable[tuple[str, np.ndarray | InputError]]:
    path = Path(source)
    try:
        if not path.is_file():
            raise InputError(f"{source} holds no pictures." if path.is_dir() else f"There is no file {source}.")
        if not is_data_file(path):
            return [(source, from_picture(classifier, path))]
        images = from_array(classifier, as_uint8(read_images(path)))
        return ((f"{source}:{row}", image) for row, image in enumerate(images, 1))
    except InputError as error:
        return [(source, error)]


def _answer(classifier: Classifier, items: list[tuple[str, np.ndarray | InputError]], top: int) -> Iterator[Answer]:
    blank = np.zeros(classifier.model.input_shape, np.uint8)
    if not items:
        return
    predictions = classify(
        classifier, np.stack([blank if isinstance(image, InputError) else image for _, image in items])
    )
    for index, ((name, image), label, doubtful) in enumerate(
        zip(items, predictions.labels, predictions.doubtful, strict=True)
    ):
        if isinstance(image, InputError):
            yield Answer(name, error=str(image))
        else:
            yield Answer(name, label, predictions.top(index, top), bool(doubtful and label is not None))
