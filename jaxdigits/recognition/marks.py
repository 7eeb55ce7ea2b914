"""The connected marks in an ink map, and which of them make up one digit."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

NEIGHBOURS = np.ones((3, 3), bool)
MAX_MARKS = 200  # the heaviest; the rest are specks


class Marks(NamedTuple):
    """`boxes` is (N, 4): top, left, bottom, right. Mark i is where `labels` equals `numbers[i]`."""

    ink: np.ndarray
    labels: np.ndarray
    numbers: np.ndarray
    boxes: np.ndarray
    masses: np.ndarray

    def box(self, chosen: np.ndarray) -> np.ndarray:
        """The box around the marks that `chosen` indexes."""
        return np.concatenate([self.boxes[chosen, :2].min(axis=0), self.boxes[chosen, 2:].max(axis=0)])

    def cut_out(self, chosen: np.ndarray) -> np.ndarray:
        """The ink of those marks alone, within their box."""
        top, left, bottom, right = self.box(chosen)
        keep = np.zeros(self.numbers.max() + 2, bool)  # the last stands for all higher labels
        keep[self.numbers[chosen]] = True
        return self.ink[top:bottom, left:right] * keep.take(self.labels[top:bottom, left:right], mode="clip")

    def at_edge(self) -> np.ndarray:
        """(N, 4): which sides of the picture each mark touches."""
        return self.boxes == (0, 0, *self.ink.shape)


def find_marks(ink: np.ndarray) -> Marks:
    """The heaviest connected marks of `ink` (H, W), without a form's boxes."""
    labels, _ = ndimage.label(ink, NEIGHBOURS)
    inked = labels > 0
    masses = np.bincount(labels[inked], ink[inked] ** 2)[1:]  # squared, so that a faint smudge weighs little
    heaviest = np.argsort(-masses)[:MAX_MARKS]
    spans = ndimage.find_objects(labels)
    boxes = np.array([(spans[i][0].start, spans[i][1].start, spans[i][0].stop, spans[i][1].stop) for i in heaviest])
    marks = Marks(ink, labels, heaviest + 1, boxes, masses[heaviest])
    kept = [index for index in range(len(boxes)) if not _is_frame(marks, index)]
    return Marks(ink, labels, *(each[kept] for each in marks[2:]))


def _is_frame(marks: Marks, index: int) -> bool:
    """A form's box: it has ink all along its four sides, and writing within."""
    if len(marks.boxes) == 1:
        return False
    box, heights = marks.boxes[index], marks.boxes[:, 2] - marks.boxes[:, 0]
    within = (marks.boxes[:, :2] > box[:2]).all(axis=1) & (marks.boxes[:, 2:] < box[2:]).all(axis=1)
    if not (within & (heights > 0.3 * heights[index])).any():
        return False
    ink = marks.cut_out(np.array([index])) > 0
    down, across = (max(2, side // 8) for side in ink.shape)
    return all(side.any(axis=0).mean() > 0.9 for side in (ink[:down], ink[-down:], ink.T[:across], ink.T[-across:]))


def main_mark(marks: Marks) -> int:
    """The mark most likely to be writing: heavy, tall, near the middle and clear of the picture's edges."""
    size = np.array(marks.ink.shape)
    extent = marks.boxes[:, 2:] - marks.boxes[:, :2]
    offset = (marks.boxes[:, :2] + marks.boxes[:, 2:]) / size - 1
    central = np.exp(-1.5 * (offset**2).sum(axis=1))
    cut_off = marks.at_edge()[:, 1::2].any(axis=1) & (abs(offset[:, 1]) > 0.4)
    frame = marks.at_edge().any(axis=1) & (size.max() > 200) & ~marks.at_edge().all(axis=1)
    return int(np.argmax(np.sqrt(marks.masses) * extent[:, 0] * central * np.where(cut_off | frame, 0.1, 1)))


def one_digit(marks: Marks) -> np.ndarray:
    """A mask (N,) of the main mark and the strokes that belong with it."""
    chosen = np.arange(len(marks.masses)) == (main_mark(marks) if len(marks.masses) > 1 else 0)
    starts, ends = marks.boxes[:, :2], marks.boxes[:, 2:]
    edges = marks.at_edge()
    crosses = edges[:, :2] & edges[:, 2:]
    while not chosen.all():
        box = marks.box(chosen)
        size, share = (box[2:] - box[:2]).max(), marks.masses / marks.masses[chosen].sum()
        gaps = np.maximum(starts - box[2:], box[:2] - ends)  # down and across; negative where they overlap
        joined = np.maximum(ends, box[2:]) - np.minimum(starts, box[:2])
        beside = gaps[:, 1] > -0.5 * (ends - starts)[:, 1]
        outside = gaps.max(axis=1) > 0
        neighbour = (beside & edges[:, 1::2].any(axis=1)) | (outside & edges.any(axis=1) & (share < 0.1))
        neighbour |= (crosses & ~(edges[chosen, :2] | edges[chosen, 2:]).any(axis=0)).any(axis=1)  # a rule or a frame
        too_wide = beside & (joined[:, 1] > 1.4 * joined[:, 0]) & ((ends - starts)[:, 0] > 0.6 * joined[:, 0])
        near = gaps.max(axis=1) <= size * np.minimum(1.2 * np.sqrt(share), 0.6)
        if not (more := ~chosen & near & ~neighbour & ~too_wide & (share > 0.004)).any():
            break
        chosen |= more
    return chosen
