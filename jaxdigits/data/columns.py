"""Which columns of a table are pixels, and which one is the label."""

import math
import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxdigits.errors import InputError

LABEL_NAMES = {"label", "labels", "class", "target", "y", "digit", "category"}
INDEX_NAMES = {"", "id", "index", "imageid", "row", "unnamed0", "file", "filename"}
GROUP_NAMES = {"group", "groups"}
MOST_DIGIT_ROWS = 10  # a first column that counts up over no more rows than this may be one image of each digit


class Layout(NamedTuple):
    """Column numbers, from 0."""

    pixels: list[int]
    label: int | None = None
    group: int | None = None


def is_number(cell: str) -> bool:
    """Unlike `float`, this refuses "nan", "inf" and "1_0"."""
    return re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", cell) is not None


def is_header(cells: list[str]) -> bool:
    """Mostly words, or the column numbers that pandas writes."""
    cells = [cell for cell in cells if cell]
    numbers = [float(cell.replace(",", ".")) for cell in cells if is_number(cell.replace(",", "."))]
    return 2 * len(numbers) < len(cells) or (
        len(numbers) >= 16 and numbers[0] <= 1 and bool((np.diff(numbers[1:]) == 1).all())
    )


def from_header(header: list[str], used: list[int], groups: str | None, path: Path) -> Layout | None:
    """The layout that the headings give, or None if they are only column numbers."""
    names = {column: _plain(header[column]) for column in used}
    patterns = {column: re.sub(r"\d+", "#", name) for column, name in names.items()}
    usual = Counter(patterns.values()).most_common(1)[0][0]
    pixels = [column for column in used if patterns[column] == usual]
    others = [column for column in used if patterns[column] != usual]
    group = next((c for c in others if names[c] in (GROUP_NAMES if groups is None else {_plain(groups)})), None)
    candidates = [c for c in others if c != group and names[c] not in INDEX_NAMES]
    labels = [c for c in candidates if names[c] in LABEL_NAMES] or candidates
    if len(labels) > 1:
        choices = ", ".join(repr(header[column]) for column in labels[:5])
        raise InputError(f"In {path}, any of {choices} could be the label. Give that column alone the heading 'label'.")
    if not labels and group is None and not _is_square(len(pixels)):
        return None
    _check_square(len(pixels), path)
    if usual.count("#") == 1:  # with two numbers in a heading, which one is the row is unknown
        pixels.sort(key=lambda column: int(re.sub(r"\D", "", names[column])))
    return Layout(pixels, labels[0] if labels else None, group)


def from_values(numbers: np.ndarray, used: list[int], path: Path) -> Layout:
    """The layout of a table without headings: a square of pixels, perhaps an index, perhaps a label at one end."""
    extra = len(used) - math.isqrt(len(used)) ** 2
    counts_up = bool((np.diff(numbers[:, used[0]]) == 1).all())
    if counts_up and (extra == 2 or (extra == 1 and len(numbers) > MOST_DIGIT_ROWS)):
        used, extra = used[1:], extra - 1
    if extra != 1:
        _check_square(len(used), path)
        return Layout(used)
    first, last = (_pixel_like(numbers[:, used[end]], numbers[:, used[inner]]) for end, inner in ((0, 1), (-1, -2)))
    if first == last:
        raise InputError(
            f"In {path}, the label could be the first column or the last. Add a header row with 'label' over it."
        )
    return Layout(used[:-1], used[-1]) if first else Layout(used[1:], used[0])


def _pixel_like(column: np.ndarray, neighbour: np.ndarray) -> bool:
    """A corner pixel has fractions, or mostly equals the pixel beside it, or rises and falls with it."""
    if np.isnan(column).any():
        return False
    if (column % 1).any() or np.mean(column == neighbour) >= 0.9:
        return True
    varied = len(column) > MOST_DIGIT_ROWS and column.std() > 0 and neighbour.std() > 0
    return bool(varied and np.corrcoef(column, neighbour)[0, 1] > 0.7)


def _plain(heading: str) -> str:
    return re.sub(r"(?<!\d)[\W_]|[\W_](?!\d)", "", heading.casefold())


def _is_square(count: int) -> bool:
    return count > 1 and math.isqrt(count) ** 2 == count


def _check_square(count: int, path: Path) -> None:
    if not _is_square(count):
        raise InputError(
            f"{path} has {count} columns of pixels, which make no square grey image (28x28 is 784). "
            "Give any other column a heading, or save other shapes as .npz."
        )
