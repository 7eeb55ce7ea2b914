"""Remove the ruled lines of lined or squared paper."""

import numpy as np
from scipy import ndimage

SMALLEST_RULED = 96  # pixels; in a smaller picture a rule cannot be told from a stroke
STRIPS = 24
STEEPEST = 0.15
COVER = 0.8  # the share of the picture that a rule crosses


def without_rules(ink: np.ndarray, floor: float) -> np.ndarray:
    """`ink` less the straight lines that cross the whole picture. Strokes that cross them stay whole."""
    if min(ink.shape) < SMALLEST_RULED:
        return ink
    cleaned = _without_rows(_without_rows(ink, floor).T, floor).T
    if cleaned is ink or np.shares_memory(cleaned, ink):
        return ink
    # In a crop with no margin, a line from edge to edge is a stroke of the digit.
    strong = ink > 0.5 * ink.max()
    one_mark = ndimage.label(strong, np.ones((3, 3)))[1] <= 2
    left = cleaned > 0.5 * ink.max()
    return ink if one_mark and max(left.any(axis=0).mean(), left.any(axis=1).mean()) > COVER else cleaned


def _without_rows(ink: np.ndarray, floor: float) -> np.ndarray:
    height, width = ink.shape
    starts = np.arange(STRIPS) * width // STRIPS
    if np.mean(np.maximum.reduceat(ink.max(axis=0), starts) > floor) < COVER:
        return ink
    reach = int(STEEPEST * width / 2)
    strips = np.pad(
        ndimage.maximum_filter1d(np.maximum.reduceat(ink, starts, axis=1), 3, axis=0), ((2 * reach,) * 2, (0, 0))
    )
    rows, across = np.arange(reach, height + 3 * reach)[:, None], np.linspace(-1, 1, STRIPS)
    rank, found = int((1 - COVER) * STRIPS), np.zeros_like(strips)
    for rise in range(-reach, reach + 1):
        line = rows + np.round(rise * across).astype(int), np.arange(STRIPS)
        along = np.sort(strips[line], axis=1)
        found[line] = np.maximum(found[line], np.where(along[:, rank] > floor, along[:, -rank - 1], 0)[:, None])
    if not found.any():
        return ink
    rule = ndimage.maximum_filter1d(found, 3, axis=0)[
        2 * reach : 2 * reach + height, np.arange(width) * STRIPS // width
    ]
    ruled = rule > 0
    kept = np.where(ruled & (ink < 1.3 * rule), 0, ink)
    thickness = int(ruled.sum() / max((ruled[1:] & ~ruled[:-1]).sum(), width))
    if thickness > height / 8:
        return ink
    bridged = ndimage.grey_closing(ndimage.maximum_filter1d(kept, thickness, axis=1), (2 * thickness + 1, 1))
    return np.where(ruled, np.maximum(kept, np.minimum(ink, bridged)), ink)
