"""Where a folder of pictures has its labels and groups: in a table, in the files' names, or in its subfolders."""

import re
from collections.abc import Sequence
from contextlib import suppress
from copy import replace
from pathlib import Path

import numpy as np

from jaxdigits.data.ck_plus import CK_PLUS, from_emotion_files
from jaxdigits.data.columns import named
from jaxdigits.data.files import is_note, is_picture
from jaxdigits.data.folders import from_folders
from jaxdigits.data.found import Found, Request, as_objects, joined, log
from jaxdigits.data.listings import Index, Listing, part_below, read_listing
from jaxdigits.data.names import is_only_a_split, part_of
from jaxdigits.errors import InputError, SettingError

FOLDERS = "folders"  # as `labels`: the subfolders are the classes, whatever they look like


def read_pictures(root: Path, files: list[Path], listings: Sequence[Listing], request: Request) -> dict[str, Found]:
    """The pictures among the `files` below `root`, by split. `listings` are the tables that name them."""
    pictures = [file for file in files if not is_note(file)]
    if request.labels is None and not listings:
        parts = (from_emotion_files(files, pictures) or from_folders(root, pictures)).divided("train")
    elif request.labels is None or any(named(each.columns, request.labels) for each in listings):
        parts = _agreeing_folders(root, pictures, listings, request) or _from_listings(
            root, pictures, listings, request
        )
    elif request.labels == FOLDERS:
        parts = from_folders(root, pictures, trusted=True).divided("train")
    else:
        parts = _from_names(root, [*filter(is_picture, pictures)], request.labels, listings)
    return {part: _grouped(found, request.groups) for part, found in parts.items()}


def find_listings(root: Path, files: list[Path], tables: Sequence[Path]) -> list[Listing]:
    """Of the `tables`, those that name the pictures. If some are called after a split, only those."""
    if not tables or not (pictures := [*filter(is_picture, files)]):
        return []
    index = Index(root, pictures)
    for group in ([table for table in tables if part_of(table.name) or part_below(root, table)], tables):
        if listings := [listing for table in group if (listing := read_listing(table, index, required=False))]:
            return listings
    return []


def _agreeing_folders(
    root: Path, pictures: list[Path], listings: Sequence[Listing], request: Request
) -> dict[str, Found]:
    """The class folders, if the tables add nothing to them. A folder's name says more than a class's number."""
    with suppress(InputError):
        listed = [each.found(request) for each in listings]
        if request.labels or any(each.parts is not None or each.groups is not None for each in listed):
            return {}
        found = from_folders(root, pictures)
        assert found.labels is not None
        assert found.parts is not None
        known = dict(zip(found.images, zip(found.labels.tolist(), found.parts.tolist(), strict=True), strict=True))
        for listing, each in zip(listings, listed, strict=True):
            rows = [known.get(picture, ("", "")) for picture in listing.pictures]
            classes = [name for name, _ in rows]
            columns = [column.cells for column in listing.columns] if each.labels is None else [each.labels]
            if not all(name and listing.part in (None, part) for name, part in rows):
                return {}
            if not any(_same_classes(classes, cells.tolist()) for cells in columns):
                return {}
        for listing in listings:
            log.info("%s is not taken, since it agrees with the class folders.", listing.path)
        return found.divided("train")
    return {}


def _same_classes(a: list[str], b: list[str]) -> bool:
    """Whether two lists of labels differ only in what they call the classes."""
    return a == b or len({*zip(a, b, strict=True)}) == len({*a}) == len({*b}) > 1


def _from_listings(root: Path, pictures: list[Path], listings: Sequence[Listing], request: Request) -> dict[str, Found]:
    pieces: dict[str, list[Found]] = {}
    owners: dict[str, Path] = {}
    for listing in listings:
        found = listing.found(request)
        if found.parts is None and not listing.part:
            found = replace(found, parts=_parts(root, listing.pictures))
        for part, piece in found.divided(listing.part or "train").items():
            if (rival := owners.setdefault(part, listing.path)) != listing.path:
                raise InputError(f"Both {rival} and {listing.path} list {part} pictures. Name one of them as the data.")
            pieces.setdefault(part, []).append(piece)
    listed = {picture for listing in listings for picture in listing.pictures}
    if unlisted := [picture for picture in pictures if picture not in listed and is_picture(picture)]:
        log.info("%s is in no table, so it is left out, as are %d more pictures.", unlisted[0], len(unlisted) - 1)
    return {part: joined(each, root) for part, each in pieces.items()}


def _from_names(root: Path, pictures: list[Path], pattern: str, listings: Sequence[Listing]) -> dict[str, Found]:
    expression = _compiled(pattern, "labels")
    labels = np.array([_captured(expression, picture, len(root.parts)) or "" for picture in pictures], str)
    found = Found(as_objects(pictures), labels, f"the pattern {pattern!r}", parts=_parts(root, pictures))
    if not labels.any():
        columns = ", ".join(repr(column.heading) for each in listings for column in each.columns)
        nor = f", and is none of the columns {columns}" * bool(columns)
        raise InputError(f"The labels pattern {pattern!r} matches no picture below {root}{nor}.")
    for part, piece in (parts := found.divided("train")).items():
        if (piece.labels is None and part == "train") or (piece.labels is not None and not piece.labels.all()):
            missed = piece.images[0 if piece.labels is None else np.argmax(piece.labels == "")]
            raise InputError(f"The labels pattern {pattern!r} does not match {missed}.")
    return parts


def _parts(root: Path, pictures: Sequence[Path]) -> np.ndarray:
    """Each picture's split, by its folders. Beside no training folder, "test_tube" is not a split."""
    folders = {picture.parent: picture.parts[len(root.parts) : -1] for picture in pictures}
    has_train = any(part_of(name) == "train" for names in folders.values() for name in names)
    parts = {
        folder: next(
            (part_of(name) for name in names if part_of(name) and (has_train or is_only_a_split(name))), "train"
        )
        for folder, names in folders.items()
    }
    return np.array([parts[picture.parent] for picture in pictures])


def _grouped(found: Found, pattern: str | None) -> Found:
    """With groups from the files' names, unless a table gave them."""
    if found.groups is not None or pattern == "none":
        return found
    if pattern is None and not any(CK_PLUS.search(picture.name) for picture in found.images):
        return found
    expression, groups = CK_PLUS if pattern is None else _compiled(pattern, "groups"), []
    for picture in found.images:
        if (group := _captured(expression, picture, max(len(picture.parts) - 3, 0))) is None and pattern:
            raise InputError(f"The groups pattern {pattern!r} does not match {picture}.")
        groups.append(str(picture) if group is None else group)
    return replace(found, groups=np.array(groups))


def _compiled(pattern: str, role: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except re.PatternError as error:
        raise SettingError(f"The {role} pattern {pattern!r} is not a regular expression: {error}.") from None


def _captured(expression: re.Pattern[str], picture: Path, depth: int) -> str | None:
    """The first capture in the picture's name, or else in its path from `depth` on."""
    match = expression.search(picture.name) or expression.search("/".join(picture.parts[depth:]))
    return match and (match[min(1, expression.groups)] or "")
