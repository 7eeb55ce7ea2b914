"""Batches from another library's loader, such as Grain's, TFDS's or PyTorch's."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from jaxdigits.data.copies import distinct
from jaxdigits.data.dataset import Split
from jaxdigits.data.fitting import Shape
from jaxdigits.data.labels import as_labels
from jaxdigits.data.pixels import as_array, channels_last
from jaxdigits.data.scale import Scale, choose_scale, extent, to_levels
from jaxdigits.errors import InputError, SettingError


def epoch_length(loader: Iterable[Any], given: int | None) -> int:
    """The batches in an epoch: as `given`, or the loader's length."""
    with suppress(TypeError):  # PyTorch's and TensorFlow's loaders have __len__ even where the length is unknown
        given = len(loader) if given is None else given  # type: ignore[arg-type]
    return check_epoch_length(given)


def check_epoch_length(steps: object) -> int:
    if not isinstance(steps, int | np.integer) or steps < 1:
        raise SettingError("The schedule needs the number of batches in an epoch. Pass steps_per_epoch, above 0.")
    return int(steps)


def is_pair(data: object) -> bool:
    """Whether it is (images, labels), as opposed to two batches."""
    return isinstance(data, tuple) and len(data) == 2 and hasattr(data[0], "shape")


class Batches:
    """Checks batches, and fits them to a model's `shape` and `classes`. The first decides the `scale` of all."""

    def __init__(self, shape: Shape, classes: int) -> None:
        self.shape, self.classes = shape, classes
        self.scale: Scale | None = None
        self.fingerprints: list[np.ndarray] = []  # of the training images so far

    def endlessly(self, loader: Iterable[Any]) -> Iterator[Split]:
        """The loader's batches, again and again until it gives none."""
        number, largest, before = 0, 0, -1
        while number > before:
            before, self.fingerprints = number, [distinct(self.fingerprints)]  # later epochs mostly repeat the first
            for item in loader:
                batch = self._convert(item, f"batch {number}")
                if len(batch) > (largest := largest or len(batch)):
                    raise InputError(
                        f"Batch {number} has {len(batch)} images. None may exceed the first, of {largest}."
                    )
                self.fingerprints.append(batch.fingerprints())
                yield batch
                number += 1

    def gathered(self, loader: Iterable[Any]) -> Split:
        """One pass over validation batches, or over one pair of arrays."""
        loader = [loader] if is_pair(loader) else loader
        if not (batches := [self._convert(item, f"validation batch {n}") for n, item in enumerate(loader)]):
            raise InputError("The validation iterable gave no batches.")
        return Split(*(np.concatenate([getattr(each, name) for each in batches]) for name in ("images", "labels")))

    def _convert(self, item: Any, source: str) -> Split:
        """From a pair (images, labels), or a mapping with "image" and "label"."""
        if isinstance(item, Mapping):
            item = [item[key] for key in ("image", "images", "label", "labels") if key in item]
        if not isinstance(item, tuple | list) or len(item) != 2:
            raise InputError(f'Expected {source} to be a pair (images, labels), or a dict with "image" and "label".')
        images, labels = channels_last(as_array(item[0]), source), as_labels(as_array(item[1]), source)
        if labels.dtype.kind != "i" or len(labels) != len(images) or labels.max() >= self.classes:
            raise InputError(
                f"Each of the {len(images)} images of {source} needs a label from 0 to {self.classes - 1}."
            )
        self.scale = self.scale or choose_scale(extent(images, source))
        batch = Split(to_levels(images, self.scale, source), labels)
        return batch.take(np.arange(len(labels))).fitted(self.shape)  # a copy, since a loader may reuse its buffers
