"""The columns of a table that are not pixels: which is the label, the group and the split."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxdigits.data.labels import from_cells
from jaxdigits.data.names import is_only_a_split, part_of, words
from jaxdigits.data.raw import Place, RawData, Request, log
from jaxdigits.data.weights import WEIGHTS
from jaxdigits.errors import InputError

LABEL_NAMES = {"label", "labels", "class", "classid", "classname", "target", "digit", "category", "emotion"}
INDEX_NAMES = {"", "id", "index", "imageid", "row", "unnamed0", "file", "filename", "path", "filepath", "imagepath"}
GROUP_NAMES = {"group", "groups"}
SPLIT_NAMES = {"split", "usage", "partition", "subset"}
NO_LABEL = re.compile(
    r"x|writer|author|subject|person|patient|user|age|fold|weight|notes?|comments?|date|time|page|col(umn)?"
    r"|width|height|size|url|licen[cs]e|roi\w*|\w+id"
)
STAND_IN = re.compile(r"nan|n/?a|null|none|-?inf|#.+|\?|total|sum|mean|average", re.IGNORECASE)
USAGES = {"publictest": "validation", "privatetest": "test"}  # FER2013's competitors tuned on its public test set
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
) -> RawData:
    """The images with the labels, groups and splits in `columns`. A `listing` has pictures' names, and no pixels."""
    if not request.labelled:
        return RawData(images)
    group = (
        named(columns, request.groups) if request.groups else next((c for c in columns if c.name in GROUP_NAMES), None)
    )
    split = _split([column for column in columns if not request.labels or column.name != plain(request.labels)])
    rest = [column for column in columns if column is not split and column is not group]
    label = named(columns, request.labels) if request.labels else _label(rest, listing)
    parts = _parts(split, place) if split else None
    groups = _complete(group, "group", None, place) if group else None
    if label is None or not label.cells.any():
        return RawData(images, None, _why_none(rest, request, table) if label is None else "", groups, parts)
    if weights := next((c for c in rest if c is not label and c.name in map(plain, WEIGHTS)), None):
        log.info(
            "The column %r of %s is left out. To weight the loss, use load_data's weights=.", weights.heading, table
        )
    labels = from_cells(_complete(label, "label", parts, place), place)
    return RawData(images, labels, f"the column {label.heading!r}", groups, parts)


def parts_in(columns: Sequence[Column], place: Place) -> np.ndarray | None:
    """Each row's split (N,), if a column has that."""
    return _parts(split, place) if (split := _split(columns)) else None


def _split(columns: Sequence[Column]) -> Column | None:
    return next(filter(_holds_splits, columns), None)


def possible_labels(columns: Sequence[Column]) -> list[Column]:
    """The columns that are called a label, or else all that may be one."""
    called = [column for column in columns if column.name in LABEL_NAMES]
    others = [c for c in columns if c.name not in INDEX_NAMES | GROUP_NAMES and not NO_LABEL.fullmatch(c.name)]
    return called or [column for column in others if not _holds_splits(column)]


def _label(columns: Sequence[Column], listing: bool) -> Column | None:
    """The column that is called one. Else the only other column of a listing, or one that numbers classes."""
    if len(candidates := possible_labels(columns)) != 1:
        return None
    if (only := candidates[0]).name in LABEL_NAMES:
        return only
    values = np.unique(only.cells).tolist()
    repeats = len(values) <= max(len(only.cells) / 2, 10)
    if all(is_number(value) or not value for value in values):  # classes count from 0 or 1, and coordinates jump
        plausible = all(float(x or 0).is_integer() and float(x or 0) <= max(2 * len(values), 10) for x in values)
    else:
        plausible = only.name == "y"
    alone = sum(column.name not in INDEX_NAMES for column in columns) == 1
    return only if alone and (listing or (repeats and plausible)) else None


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
    """By its heading, or under any other heading but a label's, by the words in most of its cells."""
    if SPLIT_NAMES & set(words(column.heading)) or _flags(column):
        return bool(column.cells.any())
    parts = [
        part_of(cell) if is_only_a_split(cell) else None
        for cell in column.cells[:: 1 + len(column.cells) // 200].tolist()
    ]
    return column.name not in LABEL_NAMES and "train" in parts and 2 * parts.count(None) < len(parts)


def _flags(column: Column) -> str | None:
    """The split of a heading such as "is_test"."""
    return part_of(column.heading) if words(column.heading)[:1] == ["is"] else None


def _parts(column: Column, place: Place) -> np.ndarray:
    values, first, inverse = np.unique(column.cells, return_index=True, return_inverse=True)
    known = dict(USAGES)
    if flagged := _flags(column):
        other = "test" if flagged == "train" else "train"
        known = dict.fromkeys(("1", "true", "yes"), flagged) | dict.fromkeys(("0", "false", "no"), other)
    parts = [known.get(plain(value)) or part_of(value) for value in values.tolist()]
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
