"""Which pieces of a row make up each digit: the grouping that looks most like digits, by shape and to the model."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from jaxdigits.recognition.ink import redraw
from jaxdigits.recognition.row import Piece, joined

MAX_PIECES = 9  # in one digit
USUAL_WIDTH, WIDEST_STROKE = 0.85, 1.1  # in heights: of a digit of several marks, and of one
# Costs, in nats: for the model's doubt; for a cut, and each stroke width that it crosses; for parting strokes that
# overlap; for each height that a digit is too short, gapped or wide; and for dropping a digit's worth of ink.
DOUBT, CUT, SEAM, OVERLAP, FRAGMENT, GAP, WIDTH, DROP = 3.2, 0.5, 0.3, 0.75, 8.0, 14.0, 2.4, 8.0
HOPELESS = 6.0


class Candidate(NamedTuple):
    """Pieces `start` to `stop`, read as one digit."""

    start: int
    stop: int
    cost: float
    box: np.ndarray
    image: np.ndarray


def best_grouping(row: list[Piece], height: float, sureness: Callable[[np.ndarray], np.ndarray]) -> list[Candidate]:
    """The digits from left to right. `sureness` gives the best class's probability for images (N, 28, 28, 1)."""
    if not (candidates := list(_candidates(row, height))):
        return []
    doubts = -np.log(sureness(np.stack([candidate.image for candidate in candidates])))
    masses = np.array([piece.ink.sum() for piece in row])
    typical = np.median([masses[each.start : each.stop].sum() for each in candidates])
    ending: list[list[tuple[Candidate, float]]] = [[] for _ in row]
    for candidate, doubt in zip(candidates, doubts, strict=True):
        ending[candidate.stop - 1].append((candidate, candidate.cost + DOUBT * doubt))
    best: list[tuple[float, list[Candidate]]] = [(0.0, [])]  # for the first 0, 1, 2, ... pieces
    for index, choices in enumerate(ending):
        dropped = DROP * masses[index] / typical + _parting(row, index)
        ways = [(best[index][0] + dropped, best[index][1])]
        ways += [(best[each.start][0] + cost, [*best[each.start][1], each]) for each, cost in choices]
        best.append(min(ways, key=lambda way: way[0]))
    return best[-1][1]


def _candidates(row: list[Piece], height: float) -> Iterator[Candidate]:
    for start in range(len(row)):
        for stop in range(start + 1, min(start + MAX_PIECES, len(row)) + 1):
            boxes = np.array([piece.box for piece in row[start:stop]]) / height
            tall, wide = boxes[:, 2:].max(axis=0) - boxes[:, :2].min(axis=0)
            gaps = np.maximum(boxes[1:, 1] - np.maximum.accumulate(boxes[:-1, 3]), 0).sum()
            one_mark = len({piece.mark for piece in row[start:stop]}) == 1
            excess = max(wide / max(tall, 0.8) - (WIDEST_STROKE if one_mark else USUAL_WIDTH), 0)
            shape = FRAGMENT * max(0.75 - tall, 0) + GAP * gaps + WIDTH * excess
            if shape < HOPELESS and tall > 0.25:
                ink, box = joined(row[start:stop])
                yield Candidate(start, stop, shape + _parting(row, start), box, redraw(ink))


def _parting(row: list[Piece], index: int) -> float:
    """The cost of ending a digit before piece `index`: cutting through ink, or parting strokes above one another."""
    if not index:
        return 0.0
    (_, left, _, right), (_, next_left, _, next_right) = row[index - 1].box, row[index].box
    shared = max(min(right, next_right) - max(left, next_left), 0) / min(right - left, next_right - next_left)
    return OVERLAP * shared + (CUT + SEAM * row[index].seam if row[index].seam else 0.0)
