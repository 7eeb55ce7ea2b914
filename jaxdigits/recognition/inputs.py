"""The one way from pictures and arrays to a classifier's input."""

from copy import replace

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from jaxdigits.data.dataset import Dataset, Split
from jaxdigits.data.fitting import Shape, fit_image, fit_images
from jaxdigits.data.mnist_form import SHAPE, looks_like_mnist
from jaxdigits.data.pictures import Picture, read_fitted, read_picture
from jaxdigits.data.pixels import as_array, as_images, as_uint8
from jaxdigits.errors import InputError
from jaxdigits.storage.classifier import Classifier

INK_DETAIL = 700  # the shortest side at which a large JPEG is decoded


def from_picture(classifier: Classifier, picture: Picture) -> np.ndarray:
    """uint8 (H, W, C) in the model's input shape."""
    shape = classifier.model.input_shape
    if classifier.preprocessing == "fit":
        return read_fitted(picture, shape)
    return fit_image(_ink(read_picture(picture, INK_DETAIL)), shape)


def from_array(classifier: Classifier, array: ArrayLike) -> np.ndarray:
    """(N, H, W, C) from one image or many. Arrays that are model inputs already keep their values."""
    shape, array = classifier.model.input_shape, as_array(array)
    images = as_images(_as_batch(array, shape), "the array")
    if images.shape[3] == 4 != shape[2]:  # RGBA
        return np.stack([from_picture(classifier, Image.fromarray(image)) for image in as_uint8(images)])
    if classifier.preprocessing == "ink" and not (images.shape[1:] == SHAPE and _on_black(images)):
        images = np.stack([_ink(image) for image in as_uint8(images)])
    return images if images.shape[1:] == shape else fit_images(as_uint8(images), shape)


def through_ink(data: Dataset) -> Dataset:
    """The data as a model that takes the ink path trains on it. Pictures are read again, at full detail.

    The test split stays as it is, for `evaluate` to prepare.
    """

    def redrawn(split: Split) -> Split:
        drawn = _on_black if split.files is None else looks_like_mnist
        if split.images.shape[1:] == SHAPE and drawn(split.images):
            return split
        pictures = split.images if split.files is None else (read_picture(file, INK_DETAIL) for file in split.files)
        return replace(split, images=np.stack([_ink(pixels) for pixels in pictures]), ids=split.fingerprints())

    return replace(data, train=redrawn(data.train), validation=data.validation and redrawn(data.validation))


def _ink(pixels: np.ndarray) -> np.ndarray:
    from jaxdigits.recognition.ink import as_mnist  # SciPy is slow to import, and only pictures of writing need it

    if pixels.shape[2] not in (1, 3, 4):
        raise InputError(f"The ink path takes grey and colour images, not the shape {pixels.shape}.")
    return as_mnist(pixels)


def _on_black(images: np.ndarray) -> bool:
    corners = images[:, :: SHAPE[0] - 1, :: SHAPE[1] - 1]
    return bool(np.median(corners, axis=(1, 2, 3)).max() < 0.25 * images.max(initial=1))


def _as_batch(array: np.ndarray, shape: Shape) -> np.ndarray:
    """Give one image a batch axis. Rows are flat images if they have the length of the model's input, or of MNIST's."""
    height, width, channels = shape
    if array.ndim == 2:
        return array if array.shape[1] in (height * width, height * width * channels, 784, 3072) else array[None]
    if array.ndim == 3 and array.shape[1:] == (height, width):
        return array[None] if len(array) == channels == 3 else array
    return array[None] if array.ndim == 1 or (array.ndim == 3 and array.shape[2] in (1, 3, 4, channels)) else array
