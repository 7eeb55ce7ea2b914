"""The one way from pictures and arrays to a classifier's input."""

from collections.abc import Iterable, Iterator
from copy import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from jaxdigits.data.dataset import Dataset, Split
from jaxdigits.data.fitting import MAX_KEPT_SIDE, Shape, resize_image, resize_images
from jaxdigits.data.mnist_form import SHAPE, in_mnist_form
from jaxdigits.data.pictures import DETAIL, PICTURES, Picture, read_picture
from jaxdigits.data.pixels import as_array, channels_last
from jaxdigits.data.scale import BYTES, OVERSHOOT, Scale, extent, to_levels
from jaxdigits.errors import InputError
from jaxdigits.inference.ensemble import Predictor, members_of

INK_DETAIL = 700  # the shortest side at which a large JPEG is decoded
INK_WHITES = np.array([1, 16, 255, 1023, 4095, 65535])

type Images = ArrayLike | Picture | Iterable[Picture]


def from_images(classifier: Predictor, images: Images) -> np.ndarray:
    """uint8 (N, H, W, C) in the model's input shape, from a picture, several of them, or an array."""
    members_of(classifier)
    items: Any = [images] if isinstance(images, PICTURES) else images
    if isinstance(items, Iterator) or (isinstance(items, np.ndarray) and items.ndim == 1 and items.dtype.kind in "OU"):
        items = list(items)  # such as Path.glob's, or a split's files
    if isinstance(items, list | tuple) and items and isinstance(items[0], PICTURES):
        return np.stack([from_picture(classifier, picture) for picture in items])
    return from_array(classifier, items)


def from_picture(classifier: Predictor, picture: Picture) -> np.ndarray:
    """uint8 (H, W, C) in the model's input shape."""
    shape, scale = classifier.input_shape, classifier.reading.scale
    if classifier.preprocessing == "ink":
        return resize_image(_ink(read_ink(picture, scale)), shape)
    pixels = read_picture(picture, DETAIL * max(shape))
    scale = scale or (BYTES if pixels.dtype == np.uint8 else None)
    return resize_image(to_levels(pixels[None], scale, _name(picture))[0], shape)


def from_array(classifier: Predictor, array: ArrayLike, source: str = "the array") -> np.ndarray:
    """uint8 (N, H, W, C) in the model's input shape, from one image or many."""
    shape, reading = classifier.input_shape, classifier.reading
    rows = _as_batch(as_array(array), shape, reading.row_length)
    images = channels_last(rows, source, reading.planar)
    images = images.swapaxes(1, 2) if reading.transposed and rows.ndim == 2 else images  # as the source's rows were
    levels = _ink_levels if classifier.preprocessing == "ink" else to_levels
    return from_levels(classifier, levels(images, reading.scale, source))


def from_levels(classifier: Predictor, images: np.ndarray) -> np.ndarray:
    """The same from uint8 (N, H, W, C) that are on the model's scale already."""
    shape = classifier.input_shape
    if images.shape[3] == 4 != shape[2]:  # RGBA
        images = np.stack([read_picture(Image.fromarray(image), 0) for image in images])
    return resize_images(_all_ink(images) if classifier.preprocessing == "ink" else images, shape)


def read_ink(picture: Picture, scale: Scale | None) -> np.ndarray:
    """uint8 (H, W, C): a picture of writing, in the detail that the ink path needs."""
    return _ink_levels(read_picture(picture, INK_DETAIL)[None], scale, _name(picture))[0]


def through_ink(data: Dataset) -> Dataset:
    """The data as a model that takes the ink path trains on it. Pictures are read again, at full detail.

    The test split stays as it is, for `evaluate` to prepare.
    """

    def redrawn(split: Split) -> Split:
        if split.files is None:
            images = _all_ink(split.images)
        else:
            images = (
                split.images.copy() if split.images.shape[1:] == SHAPE else np.zeros((len(split), *SHAPE), np.uint8)
            )
            for index in np.flatnonzero(~in_mnist_form(images)):
                images[index] = _ink(read_ink(split.files[index], data.reading.scale))
        return split if images is split.images else replace(split, images=images, ids=split.fingerprints())

    return replace(data, train=redrawn(data.train), validation=data.validation and redrawn(data.validation))


def _ink_levels(images: np.ndarray, scale: Scale | None, source: str) -> np.ndarray:
    """`to_levels` for writing. Its contrast means nothing, so each image is taken at the bit depth that it shows."""
    usual = scale is None or (scale.low == 0 and scale.high in INK_WHITES)
    if images.dtype == np.uint8 and max(images.shape[1:3]) > MAX_KEPT_SIDE:  # a dark photo has only noise to show
        return to_levels(images, scale or BYTES, source)
    if not usual or (found := extent(images, source)).low < -OVERSHOOT * found.high:
        return to_levels(images, scale, source)
    peaks = images.reshape(len(images), -1).max(axis=1)
    whites = INK_WHITES.take((INK_WHITES * (1 + OVERSHOOT / 2)).searchsorted(peaks), mode="clip")
    if (whites == whites[0]).all():
        return Scale(0, int(whites[0])).levels(images)
    levels = np.empty(images.shape, np.uint8)
    for white in np.unique(whites):
        levels[whites == white] = Scale(0, int(white)).levels(images[whites == white])
    return levels


def _all_ink(images: np.ndarray) -> np.ndarray:
    """`_ink` for each of (N, H, W, C)."""
    if images.shape[1:] != SHAPE:
        return np.stack([_ink(image) for image in images])
    if len(others := np.flatnonzero(~in_mnist_form(images))):
        images = images.copy()
        images[others] = [_ink(image) for image in images[others]]
    return images


def _ink(pixels: np.ndarray) -> np.ndarray:
    from jaxdigits.recognition.ink import as_mnist  # SciPy is slow to import, and only pictures of writing need it

    if pixels.shape[2] not in (1, 3, 4):
        raise InputError(f"The ink path takes grey and colour images, not the shape {pixels.shape}.")
    return as_mnist(pixels)


def _name(picture: Picture) -> str:
    return "the image" if isinstance(picture, Image.Image) else str(picture)


def _as_batch(array: np.ndarray, shape: Shape, row_length: int | None) -> np.ndarray:
    """Give one image a batch axis. Rows are flat images if they are as long as the model's, its data's or MNIST's."""
    height, width, channels = shape
    if array.ndim == 2:
        return (
            array
            if array.shape[1] in (height * width, height * width * channels, row_length, 784, 3072)
            else array[None]
        )
    if array.ndim == 3 and array.shape[1:] == (height, width):
        return array[None] if len(array) == channels == 3 else array
    return array[None] if array.ndim == 1 or (array.ndim == 3 and array.shape[2] in (1, 3, 4, channels)) else array
