"""CSV and TSV files with one image in each row: from the text to a grid of cells."""

import csv
import re
from collections import defaultdict
from itertools import count, zip_longest
from pathlib import Path
from typing import NamedTuple

import numpy as np
from isal import igzip

from jaxdigits.data import columns
from jaxdigits.data.columns import is_number
from jaxdigits.data.found import DEFLATE_RATIO, LARGEST_DATA, Found, check_size
from jaxdigits.errors import InputError, reading

SEPARATORS = "\t;|, "  # the comma comes late, since it may be a decimal mark
FEWEST_PIXELS = 4
LONGEST_PREAMBLE = 100
STAND_IN = re.compile(r"nan|n/?a|null|none|-?inf|#.+|\?|total|sum|mean|average", re.IGNORECASE)
DECIMAL_COMMA = re.compile(r"(?<=\d),(?=\d)")


class Line(NamedTuple):
    """`number` counts from 1, as an editor does."""

    number: int
    text: str

    @property
    def unclosed(self) -> bool:
        """Whether a quote is left open, which would swallow the cells and the lines after it."""
        return self.text.count('"') % 2 == 1

    def cells(self, separator: str) -> list[str]:
        text = self.text.replace('"', "'") if self.unclosed else self.text
        return [cell.strip() for cell in next(csv.reader([text], delimiter=separator, skipinitialspace=True))]


def read_table(path: Path, groups: str | None) -> Found:
    """`groups` names the column that holds each row's group."""
    with reading(path, "a UTF-8 table"):
        lines = _lines(path)
        separator = _separator(lines, path)
        header, lines = _body(lines, separator, path)
        first = lines[0].cells(separator)
        top = [header or [], *(line.cells(separator) for line in lines[:LONGEST_PREAMBLE])]
        filled = [index for index, cells in enumerate(zip_longest(*top)) if any(cells) and index < len(first)]
        used = list(range(filled[0], filled[-1] + 1))  # spreadsheets add empty columns at the sides
        named = columns.from_header(header, used, groups, path) if header else None
        text_columns = sorted(set(used) - set(named.pixels)) if named else [*used[:2], used[-1]]
        numbers, texts = _parse(lines, separator, len(first), used, text_columns, path)
    layout = named or columns.from_values(numbers, used, path)
    for role, column in (("label", layout.label), ("group", layout.group)):
        if column is not None and 0 < len(absent := _absent(texts[column])) < len(lines):
            raise InputError(
                f"Line {lines[absent[0]].number} of {path} has no {role}, but {str(texts[column][absent[0]])!r}."
            )
    pixels = _compact(numbers, layout.pixels)
    if len(bad := np.flatnonzero(np.isnan(pixels.max(axis=1)))):
        raise InputError(f"Line {lines[bad[0]].number} of {path} has a pixel that is not a number.")
    labels = None if layout.label is None else _labels(texts[layout.label])
    return Found(pixels, labels, None if layout.group is None else texts[layout.group])


def _lines(path: Path) -> list[Line]:
    """Those that are not blank."""
    check_size([path.stat().st_size], 1, path)
    zipped = path.suffix.lower() == ".gz"
    if zipped and path.stat().st_size * DEFLATE_RATIO > LARGEST_DATA:
        with igzip.open(path) as content:  # measured without being kept
            check_size([content.seek(LARGEST_DATA + 1)], 1, path)
    with (igzip.open if zipped else open)(path, "rt", encoding="utf-8-sig") as file:
        return [Line(n, text.rstrip("\n")) for n, text in enumerate(file, 1) if text.strip(SEPARATORS + '"\n')]


def _separator(lines: list[Line], path: Path) -> str:
    longest = max((line.text for line in lines[:LONGEST_PREAMBLE]), key=len, default="")
    most = max(map(longest.count, SEPARATORS))
    if most < FEWEST_PIXELS - 1:
        raise InputError(f"{path} is not a table with one image in each row and one pixel in each column.")
    return next(separator for separator in SEPARATORS if 4 * longest.count(separator) >= most)


def _body(lines: list[Line], separator: str, path: Path) -> tuple[list[str] | None, list[Line]]:
    """The header, if any, and the rows of data, without the titles above them and the notes below."""
    width = max(sum(map(bool, line.cells(separator))) for line in lines[:LONGEST_PREAMBLE])

    def is_note(line: Line) -> bool:
        cells = [cell for cell in line.cells(separator) if cell]
        return 2 * len(cells) < width and 2 * sum(map(is_number, cells)) <= len(cells)

    rows = range(len(lines))
    labels = {line.cells(separator)[0] for line in lines[:LONGEST_PREAMBLE] if not is_note(line)}

    def is_row(line: Line) -> bool:  # a cut-off row is as short as a note, but begins with a label
        return not is_note(line) or line.cells(separator)[0] in labels - {""}

    start = next(index for index in rows if not is_note(lines[index]))
    end = next(index for index in reversed(rows) if is_row(lines[index]))
    lines, header = lines[start : end + 1], lines[start].cells(separator)
    if not columns.is_header(header):
        return None, lines
    if not (body := [line for line in lines if line.text != lines[0].text]):  # joined files repeat their header
        raise InputError(f"{path} has a header but no rows.")
    width = len(body[0].cells(separator))
    if len(header) == width - 1 and body[0].cells(separator)[-1]:  # R writes no heading over its row names
        header = ["", *header]
    if any(header[width:]):
        raise InputError(f"Line {body[0].number} of {path} has {width} columns, but the header has {len(header)}.")
    return (header + [""] * width)[:width], body


def _parse(
    lines: list[Line], separator: str, width: int, used: list[int], text_columns: list[int], path: Path
) -> tuple[np.ndarray, dict[int, np.ndarray]]:
    """Every cell as a number (NaN for text), and the `text_columns` as they are written."""
    words: defaultdict[str, int] = defaultdict(count().__next__)
    as_text = {*text_columns, *set(range(width)) - set(used)}
    rows = (
        line.text if separator == "," or "," not in line.text else DECIMAL_COMMA.sub(".", line.text) for line in lines
    )
    try:
        numbers = np.loadtxt(
            rows,
            np.float32,
            comments=None,
            delimiter=None if separator == " " else separator,
            converters=dict.fromkeys(as_text, lambda cell: words[cell.strip()]),
            ndmin=2,
            max_rows=len(lines),  # allocates once
            quotechar='"',
        )
        if len(numbers) < len(lines):
            raise ValueError("a quote joins several lines")
    except ValueError:
        _explain(lines, separator, width, as_text, path)
        raise
    vocabulary = np.array(list(words), str)
    values = np.array([float(word) if is_number(word) else np.nan for word in words])
    values[abs(values) > np.finfo(np.float32).max] = np.nan
    codes = {column: numbers[:, column].astype(int) for column in as_text}
    for column, code in codes.items():
        numbers[:, column] = values[code]
    return numbers, {column: vocabulary[code] for column, code in codes.items()}


def _explain(lines: list[Line], separator: str, width: int, as_text: set[int], path: Path) -> None:
    """Find the line at fault, counted as an editor counts it."""
    for line in lines:
        if line.unclosed:
            raise InputError(f"Line {line.number} of {path} opens a quote that it does not close.")
        cells = line.cells(separator)
        if len(cells) != width:
            raise InputError(
                f"Line {line.number} of {path} has {len(cells)} columns, but line {lines[0].number} has {width}."
            )
        for column, cell in enumerate(cells):
            if column not in as_text and not is_number(cell if separator == "," else cell.replace(",", ".")):
                raise InputError(
                    f"Line {line.number}, column {column + 1} of {path} holds {cell!r}, not a pixel value."
                )


def _compact(numbers: np.ndarray, chosen: list[int]) -> np.ndarray:
    """Those columns, as uint8 if that loses nothing, which spares a large table several copies in float32."""
    with np.errstate(invalid="ignore"):
        small = numbers.astype(np.uint8)
    return (small if (small == numbers).all(axis=0)[chosen].all() else numbers).take(chosen, axis=1)


def _absent(texts: np.ndarray) -> np.ndarray:
    """The rows with an empty cell or, in a column of numbers, with what programs write in place of one."""
    words = np.unique(texts)
    numeric = 2 * sum(map(is_number, words)) >= len(words)
    absent = [word for word in words if not word or (numeric and STAND_IN.fullmatch(word))]
    return np.flatnonzero(np.isin(texts, absent))


def _labels(texts: np.ndarray) -> np.ndarray | None:
    words = np.unique(texts)
    if words.tolist() == [""]:
        return None
    return texts.astype(float) if all(map(is_number, words)) else texts
