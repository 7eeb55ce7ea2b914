"""What a reader is asked for, what it finds, and the limit on its size."""

import logging
import math
from collections.abc import Callable, Sequence
from copy import replace
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from jaxdigits.errors import InputError

MAX_DATA = 8 * 2**30  # in memory; a memory map may be of any size
MIN_MAP = 2**28
DEFLATE_RATIO = 1032  # the most that gzip can compress
type OnProgress = Callable[[str, int, int], None]  # what is being read, how much of it is done, how much there is
type Place = Callable[[int | np.integer], str]  # names a row in a message, such as "Line 5 of a.csv"

log = logging.getLogger("jaxdigits")


class Request(NamedTuple):
    """The user's `labels` and `groups`: each a column, an array's name or a pattern. Inference is not `labelled`."""

    labels: str | None = None
    groups: str | None = None
    labelled: bool = True


@dataclass(frozen=True)
class RawData:
    """A source's images as it stores them. Readers decide nothing about their size, scale or orientation.

    `images` is an array of pixels, or of objects (N,) that are pictures still to be decoded. `labels` are names, or
    numbers that index any `class_names`. `origin` says where they came from, or else why there are none.
    `parts` (N,) names each image's split, if the source says it row by row. `weights` (N,) are for the loss.
    """

    images: np.ndarray
    labels: np.ndarray | None = None
    origin: str = "the array of labels"
    groups: np.ndarray | None = None
    parts: np.ndarray | None = None
    class_names: tuple[str, ...] | None = None
    weights: np.ndarray | None = None

    @property
    def are_pictures(self) -> bool:
        return self.images.dtype == object and self.images.ndim == 1

    def divided(self, default: str) -> dict[str, RawData]:
        """By split. One whose labels are all empty, as a competition's test images' are, has none."""
        if self.parts is None:
            return {default: self}
        pieces = {}
        for part in dict.fromkeys(self.parts.tolist()):
            rows = self.parts == part
            labels, groups = (None if column is None else column[rows] for column in (self.labels, self.groups))
            pieces[part] = replace(self, images=self.images[rows], labels=labels, groups=groups, parts=None)
            if labels is not None and labels.dtype.kind == "U" and not labels.any():
                pieces[part] = replace(pieces[part], labels=None, origin="")
        return pieces


def joined(pieces: Sequence[RawData], source: object) -> RawData:
    """The shards of one split, as one."""
    if len(pieces) == 1:
        return pieces[0]
    columns = {name: [getattr(each, name) for each in pieces] for name in ("images", "labels", "groups", "weights")}
    partial = any(len({array is None for array in column}) > 1 for column in columns.values())
    if partial or len({(each.images.shape[1:], each.class_names) for each in pieces}) > 1:
        raise InputError(f"The files of one split of {source} differ in their images' size, columns or classes.")
    check_size([sum(each.images.nbytes for each in pieces)], 1, source)
    whole: dict[str, Any] = {name: np.concatenate(each) for name, each in columns.items() if each[0] is not None}
    return replace(pieces[0], **whole)


def as_objects(pictures: Sequence[object]) -> np.ndarray:
    """Pictures as the `images` of a `RawData`."""
    return np.fromiter(pictures, object, len(pictures))


def check_size(shape: Sequence[int], itemsize: int, source: object) -> None:
    """Refuse an array that is too large for memory, before it is allocated."""
    if math.prod(map(int, shape)) * itemsize > MAX_DATA:
        raise InputError(
            f"{source} is over the limit of {MAX_DATA // 2**30} GiB in memory. "
            "Save the images as a uint8 .npy file, which may be of any size."
        )
