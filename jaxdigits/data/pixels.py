"""Arrays of pixels as people have them, brought to one layout: (N, H, W, C)."""

import math

import numpy as np
from numpy.typing import ArrayLike

from jaxdigits.errors import InputError

CHANNELS = (1, 3)
MAX_FIRST = 4  # channels that are told from a height
SAMPLE = 256


def as_array(value: ArrayLike) -> np.ndarray:
    """`np.asarray`, with a message for a list of images that do not stack."""
    try:
        return np.asarray(value)
    except ValueError:
        raise InputError("The images differ in size. Resize them, or pass them as pictures.") from None


def square_shape(length: int) -> tuple[int, int, int] | None:
    """The square image, grey or RGB, that has `length` values, if there is one."""
    shapes = ((side := math.isqrt(length // channels), side, channels) for channels in CHANNELS)
    return next((shape for shape in shapes if shape[0] > 1 and math.prod(shape) == length), None)


def channels_last(array: np.ndarray, source: str, planar: bool | None = None) -> np.ndarray:
    """A view (N, H, W, C) of (N, H, W), of channels first or last, or of flat rows of square images.

    `planar` is as `is_planar` gives it, for flat rows that do not show it themselves.
    """
    if not array.size:
        raise InputError(f"{source} holds no images.")
    if array.ndim == 2 and (shape := square_shape(array.shape[1])):
        planar = planar if (shown := is_planar(array)) is None else shown
        if shape[2] > 1 and planar is None:
            raise InputError(
                f"The rows of {source} could run RGBRGB... or RR...GG...BB. Save them as (N, height, width, 3), "
                "or in a table under headings such as r0, g0, b0."
            )
        return _unflatten(array, shape, bool(planar))
    if array.ndim == 3:
        return array[..., None]
    if array.ndim == 4:
        _, front, middle, back = array.shape
        first = (front in CHANNELS and back not in CHANNELS) or front <= MAX_FIRST < min(middle, back)
        return array.transpose(0, 2, 3, 1) if first else array
    raise InputError(
        f"The images of {source} have shape {array.shape}. Give (N, height, width, channels), (N, height, width), "
        "or one row for each square image."
    )


def is_planar(rows: np.ndarray) -> bool | None:
    """Whether flat RGB rows hold one channel after another: the right order gives the smoother images.

    None if both are as smooth, and for any other array.
    """
    shape = square_shape(rows.shape[1]) if rows.ndim == 2 and rows.size and rows.dtype.kind in "biuf" else None
    if not shape or shape[2] == 1:
        return None
    sample = rows[:: -(-len(rows) // SAMPLE)].astype(np.float64)
    interleaved, planar = (
        sum(np.abs(np.diff(_unflatten(sample, shape, order), axis=axis)).mean() for axis in (1, 2))
        for order in (False, True)
    )
    if not interleaved + planar:  # blank images, which are the same either way
        return False
    return None if math.isclose(interleaved, planar, rel_tol=0.03) else bool(planar < interleaved)


def is_grey(images: np.ndarray) -> bool:
    """Whether the channels of (N, H, W, C) are all equal. One row of one image usually shows that they are not."""
    return all((part[..., 1:] == part[..., :1]).all() for part in (images[0, images.shape[1] // 2], images))


def _unflatten(rows: np.ndarray, shape: tuple[int, int, int], planar: bool) -> np.ndarray:
    return rows.reshape(-1, *shape[::-1]).transpose(0, 2, 3, 1) if planar else rows.reshape(-1, *shape)
