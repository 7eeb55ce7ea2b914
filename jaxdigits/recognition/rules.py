"""Remove the ruled lines of lined or squared paper."""

import numpy as np
from scipy import ndimage

MIN_RULED = 96  # pixels; in a smaller picture a rule cannot be told from a stroke
STRIPS = 24
STEEPEST = 0.15
COVER = 0.8  # the share of the picture that a rule crosses


def without_rules(ink: np.ndarray, floor: float) -> np.ndarray:
    """`ink` less the straight lines that cross the whole picture. Strokes that cross them stay whole."""
    if min(ink.shape) < MIN_RULED:
        return ink
    level = _without_rows(ink, floor)
    cleaned = _without_rows(level.T, floor).T
    if np.may_share_memory(cleaned, ink):
        return ink
    # The strokes of large writing cross the picture too. A rule is much longer than what is written on it.
    strong, left = ink > 0.5 * ink.max(), cleaned > 0.5 * ink.max()
    wide, tall = (_longest_run(left.any(axis=axis)) for axis in (0, 1))
    if level is ink:
        return cleaned if 0.02 < tall < 0.5 and (ink[[0, -1]] > floor).any(axis=1).all() else ink
    one_mark = ndimage.label(strong, np.ones((3, 3)))[1] <= 2
    from_edge_to_edge = (ink[:, [0, -1]] > floor).any(axis=0).all()
    return ink if one_mark and max(wide, tall) > (COVER if from_edge_to_edge else 0.4) else cleaned


def _longest_run(inked: np.ndarray) -> float:
    """As a share of the whole length."""
    return float(np.diff(np.flatnonzero(~np.pad(inked, 1))).max() - 1) / len(inked)


def _without_rows(ink: np.ndarray, floor: float) -> np.ndarray:
    height, width = ink.shape
    starts = np.arange(STRIPS) * width // STRIPS
    if np.mean(np.maximum.reduceat(ink.max(axis=0), starts) > floor) < COVER:
        return ink
    reach = int(STEEPEST * width / 2)
    # Within each strip, a rule is all but unbroken. A row of digits is not.
    near = ndimage.maximum_filter1d(ink > floor, 3 + 2 * (reach // STRIPS), axis=0)
    unbroken = np.add.reduceat(near, starts, axis=1, dtype=np.int32) > 0.6 * width / STRIPS
    if unbroken.any(axis=0).mean() < COVER:
        return ink
    peaks = ndimage.maximum_filter1d(np.maximum.reduceat(ink, starts, axis=1), 3, axis=0)
    strips = np.pad(peaks * unbroken, ((2 * reach,) * 2, (0, 0)))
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
