"""What a reader finds in a source, and how that becomes a `Dataset`."""

import logging
import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxdigits.data.dataset import Dataset, Split, positions_in
from jaxdigits.data.pixels import as_images, as_uint8
from jaxdigits.errors import InputError, reading

PART_WORDS = {
    "train": ("train", "training"),
    "validation": ("val", "valid", "validation", "dev"),
    "test": ("test", "testing", "t10k", "eval", "holdout"),
}
LARGEST_DATA = 8 * 2**30  # in memory; a memory map may be of any size
SMALLEST_MAP = 2**28
DEFLATE_RATIO = 1032  # the most that gzip can compress
type OnProgress = Callable[[str, int, int], None]  # what is being read, how much of it is done, how much there is

log = logging.getLogger("jaxdigits")


class Found(NamedTuple):
    """Images in any layout that `as_images` knows, with labels that are still numbers or names."""

    images: np.ndarray
    labels: np.ndarray | None = None
    groups: np.ndarray | None = None
    files: np.ndarray | None = None
    ids: np.ndarray | None = None


def check_size(shape: Sequence[int], itemsize: int, source: object) -> None:
    """Refuse an array that is too large for memory, before it is allocated."""
    if math.prod(map(int, shape)) * itemsize > LARGEST_DATA:
        raise InputError(
            f"{source} is over the limit of {LARGEST_DATA // 2**30} GiB in memory. "
            "Save the images as a uint8 .npy file, which may be of any size."
        )


def assemble(parts: Mapping[str, Found], name: str, class_names: Sequence[str] | None = None) -> Dataset:
    """Given `class_names`, numeric labels index them. Otherwise the classes are the labels found in training."""
    labels = {
        part: as_labels(found.labels, f"{name} ({part})") for part, found in parts.items() if found.labels is not None
    }
    if not labels or ("train" in parts and "train" not in labels):
        raise InputError(f"{name} has images but no labels. They can be classified, but not trained on or scored.")
    for part in parts.keys() - labels.keys():
        log.info("The %s images of %s have no labels, so they are left out.", part, name)
    if "train" not in labels:
        if len(labels) > 1:
            raise InputError(f"{name} has {' and '.join(labels)} data but no training data. Name one of them alone.")
        return assemble({"train": parts[next(iter(labels))]}, name, class_names)

    names = tuple(map(str, sorted(np.unique(labels["train"]), key=_natural) if class_names is None else class_names))
    splits = {}
    for part, values in labels.items():
        found, source = parts[part], f"{name} ({part})"
        if class_names is None or values.dtype.kind != "i":
            values = positions_in(names, values, source, "training data")
        splits[part] = Split(as_uint8(as_images(found.images, source)), values, found.groups, found.files, found.ids)
    data = Dataset(splits["train"], splits.get("test"), names, splits.get("validation"), name)
    data.check()
    _check_apart(data)
    return data.fitted(data.shape)


def _natural(label: object) -> tuple[int, int, str]:
    text = str(label)
    return (0, int(text), text) if text.isdecimal() else (1, 0, text)


def as_labels(labels: np.ndarray, source: str) -> np.ndarray:
    """(N,) of int32 or str, from a column, one-hot rows or whole floats."""
    if labels.dtype.kind not in "biufOSU":
        raise InputError(f"The labels of {source} must be names or whole numbers, not {labels.dtype}.")
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    elif labels.ndim == 2 and np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all():
        labels = labels.argmax(axis=1)
    if labels.ndim != 1:
        raise InputError(f"{source} needs one label for each image, but its labels have shape {labels.shape}.")
    if labels.dtype == object and (absent := [i for i, label in enumerate(labels) if label is None or label != label]):
        raise InputError(f"Image {absent[0]} of {source} has no label.")
    if labels.dtype.kind not in "biuf":
        with reading(f"the labels of {source}", "UTF-8 text"):
            return np.char.decode(labels, "utf-8") if labels.dtype.kind == "S" else labels.astype(str)
    if labels.dtype.kind in "iu" and labels.min(initial=0) >= 0 and int(labels.max(initial=0)) < 2**31:
        return labels.astype(np.int32)
    numbers = labels.astype(np.float64)
    if len(bad := np.flatnonzero(~((numbers >= 0) & (numbers < 2**31) & (numbers == np.floor(numbers))))):
        raise InputError(
            f"Image {bad[0]} of {source} has label {numbers[bad[0]]:g}. A label is a name or a whole number from 0."
        )
    return numbers.astype(np.int32)


def _check_apart(data: Dataset) -> None:
    for part, split in data.splits.items():
        if part == "train" or split.groups is None or data.train.groups is None:
            continue
        if len(shared := np.intersect1d(split.groups, data.train.groups)):
            raise InputError(
                f"{data.name} has {len(shared)} groups, such as {str(shared[0])!r}, in both train and {part}, which "
                "inflates the score. Put all images in one set of class folders to have them split by group, "
                "or keep this split with --groups none."
            )
