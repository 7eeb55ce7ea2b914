"""Labels as people have them, brought to one form: whole numbers or names."""

import re
from collections import defaultdict
from unicodedata import normalize

import numpy as np

from jaxdigits.data.raw import Place, log
from jaxdigits.errors import InputError, reading

# How programs write a number. "01" and "1e1" are names.
PLAIN_NUMBER = re.compile(r"[-+]?((0|[1-9]\d*)(\.\d*)?|\d\.\d+[eE][-+]\d\d+)")
MIN_ROWS = 10  # to tell a stray word among numbers from a class
RARE = 4  # a spelling is a slip if another is this many times as common


def as_labels(labels: np.ndarray, source: str) -> np.ndarray:
    """(N,) of int32 or str, from a column, one-hot rows or whole floats."""
    if labels.dtype.kind not in "biufOSU":
        raise InputError(f"The labels of {source} must be names or whole numbers, not {labels.dtype}.")
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    elif _is_one_hot(labels):
        labels = labels.argmax(axis=1)
    if labels.ndim != 1:
        raise InputError(f"{source} needs one label for each image, but its labels have shape {labels.shape}.")
    if labels.dtype == object and (absent := [i for i, label in enumerate(labels) if label is None or label != label]):
        raise InputError(f"Image {absent[0]} of {source} has no label.")
    if labels.dtype.kind not in "biuf":
        with reading(f"the labels of {source}", "UTF-8 text"):
            return np.strings.decode(labels, "utf-8") if labels.dtype.kind == "S" else labels.astype(str)
    if labels.dtype.kind in "iu" and labels.min(initial=0) >= 0 and int(labels.max(initial=0)) < 2**31:
        return labels.astype(np.int32)
    numbers = labels.astype(np.float64)
    if len(bad := np.flatnonzero(~((numbers >= 0) & (numbers < 2**31) & (numbers == np.floor(numbers))))):
        raise InputError(
            f"Image {bad[0]} of {source} has label {numbers[bad[0]]:g}. A label is a name or a whole number from 0."
        )
    return numbers.astype(np.int32)


def are_soft(labels: np.ndarray) -> bool:
    """Whether each is a row that says more than one label would."""
    return labels.ndim == 2 and labels.shape[1] > 1 and not _is_one_hot(labels)


def _is_one_hot(labels: np.ndarray) -> bool:
    return labels.ndim == 2 and bool(np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all())


def natural_order(label: object) -> tuple[int, int, str]:
    """A sorting key that puts "2" before "10", and numbers before names."""
    text = str(label)
    return (0, int(text), text) if text.isdecimal() and len(text) < 100 else (1, 0, text)


def from_cells(cells: np.ndarray, place: Place) -> np.ndarray:
    """A table's labels (N,) as names, with "7.0" as "7" and "Five." as "five". `place` names a row for a message."""
    names, first, inverse, counts = np.unique(cells, return_index=True, return_inverse=True, return_counts=True)
    spelled = [normalize("NFKC", name) if name.isdecimal() else name for name in names.tolist()]
    numeric = [index for index, name in enumerate(spelled) if PLAIN_NUMBER.fullmatch(name)]
    words = [
        index for index, name in enumerate(spelled) if name and not (name.isdecimal() or PLAIN_NUMBER.fullmatch(name))
    ]
    for index in numeric:
        if (number := float(spelled[index])) >= 0 and number.is_integer():
            spelled[index] = str(int(spelled[index]) if spelled[index].isdecimal() else int(number))
        elif not words:
            raise InputError(
                f"{place(first[index])} has label {spelled[index]}. A label is a name or a whole number from 0."
            )
    if len(words) == 1 and counts[words[0]] == 1 and len(cells) > MIN_ROWS and numeric:
        raise InputError(
            f"{place(first[words[0]])} has the label {spelled[words[0]]!r}, and all other rows have numbers."
        )
    if not words:
        return np.array(spelled)[inverse]

    alike = defaultdict(list)
    for index in np.argsort(-counts, kind="stable").tolist():
        alike[_bare(spelled[index]).casefold()].append(index)
    cased = sum(len(key) == 1 and len(each) > 1 for key, each in alike.items()) > 1  # both cases of several letters
    for key, (usual, *others) in alike.items():
        for other in (other for other in others if spelled[other] != spelled[usual]):
            rare = RARE * counts[other] <= counts[usual]
            letters = len(key) == 1 and _bare(spelled[other]) != _bare(spelled[usual])
            if letters and (cased or not rare):
                continue
            if letters or not rare:
                raise InputError(
                    f"{place(first[other])} has the label {spelled[other]!r}, and other rows have {spelled[usual]!r}. "
                    "Spell them alike, or if they are two classes, give them names that differ more."
                )
            log.info("%s has the label %r, which is read as %r.", place(first[other]), spelled[other], spelled[usual])
            spelled[other] = spelled[usual]
    return np.array(spelled)[inverse]


def _bare(name: str) -> str:
    """Without doubled spaces, or the punctuation that ends a word."""
    return re.sub(r"(?<=\w)[.,;:!]+$", "", " ".join(name.split()))
