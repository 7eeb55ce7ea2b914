"""The ink path: a picture of writing, redrawn in MNIST's form."""

import numpy as np
from PIL import Image
from scipy import ndimage

from jaxdigits.data.mnist_form import BOX, CENTRE, SHAPE, in_mnist_form
from jaxdigits.recognition.marks import Marks, find_marks, one_digit
from jaxdigits.recognition.paper import ink_map

OVERSAMPLE = 3
THINNEST, FATTEST = 0.11, 0.2  # stroke widths, as shares of the digit's length; MNIST's median is 0.12
SHORTEST = 5  # pixels; anything less is a speck


def as_mnist(pixels: np.ndarray) -> np.ndarray:
    """uint8 (28, 28, 1) from uint8 (H, W, C). A picture with no writing gives all zeros."""
    if in_mnist_form(pixels[None])[0]:
        return pixels
    marks = writing(pixels)
    return redraw(marks.cut_out(one_digit(marks))) if marks else np.zeros(SHAPE, np.uint8)


def writing(pixels: np.ndarray) -> Marks | None:
    """The marks in uint8 (H, W, C), or None if there are only specks, dots and dashes."""
    if not (ink := ink_map(pixels)).any():
        return None
    marks = find_marks(ink)
    heights, widths = (marks.boxes[:, 2:] - marks.boxes[:, :2]).T
    dash = (widths > np.where(marks.at_edge().any(axis=1), 6, 15) * heights) & (heights < len(ink) / 8)
    solid = marks.masses > 0.65 * heights * widths * ink.max() ** 2
    dot = solid & (heights < 1.5 * widths) & (heights < len(ink) / 16)
    shortest = max(SHORTEST, max(ink.shape) / 100)
    for index in np.flatnonzero(~dash & ~dot & (heights >= shortest)):
        if heights[index] >= 3 * shortest:
            return marks
        rows = marks.cut_out(np.array([index])).max(axis=1)  # grain can lengthen a speck, but only faintly
        if np.sum(rows > 0.3 * ink.max()) >= max(shortest, 0.7 * len(rows)):
            return marks
    return None


def redraw(digit: np.ndarray) -> np.ndarray:
    """uint8 (28, 28, 1) from ink cut to its box: the same aspect, an ordinary stroke width, centred by mass."""
    large = _full_strength(_resize(_full_strength(digit), OVERSAMPLE * BOX))
    padded = np.pad(large, OVERSAMPLE * 2)
    outline = np.hypot(np.diff(padded, axis=0)[:, 1:], np.diff(padded, axis=1)[1:]).sum()
    width = 2 * large.sum() / outline
    if (extra := round(0.9 * (THINNEST * OVERSAMPLE * BOX - width))) > 0:
        large = _trim(ndimage.maximum_filter(padded, extra + 1))
    elif (excess := round(0.8 * (width - FATTEST * OVERSAMPLE * BOX))) > 0 and min(large.shape) > 1.5 * width:
        large = _trim(ndimage.minimum_filter(padded, min(excess, OVERSAMPLE * 2) + 1))
    small = _resize(large, BOX)
    corner = [
        min(max(round(CENTRE - profile @ np.arange(len(profile)) / profile.sum()), 0), SHAPE[0] - len(profile))
        for profile in (small.sum(axis=1), small.sum(axis=0))
    ]
    image = np.zeros(SHAPE, np.uint8)
    image[corner[0] : corner[0] + small.shape[0], corner[1] : corner[1] + small.shape[1], 0] = small * (
        255 / small.max()
    )
    return image


def _full_strength(ink: np.ndarray) -> np.ndarray:
    """Scale so that the core of a typical stroke is 1."""
    values = np.sort(ink[ink > 0.15 * ink.max()])
    return np.minimum(ink / values[len(values) * 3 // 4], 1)


def _resize(ink: np.ndarray, length: int) -> np.ndarray:
    height, width = (max(1, round(side * length / max(ink.shape))) for side in ink.shape)
    shrinking = max(ink.shape) > length
    method = Image.Resampling.BOX if shrinking else Image.Resampling.BILINEAR
    return np.asarray(Image.fromarray(ink.astype(np.float32, copy=False)).resize((width, height), method))


def _trim(ink: np.ndarray) -> np.ndarray:
    rows, columns = (np.flatnonzero(ink.max(axis=axis) >= 0.1 * ink.max()) for axis in (1, 0))
    return ink[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
