"""Which columns of a table are pixels, and how they make an image."""

import math
import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxdigits.data.columns import INDEX_NAMES, is_number, plain
from jaxdigits.data.pixels import square_shape
from jaxdigits.errors import InputError

MIN_PIXELS = 4
MAX_DIGIT_ROWS = 10  # a first column that counts up over no more rows than this may be one image of each digit
CHANNEL = re.compile(r"(?<![a-z])(red|green|blue)|^[rgb](?=#)|(?<=#)[rgb]$|(?<=pixel)[rgb](?=#)")


class Pixels(NamedTuple):
    """Column numbers in the order of an image's values. `shape` is None if the headings do not give one."""

    columns: list[int]
    shape: tuple[int, ...] | None = None


def is_header(cells: list[str]) -> bool:
    """Mostly words, or the column numbers that pandas writes."""
    cells = [cell for cell in cells if cell]
    numbers = [float(cell.replace(",", ".")) for cell in cells if is_number(cell.replace(",", "."))]
    return 2 * len(numbers) < len(cells) or (
        len(numbers) >= 16 and numbers[0] <= 1 and bool((np.diff(numbers[1:]) == 1).all())
    )


def alike_headings(header: list[str], used: list[int]) -> list[int]:
    """The largest set of columns whose headings differ only in numbers and in a colour."""
    patterns = {column: CHANNEL.sub("%", _pattern(header[column])) for column in used}
    usual = Counter(patterns.values()).most_common(1)[0][0]
    return [column for column in used if patterns[column] == usual]


def from_header(header: list[str], used: list[int], path: Path) -> Pixels | None:
    """The pixels by their headings, or None if those are only column numbers."""
    columns = alike_headings(header, used)
    if not square_shape(len(columns)) and _only_numbered(header, used, columns):
        return None
    places = np.array([_place(header[column]) for column in columns]).reshape(len(columns), -1)
    places = places[:, (places != places[0]).any(axis=0)]
    sizes = tuple(len(np.unique(axis)) for axis in places.T)
    ordered = [columns[index] for index in np.lexsort(places.T[::-1])] if sizes else columns
    if len(sizes) < 2 or (len(sizes) == 2 and sizes[1] == 3 and square_shape(sizes[0])):
        _check_square(len(columns), path)
        return Pixels(ordered, square_shape(len(columns)) if len(sizes) == 2 else None)
    if len(sizes) > 3 or not math.prod(sizes) == len(columns) == len(np.unique(places, axis=0)):
        raise InputError(
            f"In {path}, the numbers in headings such as {header[columns[0]]!r} do not name each pixel of one "
            "image once. Mend the headings, or number the pixels in one run."
        )
    return Pixels(ordered, sizes)


def from_values(values: Callable[[int], np.ndarray], used: list[int], path: Path) -> tuple[Pixels, int | None]:
    """The pixels and the label of a table without headings: perhaps an index, and perhaps a label at one end.

    `values` gives a column as numbers, with NaN for text.
    """
    extra = next((extra for extra in range(3) if square_shape(len(used) - extra)), 0)
    first = values(used[0])
    if (np.diff(first) == 1).all() and (extra == 2 or (extra == 1 and len(first) > MAX_DIGIT_ROWS)):
        used, extra = used[1:], extra - 1
    if extra != 1:
        _check_square(len(used), path)
        return Pixels(used), None
    starts, ends = (bool(np.isfinite(values(used[end])).any()) for end in (0, -1))  # a column of words is no pixel
    if starts == ends:
        starts, ends = (_pixel_like(values(used[end]), values(used[inner])) for end, inner in ((0, 1), (-1, -2)))
    if starts == ends:
        raise InputError(
            f"In {path}, the label could be the first column or the last. Add a header row with 'label' over it."
        )
    return (Pixels(used[:-1]), used[-1]) if starts else (Pixels(used[1:]), used[0])


def _only_numbered(header: list[str], used: list[int], columns: list[int]) -> bool:
    """Whether the headings count all columns alike, as R's V1, V2, ... do, or but for an index."""
    others = {plain(header[column]) for column in set(used) - set(columns)}
    return _pattern(header[columns[0]]).count("#") <= 1 and others <= INDEX_NAMES


def _pattern(heading: str) -> str:
    return re.sub(r"\d+", "#", plain(heading))


def _place(heading: str) -> list[int]:
    """The numbers in a heading, the row's before the column's, and then that of any colour."""
    numbers, pattern = [int(number[:18]) for number in re.findall(r"\d+", heading)], _pattern(heading)
    if len(numbers) == 2 and re.search(r"x#y#|(c|col|column)#(r|row)#", pattern):
        numbers.reverse()
    return [*numbers, "rgb".index(colour[0][0])] if (colour := CHANNEL.search(pattern)) else numbers


def _pixel_like(column: np.ndarray, neighbour: np.ndarray) -> bool:
    """A corner pixel has fractions, or mostly equals the pixel beside it, or rises and falls with it."""
    if not np.isfinite(column).all():
        return False
    if (column % 1).any() or np.mean(column == neighbour) >= 0.9:
        return True
    varied = len(column) > MAX_DIGIT_ROWS and column.std() > 0 and neighbour.std() > 0
    return bool(varied and np.corrcoef(column, neighbour)[0, 1] > 0.7)


def _check_square(count: int, path: Path) -> None:
    if not square_shape(count):
        raise InputError(
            f"{path} has {count} columns of pixels, which make no square image (28x28 is 784, and 2,352 in colour). "
            "Give any other column a heading. For another shape, head each pixel with its row and column, as in 8x32."
        )
