"""A written row, cut into pieces that are each at most one digit."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from jaxdigits.recognition.marks import Marks, main_mark

# Lengths are in heights of the writing.
SHORTEST_DIGIT, TALLEST_DIGIT, WIDEST_GAP = 0.4, 2.5, 3.0
NARROWEST_PAIR, NARROWEST_PIECE = 0.75, 0.16
MAX_CUTS = 40  # in one mark


class Piece(NamedTuple):
    """`ink` fills `box`: top, left, bottom, right. `seam` is the ink cut through at its left, in stroke widths."""

    ink: np.ndarray
    box: np.ndarray
    mark: int
    seam: float


def pieces(marks: Marks) -> tuple[list[Piece], float]:
    """The pieces of the main mark's row from left to right, and the height of the writing."""
    members, height = _row(marks)
    found = [piece for mark in members for piece in _cut(marks, mark, height)]
    return sorted(found, key=lambda piece: piece.box[1] + piece.box[3]), height


def joined(run: list[Piece]) -> tuple[np.ndarray, np.ndarray]:
    """The pieces' ink together, and its box."""
    boxes = np.array([piece.box for piece in run])
    corner, far = boxes[:, :2].min(axis=0), boxes[:, 2:].max(axis=0)
    ink = np.zeros(far - corner, np.float32)
    for piece, (top, left, bottom, right) in zip(run, boxes - np.tile(corner, 2), strict=True):
        ink[top:bottom, left:right] += piece.ink
    return ink, np.concatenate([corner, far])


def _row(marks: Marks) -> tuple[np.ndarray, float]:
    """Follow marks of a digit's size sideways from the main one, so a row may slope. Then add the strokes near them."""
    main, (starts, ends) = main_mark(marks), np.hsplit(marks.boxes, 2)
    heights = (ends - starts)[:, 0]
    gaps = np.maximum(starts[:, None] - ends, starts - ends[:, None])  # between every two marks, down and across
    strength = marks.masses / np.hypot(*(ends - starts).T)
    sized = (heights >= SHORTEST_DIGIT * heights[main]) & (heights <= TALLEST_DIGIT * heights[main])
    level = gaps[..., 0] < -0.25 * np.minimum.outer(heights, heights)
    clear = ~marks.at_edge().any(axis=1)  # of the picture's edges, where the table and the neighbours show
    alike = sized & (strength > 0.025 * strength[main]) & (clear | (heights[main] > 0.4 * min(marks.ink.shape)))
    alike &= ~(marks.at_edge()[:, 1::2].any(axis=1) & ((ends - starts)[:, 1] < 0.06 * heights))  # a cell's border
    twin = (abs(np.log(heights / heights[main])) < 0.6) & (strength > 0.25 * strength[main])  # at any distance
    follows = level & alike & (twin | (gaps[..., 1] < WIDEST_GAP * heights[main]))
    row = np.arange(len(heights)) == main
    while (more := follows[row].any(axis=0) & ~row).any():
        row |= more
    height = float(np.quantile(heights[row], 0.75))
    near = (gaps[row] < 0.3 * height).all(axis=2).any(axis=0) & (heights <= TALLEST_DIGIT * height)
    weighty = marks.masses > 0.004 * np.median(marks.masses[row])
    return np.flatnonzero(row | (near & weighty & (alike | ~sized))), height


def _cut(marks: Marks, mark: int, height: float) -> list[Piece]:
    """A mark wide enough for two digits is cut at the columns with the least ink."""
    ink, corner = marks.cut_out(np.array([mark])), marks.boxes[mark, :2]
    width, least = ink.shape[1], max(2, round(NARROWEST_PIECE * height))
    if width < NARROWEST_PAIR * height or len(ink) < 0.6 * height:
        return [Piece(ink, marks.boxes[mark], mark, 0.0)]
    columns = ndimage.uniform_filter1d((ink > 0).sum(axis=0, dtype=np.float32), max(1, least // 3))
    free = np.pad(np.ones(max(width - 2 * least, 0), bool), least)[:width]
    cuts = [0, width]
    while free.any() and len(cuts) < MAX_CUTS:
        cuts.append(cut := int(np.where(free, columns, np.inf).argmin()))
        free[max(cut - least, 0) : cut + least] = False
    stroke, found = max(float(np.quantile(columns, 0.15)), 1.0), []
    for left, right in pairwise(sorted(cuts)):
        rows = np.flatnonzero(ink[:, left:right].any(axis=1))
        box = np.tile(corner, 2) + np.array([rows[0], left, rows[-1] + 1, right])
        found.append(Piece(ink[rows[0] : rows[-1] + 1, left:right], box, mark, columns[left] / stroke if left else 0.0))
    return found
