"""CSV and TSV files with one image in each row: a pixel in each column, or all of them in one cell."""

import re
from collections import defaultdict
from collections.abc import Sequence
from copy import replace
from itertools import batched, count, zip_longest
from pathlib import Path

import numpy as np

from jaxdigits.data.columns import Column, annotated, is_number
from jaxdigits.data.files import PICTURE_NAME
from jaxdigits.data.lines import HEAD, TOTAL, Line, check_row, read_lines
from jaxdigits.data.pixel_columns import MIN_PIXELS, alike_headings, from_header, from_values, is_header
from jaxdigits.data.pixels import square_shape
from jaxdigits.data.raw import Place, RawData, Request, log
from jaxdigits.errors import InputError, reading

DECIMAL_COMMA = re.compile(r"(?<=\d),(?=\d)")
PACKED = re.compile(r"\[?\s*[-+.\deE]+((,\s*|\s+)[-+.\deE]+){3,}\s*\]?")
MANY_COLUMNS = 32  # numbers that are pixels even beside a picture's name
CHUNK_BYTES = 2**21  # the text that is parsed at once, which keeps its numbers in the cache


def holds_pixels(path: Path) -> bool:
    """Whether a table has images in its rows, as opposed to file names or anything else."""
    with reading(path, "a UTF-8 table"):
        lines, separator = read_lines(path, HEAD)
        if not lines or _packed_cell(lines, separator):
            return bool(lines)
        rows = [line.cells(separator) for line in lines]
        widest = max(rows, key=lambda cells: sum(map(bool, cells)))
        numbers = max(sum(is_number(cell.replace(",", ".")) for cell in cells) for cells in rows[-5:])
        if numbers < MIN_PIXELS or numbers >= MANY_COLUMNS:
            return numbers >= MANY_COLUMNS or len(widest) >= MANY_COLUMNS
        patterned = not is_header(widest) or len(alike_headings(widest, [*range(len(widest))])) >= MIN_PIXELS
        return patterned and not any(PICTURE_NAME.search(cell) for cells in rows for cell in cells)


def read_table(path: Path, request: Request) -> RawData:
    """The images, with any labels, groups and splits."""
    with reading(path, "a UTF-8 table"):
        lines, separator = read_lines(path)
        if packed := _packed_cell(lines, separator):
            return _read_packed(lines, separator, *packed, request, path)
        if max((line.text.count(separator) for line in lines[:HEAD]), default=0) < MIN_PIXELS - 1:
            raise InputError(f"{path} is not a table with an image or a picture's name in each row.")
        return _read_wide(lines, separator, request, path)


def _read_wide(lines: list[Line], separator: str, request: Request, path: Path) -> RawData:
    header, lines = _body(lines, separator, path)
    width = len(lines[0].cells(separator))
    top = [header or [], *(line.cells(separator) for line in lines[:HEAD])]
    filled = [index for index, cells in enumerate(zip_longest(*top)) if any(cells) and index < width]
    used = list(range(filled[0], filled[-1] + 1))  # spreadsheets add empty columns at the sides
    pixels = from_header(header, used, path) if header else None
    doubtful = set(used) - set(pixels.columns) if pixels else {*used[:2], used[-1]}
    numbers, texts = _parse(lines, separator, width, doubtful | (set(range(width)) - set(used)), path)
    if _ends_in_total(numbers):
        log.info("Line %d of %s sums up the rows above it, so it is left out.", lines[-1].number, path)
        numbers, texts = numbers[:-1], {column: cells[:-1] for column, cells in texts.items()}

    def values(column: int) -> np.ndarray:
        return _as_numbers(texts[column]) if column in texts else numbers[:, column].astype(np.float32)

    def place(row: int | np.integer) -> str:
        return f"Line {lines[row].number} of {path}"

    origin = None
    if header and pixels:
        columns = [Column(header[column], texts[column]) for column in sorted(doubtful)]
    else:
        pixels, label = from_values(values, used, path)
        if request.labels:
            raise InputError(f"{path} has no headings, so it has no column {request.labels!r} for the labels.")
        columns = [] if label is None else [Column("label", texts[label])]
        origin = None if label is None else "the last column" if label == used[-1] else "the first column"
    for column in texts.keys() & set(pixels.columns):
        numbers = numbers.astype(np.result_type(numbers, _compact(values(column))), copy=False)
        numbers[:, column] = values(column)
    images = _finite(numbers.take(pixels.columns, axis=1), place)
    found = annotated(images.reshape(-1, *pixels.shape) if pixels.shape else images, columns, request, path, place)
    return replace(found, origin=origin) if origin and found.labels is not None else found


def _packed_cell(lines: Sequence[Line], separator: str) -> tuple[int, int] | None:
    """The line and the column of the first cell that holds a whole image, as FER2013's do."""
    for index, line in enumerate(lines[:HEAD] if separator != " " else ()):
        for column, cell in enumerate(line.cells(separator) if " " in line.text or '"' in line.text else ()):
            if PACKED.fullmatch(cell):
                return index, column
    return None


def _read_packed(lines: list[Line], separator: str, start: int, column: int, request: Request, path: Path) -> RawData:
    width = len(lines[start].cells(separator))
    above = [(n, cells) for n, line in enumerate(lines[:start]) if len(cells := line.cells(separator)) == width]
    worded = [(n, cells) for n, cells in above if not any(map(is_number, cells))]
    usual = [(n, cells) for n, cells in worded if "pixel" in cells[column].lower()]
    top, header = (usual or worded or [(-1, ["label"] * width)])[-1]
    lines = lines[start:] if top < 0 else [line for line in lines[top + 1 :] if line.text != lines[top].text]
    while sum(map(bool, last := lines[-1].cells(separator))) == 1 and not any(c[:1].isdecimal() for c in last):
        lines.pop()  # a note
    rows, packed = [], []
    for line in lines:
        check_row(line, cells := line.cells(separator), width, lines[0], path)
        packed.append(Line(line.number, cells.pop(column).strip("[]").replace(",", " ").strip() or "nothing"))
        rows.append(cells)
    length = len(packed[0].text.split())
    numbers, _ = _parse(packed, " ", length, set(), path)
    if not square_shape(length):
        raise InputError(f"The cells under {header[column]!r} in {path} have {length} pixels: no square image.")

    def place(row: int | np.integer) -> str:
        return f"Line {lines[row].number} of {path}"

    del header[column]
    columns = [Column(name, np.array(cells)) for name, *cells in zip(header, *rows, strict=True)]
    return annotated(_finite(numbers, place), columns, request, path, place)


def _body(lines: list[Line], separator: str, path: Path) -> tuple[list[str] | None, list[Line]]:
    """The header, if any, and the rows of data, without the titles above them and the totals and notes below."""
    head = [line.cells(separator) for line in lines[:HEAD]]
    width = max(sum(map(bool, cells)) for cells in head)

    def is_note(cells: list[str]) -> bool:
        cells = [cell for cell in cells if cell]
        return 2 * len(cells) < width and 2 * sum(map(is_number, cells)) <= len(cells)

    labels = {cells[0] for cells in head if not is_note(cells)} - {""}

    def is_row(line: Line) -> bool:  # a cut-off row is as short as a note, but begins with a label
        cells = line.cells(separator)
        total = next(filter(TOTAL.fullmatch, [*cells[:3], cells[-1]]), None)
        if total and sum(total in other.text for other in lines) == 1:
            log.info("Line %d of %s is a row of totals, so it is left out.", line.number, path)
            return False
        return not is_note(cells) or cells[0] in labels

    start = next(index for index, cells in enumerate(head) if not is_note(cells))
    end = next((index for index in reversed(range(start, len(lines))) if is_row(lines[index])), start)
    lines, header = lines[start : end + 1], head[start]
    if not is_header(header):
        return None, lines
    if not (body := [line for line in lines if line.text != lines[0].text]):  # joined files repeat their header
        raise InputError(f"{path} has a header but no rows.")
    width = len(body[0].cells(separator))
    if len(header) == width - 1 and body[0].cells(separator)[-1]:  # R writes no heading over its row names
        header = ["", *header]
    if any(header[width:]):
        check_row(body[0], [], 0, body[0], path)
        raise InputError(f"Line {body[0].number} of {path} has {width} columns, but the header has {len(header)}.")
    return (header + [""] * width)[:width], body


def _parse(
    lines: list[Line], separator: str, width: int, as_text: set[int], path: Path
) -> tuple[np.ndarray, dict[int, np.ndarray]]:
    """(N, width) numbers, as uint8 if that loses nothing, and the columns `as_text`, which are zero among those."""
    words: defaultdict[str, int] = defaultdict(count().__next__)
    converters = dict.fromkeys(as_text, lambda cell: words[cell.strip()])
    columns, chunks, codes = sorted(as_text), [], []
    dtype: type = np.int32  # whole numbers parse in half the time

    def load(chunk: Sequence[Line]) -> np.ndarray:
        rows = [x.text if separator == "," or "," not in x.text else DECIMAL_COMMA.sub(".", x.text) for x in chunk]
        delimiter = None if separator == " " else separator
        numbers: np.ndarray = np.loadtxt(
            rows, dtype, None, delimiter, converters, ndmin=2, max_rows=len(rows), quotechar='"'
        )
        if numbers.shape != (len(chunk), width):
            raise ValueError("its rows differ in length")
        return numbers

    for chunk in batched(lines, 1 + CHUNK_BYTES // len(lines[0].text), strict=False):
        while True:
            try:
                numbers = load(chunk)
                break
            except ValueError:
                if dtype is np.float32:
                    _explain(chunk, separator, width, lines[0], as_text, path)
                    raise
                dtype = np.float32
        codes.append(numbers[:, columns].astype(int))
        numbers[:, columns] = 0
        chunks.append(_compact(numbers))
    texts = np.array(list(words), str)[np.concatenate(codes).T]
    return np.concatenate(chunks), dict(zip(columns, texts, strict=True))


def _explain(lines: Sequence[Line], separator: str, width: int, first: Line, as_text: set[int], path: Path) -> None:
    """Find the line at fault."""
    for line in lines:
        check_row(line, cells := line.cells(separator), width, first, path)
        for column, cell in enumerate(cells):
            if column not in as_text and not is_number(cell if separator == "," else cell.replace(",", ".")):
                raise InputError(
                    f"Line {line.number}, column {column + 1} of {path} holds {cell!r}, not a pixel value."
                )


def _ends_in_total(numbers: np.ndarray) -> bool:
    """Whether the last row is the sum of the others, and so brighter than any image."""
    brightest = numbers.dtype != np.uint8 and len(numbers) > 2 and numbers[-1].max() > numbers[:-1].max()
    return bool(brightest and np.allclose(numbers[-1], numbers[:-1].sum(axis=0, dtype=np.float64), 1e-3, 1e-3))


def _as_numbers(cells: np.ndarray) -> np.ndarray:
    words, inverse = np.unique(cells, return_inverse=True)
    with np.errstate(over="ignore"):
        return np.array([float(word) if is_number(word) else np.nan for word in words], np.float32)[inverse]


def _compact(numbers: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        small = numbers.astype(np.uint8)
    return small if (small == numbers).all() else numbers.astype(np.float32, copy=False)


def _finite(pixels: np.ndarray, place: Place) -> np.ndarray:
    if pixels.dtype != np.uint8 and len(bad := np.flatnonzero(~np.isfinite(pixels).all(axis=1))):
        raise InputError(f"{place(bad[0])} has a pixel that is not a number.")
    return pixels
