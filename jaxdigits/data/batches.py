"""Batches from another library's loader, such as Grain's, TFDS's or PyTorch's."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from jaxdigits.data.copies import distinct, fingerprints
from jaxdigits.data.dataset import Batch, Split
from jaxdigits.data.fitting import Shape, resize_images
from jaxdigits.data.labels import are_soft, as_labels
from jaxdigits.data.names import words
from jaxdigits.data.pixels import as_array, channels_last
from jaxdigits.data.raw import log
from jaxdigits.data.scale import Scale, choose_scale, extent, to_levels
from jaxdigits.data.weights import WEIGHTS, as_soft_labels, as_weights
from jaxdigits.errors import InputError, SettingError

ENTRIES = (("image", "images"), ("label", "labels"), WEIGHTS)  # the keys of a batch that is a dict
IDENTIFIERS = {"id", "ids", "idx", "index", "name", "filename", "file", "path"}  # they say nothing to a loss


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
    """Whether it is (images, labels) with any weights, as opposed to a few batches."""
    return isinstance(data, tuple) and len(data) in (2, 3) and hasattr(data[0], "shape")


def concatenated(batches: Sequence[Batch]) -> Batch:
    """Batches of one form, as one."""
    return Batch(*(None if each[0] is None else np.concatenate(each) for each in zip(*batches, strict=True)))


class Batches:
    """Checks batches, and fits them to a model's `shape` and `classes`. The first decides the `scale` of all."""

    def __init__(self, shape: Shape, classes: int) -> None:
        self.shape, self.classes = shape, classes
        self.scale: Scale | None = None
        self.forms: dict[str, str] = {}  # of the first batch for training, and for validation
        self.fingerprints: list[np.ndarray] = []  # of the training images so far

    def endlessly(self, loader: Iterable[Any]) -> Iterator[Batch]:
        """The loader's batches, again and again until it gives none."""
        number, largest, before = 0, 0, -1
        while number > before:
            before, self.fingerprints = number, [distinct(self.fingerprints)]  # later epochs mostly repeat the first
            for item in loader:
                batch, ids = self._convert(item, "batch", number)
                if len(ids) > (largest := largest or len(ids)):
                    raise InputError(f"Batch {number} has {len(ids)} images. None may exceed the first, of {largest}.")
                self.fingerprints.append(ids)
                yield batch
                number += 1

    def gathered(self, loader: Iterable[Any]) -> Split:
        """One pass over validation batches, or over one pair of arrays."""
        loader = [loader] if is_pair(loader) else loader
        if not (batches := [self._convert(item, "validation batch", n)[0] for n, item in enumerate(loader)]):
            raise InputError("The validation iterable gave no batches.")
        images, labels, weights = concatenated(batches)
        if labels.ndim == 1:
            return Split(images, labels, weights=weights)
        return Split(images, labels.argmax(axis=1), weights=weights, soft_labels=labels)

    def _convert(self, item: Any, kind: str, number: int) -> tuple[Batch, np.ndarray]:
        """A copy in the model's form, since a loader may reuse its buffers, and its images' fingerprints."""
        images, labels, weights = _unpack(item, source := f"{kind} {number}", first=not self.forms)
        images, labels = channels_last(as_array(images), source), as_array(labels)
        soft = labels.ndim == 2 and labels.shape[1] == self.classes > 1
        if not soft and are_soft(labels):
            raise InputError(
                f"The labels of {source} have {labels.shape[1]} columns, for {self.classes} classes. Pass class_names."
            )
        labels = as_soft_labels(labels, source).copy() if soft else as_labels(labels, source)
        if len(labels) != len(images) or not (soft or (labels.dtype.kind == "i" and labels.max() < self.classes)):
            raise InputError(
                f"Each of the {len(images)} images of {source} needs a label from 0 to {self.classes - 1}."
            )
        form = f"{'soft' if soft else 'whole'} labels and {'no ' * (weights is None)}weights"
        if form != self.forms.setdefault(kind, form):
            raise InputError(f"The first {kind} has {self.forms[kind]}, but {source} has {form}.")
        weights = None if weights is None else as_weights(weights, len(images), source).copy()
        self.scale = self.scale or choose_scale(extent(images, source))
        levels = np.array(to_levels(images, self.scale, source), order="C")
        return Batch(resize_images(levels, self.shape), labels, weights), fingerprints(levels)


def _unpack(item: Any, source: str, first: bool) -> Batch:
    """From a tuple or a dict. Whatever else it holds is refused, unless it only identifies the images."""
    if isinstance(item, Mapping):
        keys = [next((key for key in names if key in item), None) for names in ENTRIES]
        for key in (key for key in item if key not in keys and all(keys[:2])):
            if not IDENTIFIERS.intersection(words(str(key))[-1:]):
                raise InputError(
                    f'Training cannot use the entry {key!r} of {source}. It takes "image", "label" and "weight". '
                    "Rename the entry, or remove it."
                )
            if first:
                log.info("The batches' entry %r only identifies images, so it is left out.", key)
        if all(keys[:2]):
            return Batch(*(item[key] if key else None for key in keys))
    elif isinstance(item, tuple | list) and len(item) in (2, 3):
        if (batch := Batch(*item)).weights is not None and np.asarray(batch.weights).dtype.kind not in "bf":
            raise InputError(f"The third entry of {source} must be weights, as floats. Remove any indices or names.")
        return batch
    raise InputError(
        f'Expected {source} to be a pair (images, labels), or a dict with "image" and "label". Either may have weights.'
    )
