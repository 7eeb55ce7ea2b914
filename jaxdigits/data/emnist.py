"""EMNIST's two habits: its images are stored transposed, and its letters are numbered."""

from collections.abc import Sequence
from copy import replace
from pathlib import Path
from string import ascii_lowercase, ascii_uppercase, digits

import numpy as np

from jaxdigits.data.labels import as_labels
from jaxdigits.data.names import words
from jaxdigits.data.raw import RawData
from jaxdigits.errors import InputError, reading

MERGED = dict(enumerate(digits + ascii_uppercase + "abdefghnqrt"))
MAPPINGS = {
    "letters": dict(enumerate(ascii_uppercase, 1)),
    "byclass": dict(enumerate(digits + ascii_uppercase + ascii_lowercase)),
    "balanced": MERGED,
    "bymerge": MERGED,
}
MIN_IMAGES, SAMPLE = 4, 1000
CLEARLY, STANDARD_ERRORS = 0.05, 2.5  # by how much the ink's two spreads must differ, to show which way it stands


def lies_sideways(images: np.ndarray) -> bool | None:
    """Whether writing on plain paper (N, H, W, C) is transposed, since on average it is taller than it is wide.

    None if the images are too few or of another kind to show it.
    """
    if len(images) < MIN_IMAGES or images.shape[1] != images.shape[2] or images.dtype.kind not in "biuf":
        return None
    ink = images[:: -(-len(images) // SAMPLE)].astype(np.float64).mean(axis=3)
    ink = abs(ink - np.median(ink[:, [0, -1]][:, :, [0, -1]]))
    if not 10 * np.median(ink[:, [0, -1]][:, :, [0, -1]]) < ink.mean():  # the corners are not bare paper
        return None
    places, spreads = np.arange(ink.shape[1]), []
    for profile in (ink.sum(axis=2), ink.sum(axis=1)):
        weights = profile / np.maximum(profile.sum(axis=1, keepdims=True), 1e-9)
        spreads.append(np.sqrt((weights @ places**2 - (weights @ places) ** 2).clip(0)))
    wider = spreads[1] - spreads[0]
    clear = abs(wider.mean()) > max(CLEARLY * np.mean(spreads), STANDARD_ERRORS * wider.std() / len(wider) ** 0.5)
    return bool(wider.mean() > 0) if clear else None


def is_emnist(path: Path) -> bool:
    """By its name, or by that of one of EMNIST's sets with its mapping file."""
    found = words(path.name)
    return "emnist" in found or bool(mapping_of(found) and mapping_file(path))


def mapping_file(path: Path) -> Path | None:
    """The "SET-mapping.txt" beside a file whose name begins with that set's."""
    files = sorted(path.parent.glob("*[-_]mapping.txt", case_sensitive=False), reverse=True)
    return next((file for file in files if path.name.lower().startswith(file.name[:-12].lower())), None)


def read_mapping(path: Path) -> dict[int, str] | None:
    """The character for each label of an EMNIST file: from its mapping file, or else by the set's name."""
    if not (file := mapping_file(path)):
        return mapping_of(words(path.name))
    with reading(file, "EMNIST's labels and character codes"):
        rows = (line.split() for line in file.read_text("utf-8-sig").splitlines() if line.strip())
        return {int(label): chr(int(code)) for label, code, *_ in rows}


def mapping_of(names: Sequence[str]) -> dict[int, str] | None:
    return next((MAPPINGS[name] for name in names if name in MAPPINGS), None)


def with_characters(found: RawData, mapping: dict[int, str] | None, source: object) -> RawData:
    """With its numbered labels as characters."""
    if found.labels is None or mapping is None:
        return found
    values, inverse = np.unique(as_labels(found.labels, str(source)), return_inverse=True)
    if not all(str(value).isdecimal() for value in values):
        return found
    if unknown := [value for value in values if int(value) not in mapping]:
        raise InputError(f"{source} has the label {unknown[0]}, which EMNIST's mapping for that set lacks.")
    labels = np.array([mapping[int(value)] for value in values])[inverse]
    return replace(found, labels=labels, origin=f"{found.origin} and EMNIST's mapping", class_names=None)
