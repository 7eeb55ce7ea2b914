"""The text of a table: its lines, and the separator of their cells."""

import csv
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from isal import igzip

from jaxdigits.data.raw import DEFLATE_RATIO, MAX_DATA, check_size
from jaxdigits.errors import InputError

TABLES = (".csv", ".tsv", ".csv.gz", ".tsv.gz")
SEPARATORS = "\t;|,"  # the comma comes last, since it may be a decimal mark
HEAD = 100  # the lines that show a table's form
TOTAL = re.compile(r"((grand |sub)?totals?|sum|mean|average)[:.]?", re.IGNORECASE)


class Line(NamedTuple):
    """`number` counts from 1, as an editor does."""

    number: int
    text: str

    @property
    def unclosed(self) -> bool:
        """Whether a quote is left open, which would swallow the cells and the lines after it."""
        return '"' in self.text and self.text.count('"') % 2 == 1

    def cells(self, separator: str) -> list[str]:
        if '"' in self.text or separator == " ":
            text = self.text.replace('"', "'") if self.unclosed else self.text
            return [cell.strip() for cell in next(csv.reader([text], delimiter=separator, skipinitialspace=True))]
        return [cell.strip() for cell in self.text.split(separator)]


def read_lines(path: Path, limit: int | None = None) -> tuple[list[Line], str]:
    """The lines that are not blank, or the first `limit` of them, and their separator."""
    zipped = path.suffix.lower() == ".gz"
    check_size([path.stat().st_size], 1, path)
    if zipped and not limit and path.stat().st_size * DEFLATE_RATIO > MAX_DATA:
        with igzip.open(path) as content:  # measured without being kept
            check_size([content.seek(MAX_DATA + 1)], 1, path)
    with (igzip.open if zipped else open)(path, "rt", encoding="utf-8-sig") as file:
        texts = iter(lambda: file.readline(2**24), "") if limit else file
        filled = (Line(n, text.rstrip("\n")) for n, text in enumerate(texts, 1) if text.strip(SEPARATORS + " \n"))
        lines = list(islice(filled, limit))
    separator = _separator(lines[:HEAD])
    return [line for line in _records(lines, separator) if line.text.strip(SEPARATORS + ' "')], separator


def check_row(line: Line, cells: list[str], width: int, first: Line, path: Path) -> None:
    """Refuse a row that is not as wide as the `first`."""
    if line.unclosed:
        raise InputError(f"Line {line.number} of {path} opens a quote that it does not close.")
    if len(cells) != width:
        raise InputError(f"Line {line.number} of {path} has {len(cells)} columns, but line {first.number} has {width}.")


def _separator(lines: list[Line]) -> str:
    """A space only if there is no other, since spaces may also separate the pixels within one cell."""
    text = "".join(re.sub('"[^"]*"', "", line.text) for line in lines)
    most = max(map(text.count, SEPARATORS))
    return next(each for each in SEPARATORS if 4 * text.count(each) >= most) if 2 * most >= max(len(lines), 1) else " "


def _records(lines: list[Line], separator: str) -> Iterator[Line]:
    """Join the lines of a quoted cell. A quote that would swallow a whole row is left open, to be reported."""
    row = max((line.text.count(separator) for line in lines[:HEAD]), default=0)
    index = 0
    while index < len(lines):
        line, end = lines[index], index + 1
        if line.unclosed and (more := _closing(lines[end : end + HEAD])):
            text = " ".join(each.text for each in (line, *more))
            quoted = text[line.text.rindex('"') : len(text) - len(more[-1].text) + more[-1].text.index('"')]
            if quoted.count(separator) < row or separator == " ":
                line, end = Line(line.number, text), end + len(more)
        yield line
        index = end


def _closing(lines: Iterable[Line]) -> list[Line]:
    """The lines up to the one that closes an open quote, or none."""
    taken = []
    for line in lines:
        taken.append(line)
        if line.unclosed:
            return taken
    return []
