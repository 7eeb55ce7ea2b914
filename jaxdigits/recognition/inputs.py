"""The one way from pictures and arrays to a classifier's input."""

import numpy as np
from numpy.typing import ArrayLike

from jaxdigits.data.fitting import fit_image, fit_images
from jaxdigits.data.mnist_form import SHAPE
from jaxdigits.data.pictures import Picture, read_fitted, read_picture
from jaxdigits.data.pixels import as_images, as_uint8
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
    shape, array = classifier.model.input_shape, np.asarray(array)
    images = as_images(array[None] if _is_one_image(array.shape, shape) else array, "the array")
    if classifier.preprocessing == "ink" and not (images.shape[1:] == SHAPE and _on_black(images)):
        images = np.stack([_ink(image) for image in as_uint8(images)])
    return images if images.shape[1:] == shape else fit_images(as_uint8(images), shape)


def _ink(pixels: np.ndarray) -> np.ndarray:
    from jaxdigits.recognition.ink import as_mnist  # SciPy is slow to import, and only pictures of writing need it

    return as_mnist(pixels)


def _on_black(images: np.ndarray) -> bool:
    corners = images[:, :: SHAPE[0] - 1, :: SHAPE[1] - 1]
    return bool(np.median(corners, axis=(1, 2, 3)).max() < 0.25 * images.max(initial=1))


def _is_one_image(shape: tuple[int, ...], model_shape: tuple[int, ...]) -> bool:
    if len(shape) == 2:
        return shape[1] != model_shape[0] * model_shape[1]  # otherwise flat rows
    return len(shape) == 1 or (len(shape) == 3 and shape[2] in (1, 3, model_shape[2]) and shape[1:] != model_shape[:2])
