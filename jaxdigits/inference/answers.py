"""A stream of answers for many files, in their order and in flat memory. A bad file does not stop the rest."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import batched, chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxdigits.data.archives import as_given, unpacked
from jaxdigits.data.files import files_below, is_archive, is_data_file, is_note, is_picture
from jaxdigits.data.load import read_images
from jaxdigits.data.pictures import Picture
from jaxdigits.data.raw import OnProgress
from jaxdigits.errors import InputError
from jaxdigits.inference.ensemble import Predictor
from jaxdigits.inference.inputs import from_array, from_picture
from jaxdigits.inference.number import check_reads_ink, read_number
from jaxdigits.inference.predict import classify

BATCH = 256

type Item = tuple[str, np.ndarray | InputError]


class Answer(NamedTuple):
    """`label` is None for a blank picture, and for a bad one, which has an `error`. `seen` is the model's input."""

    input: str
    label: str | None = None
    top: Sequence[tuple[str, float]] = ()
    doubtful: bool = False
    error: str | None = None
    boxes: Sequence[dict[str, object]] = ()
    seen: np.ndarray | None = None


def expand(inputs: Iterable[str]) -> list[str]:
    """Replace each folder or archive by the pictures in it. One without any stays, to be reported."""
    return [source for name in inputs for source in [*map(str, _contents(Path(name)))] or [name]]


def answers(classifier: Predictor, sources: Sequence[str], top: int, on_progress: OnProgress) -> Iterator[Answer]:
    """One answer for each picture, and for each row of a table or array, which is named "file:1", "file:2", ..."""
    items = (item for source in _counted(sources, on_progress) for item in _inputs(classifier, source))
    answer = partial(_answer, classifier, top=top, size=min(len(sources), BATCH))
    with ThreadPoolExecutor(1) as model:  # compiles and classifies while the next batch is read
        model.submit(answer, [])
        yield from chain.from_iterable(model.map(answer, batched(items, BATCH, strict=False), buffersize=1))


def numbers(classifier: Predictor, sources: Sequence[str], top: int, on_progress: OnProgress) -> Iterator[Answer]:
    """One answer for each picture of a row of digits."""
    check_reads_ink(classifier)
    for source in _counted(sources, on_progress):
        try:
            number = read_number(classifier, _file(source))
        except InputError as error:
            yield Answer(as_given(source), error=as_given(str(error)))
        else:
            seen = np.hstack(list(number.digits.inputs)) if number.label else None
            yield Answer(as_given(source), number.label, number.top(top), number.doubtful, None, number.places(), seen)


def _answer(classifier: Predictor, batch: Sequence[Item], top: int, size: int) -> list[Answer]:
    """The batch is filled up to `size`, so that a last one needs no program of its own."""
    blank = np.zeros(classifier.input_shape, np.uint8)
    images = [blank if isinstance(image, InputError) else image for _, image in batch]
    found = classify(classifier, np.stack(images + [blank] * (size - len(batch))))
    return [
        Answer(as_given(name), error=as_given(str(image)))
        if isinstance(image, InputError)
        else Answer(as_given(name), label, found.top(index, top), bool(doubtful), seen=image)
        for index, ((name, image), label, doubtful) in enumerate(zip(batch, found.labels, found.doubtful, strict=False))
    ]


def _counted(sources: Sequence[str], on_progress: OnProgress) -> Iterator[str]:
    for done, source in enumerate(sources):
        if done:
            on_progress("Reading", done, len(sources))
        yield source


def _file(source: str) -> Path:
    if not (path := Path(source)).is_file():
        hint = "For a table or an array, name its file."
        raise InputError(f"{source} holds no pictures. {hint}" if path.is_dir() else f"There is no file {source}.")
    return path


def _contents(path: Path) -> list[Path]:
    if is_archive(path) and path.is_file():
        with suppress(InputError):  # reported when its turn comes
            files = files_below(unpacked(path))
            return [*filter(is_picture, files)] or [*filter(is_data_file, files)]
    return [file for file in files_below(path) if not is_note(file)] if path.is_dir() else []


def _inputs(classifier: Predictor, source: str) -> Iterable[Item]:
    try:
        if is_archive(path := _file(source)):
            unpacked(path)
            raise InputError(f"{source} holds no pictures, tables or arrays.")
        if not is_data_file(path):
            return [(source, _from_picture(classifier, path))]
        images = read_images(path, classifier.reading)
        rows = (
            map(partial(_from_picture, classifier), images)
            if images.ndim == 1
            else from_array(classifier, images, source)
        )
        return ((f"{source}:{row}", image) for row, image in enumerate(rows, 1))
    except InputError as error:
        return [(source, error)]


def _from_picture(classifier: Predictor, picture: Picture) -> np.ndarray | InputError:
    try:
        return from_picture(classifier, picture)
    except InputError as error:
        return error
