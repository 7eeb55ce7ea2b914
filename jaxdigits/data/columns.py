"""The columns of a table that are not pixels: which is the label, the group and the split."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxdigits.data.found import Found, Place, Request
from jaxdigits.data.labels import from_cells
from jaxdigits.data.names import part_of
from jaxdigits.errors import InputError

LABEL_NAMES = {"label", "labels", "class", "classid", "classname", "target", "digit", "category", "emotion"}
INDEX_NAMES = {"", "id", "index", "imageid", "row", "unnamed0", "file", "filename", "path", "filepath", "imagepath"}
GROUP_NAMES = {"group", "groups"}
SPLIT_NAMES = {"split", "usage", "partition", "subset"}
NO_LABEL = re.compile(r"x|writer|author|subject|person|patient|user|age|fold|weight|notes?|comments?|date|time|\w+id")
STAND_IN = re.compile(r"nan|n/?a|null|none|-?inf|#.+|\?|total|sum|mean|average", re.IGNORECASE)
MAX_LISTED = 8


class Column(NamedTuple):
    """`cells` is (N,) of text."""

    heading: str
    cells: np.ndarray

    @property
    def name(self) -> str:
        return plain(self.heading)


def plain(heading: str) -> str:
    """In lower case, and with no punctuation but that between two numbers."""
    return re.sub(r"(?<!\d)[\W_]|[\W_](?!\d)", "", heading.casefold())


def is_number(cell: str) -> bool:
    """Unlike `float`, this refuses "nan", "inf" and "1_0"."""
    return re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", cell) is not None


def named(columns: Sequence[Column], heading: str) -> Column | None:
    """The column with that heading, whatever its case and punctuation."""
    alike = [column for column in columns if column.name == plain(heading)]
    return next((column for column in alike if column.heading == heading), alike[0] if alike else None)


def annotated(
    images: np.ndarray, columns: Sequence[Column], request: Request, table: object, place: Place, listing: bool = False
) -> Found:
    """The images with the labels, groups and splits in `columns`. A `listing` has pictures' names, and no pixels."""
    if not request.labelled:
        return Found(images)
    group = (
        named(columns, request.groups) if request.groups else next((c for c in columns if c.name in GROUP_NAMES), None)
    )
    split = _split([column for column in columns if not request.labels or column.name != plain(request.labels)])
    rest = [column for column in columns if column is not split and column is not group]
    label = named(columns, request.labels) if request.labels else _label(rest, listing)
    parts = _parts(split, place) if split else None
    groups = _complete(group, "group", None, place) if group else None
    if label is None or not label.cells.any():
        return Found(images, None, _why_none(rest, request, table) if label is None else "", groups, parts)
    labels = from_cells(_complete(label, "label", parts, place), place)
    return Found(images, labels, f"the column {label.heading!r}", groups, parts)


def parts_in(columns: Sequence[Column], place: Place) -> np.ndarray | None:
    """Each row's split (N,), if a column has that."""
    return _parts(split, place) if (split := _split(columns)) else None


def _split(columns: Sequence[Column]) -> Column | None:
    return next(filter(_holds_splits, columns), None)


def _label(columns: Sequence[Column], listing: bool) -> Column | None:
    """The column that is called one. Else the only other column of a listing, or one of class numbers."""
    if called := [column for column in columns if column.name in LABEL_NAMES]:
        return called[0] if len(called) == 1 else None
    others = [column for column in columns if column.name not in INDEX_NAMES]
    if len(others) != 1 or NO_LABEL.fullmatch(others[0].name):
        return None
    values = np.unique(others[0].cells).tolist()
    repeats = len(values) <= max(len(others[0].cells) / 2, 10)
    numbered = all(re.fullmatch(r"\d*(\.0*)?", value) for value in values)
    return others[0] if listing or (repeats and (numbered or others[0].name == "y")) else None


def _why_none(columns: Sequence[Column], request: Request, table: object) -> str:
    headings = [repr(column.heading) for column in columns if column.name not in INDEX_NAMES]
    choices = ", ".join(headings[:MAX_LISTED]) + ", ..." * (len(headings) > MAX_LISTED)
    if request.labels:
        return f"{table} has no column {request.labels!r} for the labels." + f" It has {choices}." * bool(choices)
    if not choices:
        return ""
    return (
        f"In {table}, no one column is plainly the label. If it is {'one of ' * (len(headings) > 1)}{choices}, "
        "say so with --labels COLUMN (labels=), or give that column alone the heading 'label'."
    )


def _holds_splits(column: Column) -> bool:
    """By its heading, or under any other heading but a label's, by its words."""
    if column.name in SPLIT_NAMES:
        return bool(column.cells.any())
    if column.name in LABEL_NAMES or not part_of(str(column.cells[0])):
        return False
    values = np.unique(column.cells).tolist()
    return len(values) <= 4 and all(map(part_of, values)) and "train" in map(part_of, values)


def _parts(column: Column, place: Place) -> np.ndarray:
    values, first, inverse = np.unique(column.cells, return_index=True, return_inverse=True)
    # FER2013's public test set is the one that its competitors tuned on.
    parts = ["validation" if plain(value) == "publictest" else part_of(value) for value in values.tolist()]
    parts = ["test" if plain(value) == "privatetest" else part for value, part in zip(values, parts, strict=True)]
    if None in parts:
        raise InputError(
            f"{place(first[parts.index(None)])} has {str(values[parts.index(None)])!r} under {column.heading!r}. "
            "Write train, validation or test there, or remove that column."
        )
    return np.array(parts)[inverse]


def _complete(column: Column, role: str, parts: np.ndarray | None, place: Place) -> np.ndarray:
    """The cells. Refuse one that is empty or, among numbers, a program's stand-in, unless a whole split has none."""
    values = np.unique(column.cells).tolist()
    numeric = 2 * sum(map(is_number, values)) >= len(values)
    absent = np.isin(column.cells, [value for value in values if not value or (numeric and STAND_IN.fullmatch(value))])
    withheld = np.zeros(len(absent), bool)
    for part in ("validation", "test") if parts is not None else ():
        withheld |= (parts == part) & (absent | (column.cells == "-1"))[parts == part].all()
    if len(rows := np.flatnonzero(absent & ~withheld)):
        raise InputError(f"{place(rows[0])} has no {role}, but {str(column.cells[rows[0]])!r}.")
    return np.where(withheld, "", column.cells)
