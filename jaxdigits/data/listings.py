"""Tables that list pictures by name, with their labels."""

import os
from collections import defaultdict
from collections.abc import Sequence
from copy import replace
from itertools import product, zip_longest
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxdigits.data.columns import INDEX_NAMES, LABEL_NAMES, Column, annotated, parts_in, plain
from jaxdigits.data.files import PICTURE_NAME
from jaxdigits.data.lines import HEAD, TOTAL, check_row, read_lines
from jaxdigits.data.names import part_of, words
from jaxdigits.data.raw import RawData, Request, as_objects
from jaxdigits.errors import InputError, reading

FILE_NAMES = (INDEX_NAMES - {"", "index", "row", "unnamed0"}) | {
    "image",
    "img",
    "name",
    "imagename",
    "picture",
    "fname",
}
ANSWERS = ("input", "label", "probability", "doubtful", "error")  # the columns that `infer` writes: no true labels


class Index:
    """Finds the pictures below `root` by their names, with or without folders and extensions."""

    def __init__(self, root: Path, pictures: Sequence[Path]) -> None:
        self.root, self.by_ending = root, defaultdict(list)
        for picture in pictures:
            folders = [name.casefold() for name in picture.parts[len(root.parts) : -1]]
            for depth, name in product(range(len(folders) + 1), {picture.name.casefold(), picture.stem.casefold()}):
                self.by_ending[*folders[depth:], name].append(picture)

    def find(self, cell: str, table: Path, part: str | None = None, row: Sequence[str] = ()) -> list[Path]:
        """The pictures whose paths end most like `cell`, or like it after a folder that its `row` names.

        Of several, those with its letter case win, then those of the split, then those beside the table.
        """
        *folders, name = names = cell.replace("\\", "/").split("/")
        *above, last = (each.casefold() for each in names)
        endings = [
            *((*above[depth:], last) for depth in range(len(above))),
            *((x.casefold(), last) for x in row),
            (last,),
        ]
        if not (found := next(filter(None, map(self.by_ending.get, endings)), [])) and folders:
            return [path] if os.path.isfile(path := table.parent.joinpath(*names)) else []  # noqa: PTH113  (never raises)
        if len(found) < 2:
            return found
        scores = [
            (
                name in (x.name, x.stem),
                (part_below(self.root, x) or "train") == (part or "train"),
                x.parent == table.parent,
            )
            for x in found
        ]
        best = max(scores)
        return [picture for picture, score in zip(found, scores, strict=True) if score == best]


class Listing(NamedTuple):
    """A table's pictures (N,), its other columns, and the number (N,) of each row's line."""

    path: Path
    pictures: list[Path]
    columns: list[Column]
    lines: list[int]
    part: str | None

    def place(self, row: int | np.integer) -> str:
        return f"Line {self.lines[row]} of {self.path}"

    def found(self, request: Request) -> RawData:
        found = annotated(as_objects(self.pictures), self.columns, request, self.path, self.place, listing=True)
        return found if found.labels is None else replace(found, origin=f"{found.origin} of {self.path.name}")


def part_below(root: Path, path: Path) -> str | None:
    """The split that the first of the folders between `root` and `path` names."""
    return next(filter(None, map(part_of, path.parts[len(root.parts) : -1])), None)


def read_listing(path: Path, index: Index, required: bool) -> Listing | None:
    """None if no column of the table names the pictures, unless it is `required` to."""
    said = set(map(part_of, words(path.name))) - {None}  # "train_test.csv" is of no one split
    part = said.pop() if len(said) == 1 else part_below(index.root, path)
    with reading(path, "a UTF-8 table"):
        lines, separator = read_lines(path)
        rows = [line.cells(separator) for line in lines]
    if not required and rows[:1] == [list(ANSWERS)]:
        return None
    if (column := _file_column(rows[:HEAD], index, path, part)) is None:
        if required:
            raise InputError(
                f"{path} has no columns of pixels, and no column that names the pictures below {index.root}."
            )
        return None

    def matches(cells: list[str], part: str | None = part) -> list[Path]:
        return (
            index.find(cells[column], path, part, cells[:column] + cells[column + 1 :]) if column < len(cells) else []
        )

    def is_note(cells: list[str]) -> bool:
        short = sum(map(bool, cells)) == 1 or any(map(TOTAL.fullmatch, cells))
        return short and not matches(cells) and not any(map(PICTURE_NAME.search, cells))

    first = next(number for number, cells in enumerate(rows) if matches(cells))
    top = _header_row(rows, first, column)
    start = top + 1 if top is not None else next(n for n, cells in enumerate(rows) if not is_note(cells))
    end = next(number for number in reversed(range(len(rows))) if not is_note(rows[number]))
    body = [number for number in range(start, end + 1) if top is None or rows[number] != rows[top]]
    width = len(rows[first])
    header = ["label"] * width if top is None else ([""] * (width - len(rows[top])) + rows[top])[:width]
    for number in body:
        check_row(lines[number], rows[number], width, lines[first], path)
    columns = [Column(name, np.array(cells)) for name, *cells in zip(header, *(rows[n] for n in body), strict=True)]
    del columns[column]
    columns = [each for each in columns if top is not None or each.cells.any()]
    listing = Listing(path, [], columns, [lines[number].number for number in body], part)
    parts = parts_in(columns, listing.place)
    for row, number in enumerate(body):
        if len(found := matches(rows[number], part if parts is None else parts[row])) != 1:
            what = (
                f"which could be {found[0]} or {found[1]}. Give its folder too"
                if found
                else f"which is not below {index.root}"
            )
            raise InputError(f"{listing.place(row)} names the picture {rows[number][column]!r}, {what}.")
        listing.pictures.append(found[0])
    return listing


def _file_column(rows: list[list[str]], index: Index, path: Path, part: str | None) -> int | None:
    """The column that names the most pictures. Row numbers and labels may happen to name some."""
    scores = []
    for column, cells in enumerate(zip_longest(*rows, fillvalue="")):
        found = {tuple(each) for cell in cells if cell and (each := index.find(cell, path, part))}
        exact = any(map(PICTURE_NAME.search, cells))
        headed = any(plain(cell) in FILE_NAMES for cell in cells[:5])
        if found and (exact or 2 * len(found) >= len(rows) - 2):
            scores.append((exact, headed, len(found), column))
    if len(scores) > 1 and sorted(scores)[-1][:3] == sorted(scores)[-2][:3]:
        raise InputError(f"In {path}, several columns could name the pictures. Give the right one the heading 'file'.")
    return max(scores)[-1] if scores else None


def _header_row(rows: list[list[str]], first: int, column: int) -> int | None:
    """Above the `first` row whose picture was found: a row with a usual heading, or else one that is no data."""
    above = [n for n in range(first) if len(rows[n]) >= len(rows[first]) - 1 and sum(map(bool, rows[n])) > 0]
    usual = [n for n in above if {plain(cell) for cell in rows[n]} & (FILE_NAMES | LABEL_NAMES)]
    if usual := [n for n in usual if not any(map(PICTURE_NAME.search, rows[n]))]:
        return usual[-1]
    values = {cell for cells in rows[first:] for cell in cells if cell}
    headings = [n for n in above if sum(map(bool, rows[n])) > 1 and not values & set(rows[n])]
    return next((n for n in reversed(headings) if not any(map(PICTURE_NAME.search, rows[n]))), None)
