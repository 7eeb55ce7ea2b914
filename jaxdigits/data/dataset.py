"""The one type that every reader returns."""

import math
from collections import Counter
from collections.abc import Sequence
from copy import replace
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from jaxdigits.data.copies import fingerprints
from jaxdigits.data.fitting import Shape, resize_images
from jaxdigits.data.scale import Scale
from jaxdigits.data.weights import as_soft_labels, as_weights
from jaxdigits.errors import InputError

PARTS = ("train", "validation", "test")


@dataclass(frozen=True)
class Reading:
    """What was decided when a data set was read. Its model keeps this, and reads what it is given alike.

    `scale` has the source's values for black and white. `transposed` images were stored with rows and columns
    swapped, and `planar` rows with one colour after another. `labels` is the column or pattern that the user gave.
    `row_length` is the number of values in one image of an array.
    """

    scale: Scale | None = None
    transposed: bool = False
    planar: bool | None = None
    labels: str | None = None
    row_length: int | None = None

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> Reading:
        """The inverse of `dataclasses.asdict`. Call it within `reading`, since malformed values raise anything."""
        read = replace(cls(**values), scale=Scale(*values["scale"]) if values.get("scale") else None)
        if (read.scale and not 0 < read.scale.span < math.inf) or not isinstance(read.labels, str | None):
            raise ValueError("its record of how the data was read is malformed")
        return read


class Batch(NamedTuple):
    """What a loss is given: `images` (N, H, W, C), `labels` (N,) or soft ones (N, classes), and any `weights` (N,)."""

    images: Any
    labels: Any
    weights: Any = None


@dataclass(frozen=True, eq=False, repr=False)
class Split:
    """`images` is uint8 (N, H, W, C), and `labels` (N,) holds indices into the class names.

    Images with equal `groups` (N,) stay on one side of any split. `files` (N,) says where each came from,
    and `ids` (N,) keeps the `fingerprints` of images that were scaled or fitted. `weights` (N,) say how much each
    image counts in the loss. With `soft_labels` (N, classes) the loss takes those, and `labels` are the likeliest.
    """

    images: np.ndarray
    labels: np.ndarray
    groups: np.ndarray | None = None
    files: np.ndarray | None = None
    ids: np.ndarray | None = None
    weights: np.ndarray | None = None
    soft_labels: np.ndarray | None = None

    def __repr__(self) -> str:
        return f"Split({len(self):,} images of {'x'.join(map(str, np.shape(self.images)[1:]))})"

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, index: np.ndarray) -> Split:
        """The images that `index` picks: positions, a mask (N,) or a slice."""
        columns = {field.name: getattr(self, field.name) for field in fields(self)}
        return Split(**{name: np.asarray(column)[index] for name, column in columns.items() if column is not None})

    @property
    def batch(self) -> Batch:
        """All of it, as a loss takes it."""
        labels = self.labels if self.soft_labels is None else np.asarray(self.soft_labels, np.float32)
        return Batch(
            self.images, labels, None if self.weights is None else np.asarray(self.weights, np.float32).ravel()
        )

    def fingerprints(self) -> np.ndarray:
        """A number (N,) for each image, which is equal for copies, and stays the same when the image is fitted."""
        return self._hashes if self.ids is None else self.ids

    @cached_property
    def _hashes(self) -> np.ndarray:
        return fingerprints(self.images)

    def fitted(self, shape: Shape) -> Split:
        """With every image fitted to `shape` (H, W, C)."""
        if self.images.shape[1:] == shape:
            return self
        return replace(self, images=resize_images(self.images, shape), ids=self.fingerprints())


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """Labelled images (N, H, W, C), in splits. `test` and `validation` are None unless the source has such a split.

    `label_source` says where the labels came from, such as "the column 'digit'".
    """

    train: Split
    test: Split | None
    class_names: tuple[str, ...]
    validation: Split | None = None
    name: str = "arrays"
    reading: Reading = Reading()
    label_source: str = "the array of labels"

    def __repr__(self) -> str:
        sizes = ", ".join(f"{len(split):,} {part}" for part, split in self.splits.items())
        return f"Dataset({self.name!r}, {'x'.join(map(str, self.shape))}, {len(self.class_names)} classes, {sizes})"

    @property
    def shape(self) -> Shape:
        """(height, width, channels)"""
        return self.train.images.shape[1:]

    @property
    def splits(self) -> dict[str, Split]:
        """Those that it has, by name."""
        return {part: getattr(self, part) for part in PARTS if getattr(self, part) is not None}

    def fitted(self, shape: Shape) -> Dataset:
        """The same data with every image fitted to `shape`."""
        fitted = {part: split.fitted(shape) for part, split in self.splits.items()}
        return replace(self, **fitted)  # type: ignore[arg-type]

    def check(self) -> None:
        """Refuse what would otherwise train or score wrongly in silence."""
        if repeated := [name for name, count in Counter(self.class_names).items() if count > 1]:
            raise InputError(f"Two classes are called {repeated[0]!r}. Give each a name of its own.")
        for part, split in self.splits.items():
            images, labels = split.images, split.labels
            shaped = getattr(images, "ndim", 0) == 4 and getattr(labels, "ndim", 0) == 1
            if not (shaped and images.dtype == np.uint8 and labels.dtype.kind in "iu"):
                raise InputError(
                    f"The {part} split needs uint8 images (N, H, W, C) and integer labels (N,). "
                    "load_data((images, labels)) converts other arrays, soft labels too."
                )
            if not len(images) or len(images) != len(labels):
                raise InputError(f"The {part} split has {len(images):,} images and {len(labels):,} labels.")
            if split.groups is not None and np.shape(split.groups) != labels.shape:
                raise InputError(
                    f"The {part} split has {len(labels):,} labels, but its groups have shape {np.shape(split.groups)}."
                )
            if len(outside := np.flatnonzero((labels < 0) | (labels >= len(self.class_names)))):
                raise InputError(
                    f"Image {outside[0]} of the {part} split has label {labels[outside[0]]}, "
                    f"outside the classes 0 to {len(self.class_names) - 1}."
                )
            if split.weights is not None and not as_weights(split.weights, len(labels), f"the {part} split").any():
                raise InputError(f"All weights of the {part} split are 0.")
            if split.soft_labels is not None:
                if np.shape(split.soft_labels) != (shape := (len(labels), len(self.class_names))):
                    raise InputError(
                        f"The {part} split needs soft labels of shape {shape}, not {np.shape(split.soft_labels)}."
                    )
                as_soft_labels(np.asarray(split.soft_labels), f"The {part} split")


def _spelling(name: str) -> str:
    return name.lstrip("0") if name.isdecimal() else name.casefold() if len(name) > 1 else name


def positions_in(names: Sequence[str], labels: np.ndarray, source: str, owner: str) -> np.ndarray:
    """Match labels to classes by name, never by position. "07" is "7" and "Five" is "five", unless both occur."""
    values = np.unique(labels)
    index = {name: position for position, name in enumerate(names)}
    for value in set(map(str, values)) - index.keys():
        if len(equal := [name for name in names if _spelling(name) == _spelling(value)]) == 1:
            index[value] = index[equal[0]]
    if unknown := [str(value) for value in values if str(value) not in index]:
        known = ", ".join(map(repr, names[:12])) + (", ..." if len(names) > 12 else "")
        raise InputError(f"{source} has the class {unknown[0]!r}, which the {owner} lacks. Its classes are {known}.")
    return np.array([index[str(value)] for value in values], np.int32)[values.searchsorted(labels)]
