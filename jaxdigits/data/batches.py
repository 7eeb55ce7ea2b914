"""Batches from another library's loader, such as Grain's, TFDS's or PyTorch's."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from jaxdigits.data.dataset import Split
from jaxdigits.data.fitting import Shape, fit_images
from jaxdigits.data.found import as_labels
from jaxdigits.data.pixels import as_array, as_images, as_uint8, channels_last
from jaxdigits.errors import InputError


def endlessly(loader: Iterable[Any], shape: Shape, classes: int) -> Iterator[Split]:
    """The loader's batches, checked and fitted to `shape`, again and again until it gives none."""
    number, largest, before = 0, 0, -1
    while number > before:
        before = number
        for item in loader:
            batch = as_batch(item, shape, classes, f"batch {number}")
            if len(batch) > (largest := largest or len(batch)):
                raise InputError(f"Batch {number} has {len(batch)} images. None may exceed the first, of {largest}.")
            yield batch
            number += 1


def gathered(loader: Iterable[Any], shape: Shape, classes: int) -> Split:
    """One pass over validation batches."""
    if not (batches := [as_batch(item, shape, classes, f"validation batch {n}") for n, item in enumerate(loader)]):
        raise InputError("The validation iterable gave no batches.")
    return Split(np.concatenate([each.images for each in batches]), np.concatenate([each.labels for each in batches]))


def as_batch(item: Any, shape: Shape, classes: int, source: str) -> Split:
    """From a pair (images, labels), or a mapping with "image" and "label"."""
    if isinstance(item, Mapping):
        item = [item[key] for key in ("image", "images", "label", "labels") if key in item]
    if not isinstance(item, tuple | list) or len(item) != 2:
        raise InputError(f'Expected {source} to be a pair (images, labels), or a dict with "image" and "label".')
    images, labels = as_array(item[0]), as_labels(as_array(item[1]), source)
    images = channels_last(images, source) if images.dtype == np.uint8 else as_uint8(as_images(images, source))
    if labels.dtype.kind != "i" or len(labels) != len(images) or labels.max() >= classes:
        raise InputError(f"Each of the {len(images)} images of {source} needs a label from 0 to {classes - 1}.")
    return Split(fit_images(images, shape), labels).take(np.arange(len(labels)))  # a loader may reuse its buffers
