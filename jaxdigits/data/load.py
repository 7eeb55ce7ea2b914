"""`load_data`: from a name, a path or arrays to a `Dataset`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import replace
from numbers import Integral
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from jaxdigits.data import emnist
from jaxdigits.data.archives import as_given
from jaxdigits.data.assemble import assemble, labelled_parts
from jaxdigits.data.dataset import Batch, Dataset, Reading
from jaxdigits.data.downloads import REMOTES, download
from jaxdigits.data.fitting import Shape
from jaxdigits.data.names import words
from jaxdigits.data.pixels import as_array, channels_last, is_planar
from jaxdigits.data.raw import OnProgress, RawData, Request, log
from jaxdigits.data.sources import Source, exists, read_file, read_path
from jaxdigits.data.tfds import read_tfds
from jaxdigits.errors import InputError, SettingError, reading

MNIST = Path(__file__).parents[1] / "assets" / "mnist"

type Pair = tuple[ArrayLike, ArrayLike] | tuple[ArrayLike, ArrayLike, ArrayLike]  # images, labels and any weights


def load_data(
    source: str | PathLike[str] | Pair,
    *,
    test: Pair | None = None,
    validation: Pair | None = None,
    class_names: Sequence[str] | None = None,
    labels: str | None = None,
    groups: str | ArrayLike | None = None,
    weights: ArrayLike | None = None,
    shape: Shape | None = None,
    like: Reading | None = None,
    on_progress: OnProgress = lambda *_: None,
) -> Dataset:
    """Read a known name, "tfds:NAME", a file, a folder, an archive, or arrays (images (N, H, W, C), labels (N,)).

    `test` and `validation` are further pairs of arrays. Labels may be soft: rows (N, classes) of probabilities.
    `weights` (N,) say how much each training image counts in the loss. They may also follow the labels in a tuple.
    `labels` is a column or array name, a regular expression on file names, or "folders".
    `groups` keeps related images on one side of every split. It is an array with a value for each
    training image, a column or array name, a regular expression on file names, or "none".
    With `shape` (H, W, C), images are fitted to it as they are read.
    `like` is a classifier's `reading`, for images that are to be scaled and turned as its own were.

    >>> jd.load_data("mnist")
    Dataset('mnist', 28x28x1, 10 classes, 60,000 train, 10,000 test)
    """
    shape = None if shape is None else _checked(shape)
    if not isinstance(labels, str | None):
        raise SettingError("labels names a column or a pattern. Pass an array of them as load_data((images, labels)).")
    request = Request(labels, groups if isinstance(groups, str) else None)
    if isinstance(test, Sequence) and len(test) == 3:
        raise SettingError("Test images take no weights, since each counts once in the accuracy.")
    name = _name(source)
    with _naming_archives():
        parts, file = _find(source, request, shape, on_progress)
        if labels and (not isinstance(source, str | PathLike) or is_known(name)):
            raise SettingError(f"There is no column or file name in {name} to take the labels {labels!r} from.")
        if file and class_names is None and emnist.is_emnist(file):
            mapping = emnist.read_mapping(file)
            parts = {part: emnist.with_characters(found, mapping, file) for part, found in parts.items()}
        if class_names is None and name in REMOTES:
            class_names = REMOTES[name].class_names
        given = {part: _pair(pair) for part, pair in (("test", test), ("validation", validation)) if pair is not None}
        parts = _grouped(labelled_parts(parts | given, name), groups, name)
        if weights is not None:
            parts["train"] = replace(parts["train"], weights=np.asarray(weights))
        decided = replace(_orientation(parts["train"].images, file, like), labels=labels)
        return assemble(parts, name, class_names, decided, shape, like, on_progress)


def is_known(source: str) -> bool:
    """Whether it is a name, as opposed to a path."""
    return source in ("mnist", *REMOTES) or source.startswith("tfds:")


def read_images(path: Path, like: Reading | None = None) -> np.ndarray:
    """A data file's images, upright but not scaled: (N, H, W, C), or pictures (N,). Of several arrays, the test's."""
    parts = read_file(path, Request(labelled=False))
    if (found := parts.get("test") or next(iter(parts.values()))).are_pictures:
        return found.images
    decided = _orientation(found.images, path, like)
    images = channels_last(found.images, str(path), decided.planar)
    return images.swapaxes(1, 2) if decided.transposed else images


def _name(source: str | PathLike[str] | Pair) -> str:
    if not isinstance(source, str | PathLike):
        return "arrays"
    return f"./{source}" if isinstance(source, PathLike) and is_known(str(source)) else str(source)


def _find(source: str | PathLike[str] | Pair, request: Request, shape: Shape | None, on_progress: OnProgress) -> Source:
    if not isinstance(source, str | PathLike):
        return Source({"train": _pair(source)})
    if isinstance(source, str) and source.startswith("tfds:"):
        return Source(read_tfds(source.removeprefix("tfds:"), shape, on_progress))
    if isinstance(source, str) and is_known(source):
        if Path(source).exists():
            log.info("%s is the known data set. For the folder of that name here, write ./%s.", source, source)
        return read_path(MNIST if source == "mnist" else download(source, on_progress), request)
    with reading(source, "data"):  # a folder that may not be listed, or an unknown ~user
        if not exists(path := Path(source).expanduser()):
            raise InputError(
                f"There is no file or folder {path}. The known names are mnist, {', '.join(REMOTES)} and tfds:NAME."
            )
        return read_path(path, request)


def _orientation(images: np.ndarray, file: Path | None, like: Reading | None) -> Reading:
    """EMNIST is transposed unless its writing stands upright. What may be so is transposed if it lies sideways."""
    if images.dtype == object:
        return Reading()
    planar = like.planar if (shown := is_planar(images)) is None and like else shown
    if not file:
        return Reading(planar=planar)
    usually = emnist.is_emnist(file) or bool(like and like.transposed)
    perhaps = "emnist" in words(file.absolute().parent.name) or (file.suffix.lower() == ".mat" and images.ndim == 2)
    sideways = emnist.lies_sideways(channels_last(images, str(file), planar)) if usually or perhaps else None
    return Reading(transposed=usually if sideways is None else sideways, planar=planar)


def _grouped(parts: dict[str, RawData], groups: str | ArrayLike | None, name: str) -> dict[str, RawData]:
    if groups is None:
        return parts
    if not isinstance(groups, str):
        column = np.asarray(groups)
        return parts | {
            "train": replace(parts["train"], groups=column.astype(str) if column.dtype == object else column)
        }
    if groups == "none":
        return {part: replace(found, groups=None) for part, found in parts.items()}
    if parts["train"].groups is None:
        raise InputError(f"{name} has no column or array {groups!r} to group by.")
    return parts


@contextmanager
def _naming_archives() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        error.args = (as_given(str(error)),)
        raise


def _checked(shape: Shape) -> Shape:
    if np.shape(shape) != (3,) or not all(isinstance(size, Integral) and size > 0 for size in shape):
        raise SettingError(f"The shape must be (height, width, channels), not {shape}.")
    return tuple(shape)


def _pair(pair: Pair) -> RawData:
    if not isinstance(pair, Sequence) or len(pair) not in (2, 3):
        raise InputError("Pass a name, a path, or arrays as one pair: load_data((images, labels)).")
    images, labels, weights = Batch(*pair)
    return RawData(as_array(images), as_array(labels), weights=None if weights is None else np.asarray(weights))
