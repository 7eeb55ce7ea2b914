"""Arrays of pixels as people have them, brought to one layout and one range."""

import math

import numpy as np
from numpy.typing import ArrayLike

from jaxdigits.errors import InputError

CHANNELS = (1, 3)
MOST_FIRST = 4  # channels that are told from a height
OVERSHOOT = 0.1  # what resampling may add to a range
DIMMEST = 16  # fractions that peak between 1 and this fit neither range


def as_images(array: ArrayLike, source: str) -> np.ndarray:
    """(N, H, W, C), as uint8 or as float32 in [0, 1].

    Takes (N, H, W), channels first or last, and flat rows of square grey images. The range is read
    from the largest value: 0 to 1, 0 to 255, or 0 to 65,535 in a 16-bit array.
    """
    images = channels_last(np.asarray(array), source)
    if images.dtype.kind not in "biuf":
        raise InputError(f"The pixels of {source} must be numbers, not {images.dtype}.")
    low, high = float(images.min()), float(images.max())
    if not math.isfinite(low + high):
        first = np.flatnonzero(~np.isfinite(images).all(axis=(1, 2, 3)))[0]
        raise InputError(f"Image {first} of {source} has a NaN or infinite pixel.")
    full = 1 if high <= 1 + OVERSHOOT else 65535 if high > 255 and images.dtype == np.uint16 else 255
    slack = OVERSHOOT if images.dtype.kind == "f" else 0
    if low < -slack or high > full + slack or (1 + OVERSHOOT < high < DIMMEST and (images % 1).any()):
        raise InputError(f"The pixels of {source} run from {low:g} to {high:g}. Scale them to 0-1 or 0-255.")
    if images.dtype.kind != "f" and full == 255:
        return np.ascontiguousarray(images, np.uint8)
    scaled = np.divide(images, full, dtype=np.float32)
    return scaled.clip(0, 1, out=scaled)


def as_array(value: ArrayLike) -> np.ndarray:
    """`np.asarray`, with a message for a list of images that do not stack."""
    try:
        return np.asarray(value)
    except ValueError:
        raise InputError("The images differ in size. Resize them, or pass them as pictures.") from None


def as_uint8(images: np.ndarray) -> np.ndarray:
    """The result of `as_images` in 256 levels."""
    if images.dtype == np.uint8:
        return images
    levels = images * 255
    return levels.round(out=levels).astype(np.uint8, order="C")


def channels_last(array: np.ndarray, source: str) -> np.ndarray:
    """A view (N, H, W, C) of any layout that `as_images` takes."""
    if not array.size:
        raise InputError(f"{source} holds no images.")
    if array.ndim == 2 and (side := math.isqrt(array.shape[1])) > 1 and side**2 == array.shape[1]:
        return array.reshape(-1, side, side, 1)
    if array.ndim == 3:
        return array[..., None]
    if array.ndim == 4:
        _, front, middle, back = array.shape
        first = (front in CHANNELS and back not in CHANNELS) or front <= MOST_FIRST < min(middle, back)
        return array.transpose(0, 2, 3, 1) if first else array
    raise InputError(
        f"The images of {source} have shape {array.shape}. Give (N, height, width, channels), (N, height, width), "
        "or one row for each square grey image."
    )
