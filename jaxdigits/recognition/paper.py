"""Take the paper away: from a picture to a map of its ink, whatever the colours and the light."""

import math

import numpy as np
from scipy import ndimage

from jaxdigits.data.fitting import as_picture
from jaxdigits.recognition.rules import without_rules

WORKING_PIXELS = 400_000  # a larger picture is reduced to between this and four times this
WORKING_SIDE = 4000  # likewise for the length of a strip, up to twice this
FAINTEST_INK = 0.05
NOISE_MARGIN = 4
ROUGHEST_PAPER = 0.15  # more than this is crowded writing, taken for grain
SMALL = 200  # pixels; up to this, a picture is taken to be cropped close to its writing
FLAT = 4  # grey levels


def ink_map(pixels: np.ndarray) -> np.ndarray:
    """float32 (h, w): how much darker or lighter than its paper each pixel is, and 0 where there is no ink."""
    grey = _grey(pixels)
    border = np.sort(np.concatenate([grey[0], grey[-1], grey[:, 0], grey[:, -1]]))
    paper = _flat_paper(grey, border)
    if paper is None:
        ink = _on_uneven_paper(grey if _ink_is_dark(grey) else 255 - grey)
        typical, spread = _noise(ink)
    else:
        contrast = (paper - grey.astype(np.float32)) / 255
        ink = contrast if contrast.max() >= -contrast.min() else -contrast
        typical, spread = 0.0, 0.0
    ink -= typical
    floor = min(max(NOISE_MARGIN * spread, FAINTEST_INK / 2), ROUGHEST_PAPER)
    ink = without_rules(ink, floor)
    if (peak := ink.max()) < max(FAINTEST_INK, 2 * floor):
        return np.zeros_like(ink)
    clear = ink > max(floor, 0.15 * peak)
    if max(ink.shape) > SMALL:  # follow strokes into their faint stretches
        labels, count = ndimage.label(ink > max(0.65 * floor, 0.06 * peak), np.ones((3, 3)))
        clear = (np.bincount(labels[clear], minlength=count + 1) > 0)[labels]
    return np.where(clear, ink, 0)


def reduction(pixels: np.ndarray) -> int:
    """How many of the picture's pixels lie along one pixel of its ink map."""
    height, width, _ = pixels.shape
    return max(1, math.isqrt(height * width // WORKING_PIXELS), max(height, width) // WORKING_SIDE)


def _grey(pixels: np.ndarray) -> np.ndarray:
    if pixels.shape[2] == 1 and reduction(pixels) == 1:
        return pixels[..., 0]
    return np.asarray(as_picture(pixels).convert("L").reduce(reduction(pixels)))


def _flat_paper(grey: np.ndarray, border: np.ndarray) -> int | None:
    """The one level of a drawing's or a clean scan's background. A tight crop has ink on much of its border."""
    for paper, share in ((int(border[len(border) // 2]), 0.9), (int(border[-1]), 0.4), (int(border[0]), 0.4)):
        near = abs(border.astype(int) - paper) <= FLAT
        rest = border[~near].astype(int)
        crisp = share > 0.5 or not len(rest) or np.mean(abs(rest - paper) > 128) > 0.4
        if near.mean() >= share and crisp and np.mean(abs(grey.astype(np.int16) - paper) <= FLAT) > 0.3:
            return paper
    return None


def _ink_is_dark(grey: np.ndarray) -> bool:
    """Strokes are narrow, so they skew the detail towards their own side. The edge of a shadow does not."""
    level = grey.astype(np.float32)
    detail = level - ndimage.uniform_filter(level, max(15, max(grey.shape) // 8))
    return bool(np.vdot(detail * detail, detail) <= 0.2 * len(detail.flat) * detail.var() ** 1.5)


def _on_uneven_paper(grey: np.ndarray) -> np.ndarray:
    """The paper is the picture with every dark thing narrower than a window closed over."""
    side = max(grey.shape)
    if side > SMALL:
        grey = ndimage.uniform_filter(grey, 2 if side < 400 else 3)
    paper = ndimage.grey_closing(grey, max(15, side // 7)).astype(np.float32)
    if side > 400:  # a narrow window also removes narrow shadows, but would remove a fat marker's strokes
        near = ndimage.grey_closing(grey, side // 25).astype(np.float32)
        broad = (paper - near)[tuple(slice(length // 7, length - length // 7) for length in grey.shape)]  # no table
        edges = np.maximum(abs(broad[3:, 3:] - broad[:-3, 3:]), abs(broad[3:, 3:] - broad[3:, :-3]))
        paper = paper if np.sum(edges > 0.5 * (paper - grey).max()) > 0.0001 * grey.size else near
    return (paper - grey) / np.maximum(paper, 64)


def _noise(ink: np.ndarray) -> tuple[float, float]:
    """The level and the spread of bare paper, from the low quantiles, which ink cannot reach."""
    sample = np.sort(ink.ravel()[:: 1 + ink.size // 5000])
    low, middle = sample[len(sample) // 8], sample[len(sample) * 2 // 5]
    spread = float(middle - low) / 0.9  # those quantiles of a normal distribution are 0.9 deviations apart
    return float(middle) + spread / 4, spread
