"""Where a folder of pictures has its labels and groups: in a table, in the files' names, or in its subfolders."""

import re
from collections import defaultdict
from collections.abc import Sequence
from copy import replace
from pathlib import Path

import numpy as np

from jaxdigits.data.ck_plus import CK_PLUS, from_emotion_files
from jaxdigits.data.columns import named, possible_labels
from jaxdigits.data.files import is_note, is_picture
from jaxdigits.data.folders import from_folders
from jaxdigits.data.listings import Index, Listing, part_below, read_listing
from jaxdigits.data.names import is_only_a_split, part_of
from jaxdigits.data.raw import RawData, Request, as_objects, joined, log
from jaxdigits.errors import InputError, SettingError

FOLDERS = "folders"  # as `labels`: the subfolders are the classes, whatever they look like


def read_pictures(root: Path, files: list[Path], listings: Sequence[Listing], request: Request) -> dict[str, RawData]:
    """The pictures among the `files` below `root`, by split. `listings` are the tables that give their labels."""
    pictures = [file for file in files if not is_note(file)]
    if request.labels is None and not listings:
        parts = (from_emotion_files(files, pictures) or from_folders(root, pictures)).divided("train")
    elif request.labels is None or any(named(each.columns, request.labels) for each in listings):
        parts = _from_listings(root, pictures, listings, request)
    elif request.labels == FOLDERS:
        parts = from_folders(root, pictures, trusted=True).divided("train")
    else:
        parts = _from_names(root, [*filter(is_picture, pictures)], request.labels, listings)
    return {part: _grouped(found, request.groups) for part, found in parts.items()}


def find_listings(root: Path, files: list[Path], tables: Sequence[Path], request: Request) -> list[Listing]:
    """Of the `tables`, those that name the pictures and add to their folders. Any that are called after a split win."""
    if not tables or request.labels == FOLDERS or not (pictures := [*filter(is_picture, files)]):
        return []
    index = Index(root, pictures)
    for group in ([table for table in tables if part_of(table.name) or part_below(root, table)], tables):
        if listings := [listing for table in group if (listing := read_listing(table, index, required=False))]:
            return listings if request.labels or _overrule_folders(root, pictures, listings, request) else []
    return []


def _overrule_folders(root: Path, pictures: list[Path], listings: Sequence[Listing], request: Request) -> bool:
    """Whether the tables are needed. Refuse them if they and the folders could each give different classes."""
    try:
        folders = from_folders(root, pictures)
    except InputError:
        return True
    assert folders.labels is not None
    known = dict(zip(folders.images, folders.labels.tolist(), strict=True))
    pairs: defaultdict[str, list[tuple[str, str]]] = defaultdict(list)  # by heading: a picture's folder, and its cell
    for listing in listings:
        for column in possible_labels(listing.columns):
            rows = zip(listing.pictures, column.cells.tolist(), strict=True)
            for picture, cell in rows:
                if picture in known and cell:
                    pairs[column.heading].append((known[picture], cell))
    if len(set(known.values())) < 2:
        return True
    if pairs and not any(map(_same_classes, pairs.values())):
        raise InputError(
            f"The classes in {root} could be its folders, or the column {next(iter(pairs))!r} of {listings[0].path}. "
            "Say which, with --labels folders or --labels COLUMN (labels=)."
        )
    for listing in listings if pairs else ():
        found = listing.found(request)
        more = found.parts is not None or found.groups is not None or not known.keys() >= set(listing.pictures)
        if more and found.labels is not None:
            return True
    log.info("%s is not taken, since it adds no labels to the class folders.", listings[0].path)
    return False


def _same_classes(pairs: list[tuple[str, str]]) -> bool:
    """Whether two labellings differ only in what they call the classes."""
    first, second = zip(*pairs, strict=True)
    return first == second or len(set(pairs)) == len(set(first)) == len(set(second)) > 1


def _from_listings(
    root: Path, pictures: list[Path], listings: Sequence[Listing], request: Request
) -> dict[str, RawData]:
    pieces: dict[str, list[RawData]] = {}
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


def _from_names(root: Path, pictures: list[Path], pattern: str, listings: Sequence[Listing]) -> dict[str, RawData]:
    expression = _compiled(pattern, "labels")
    labels = np.array([_captured(expression, picture, len(root.parts)) or "" for picture in pictures], str)
    found = RawData(as_objects(pictures), labels, f"the pattern {pattern!r}", parts=_parts(root, pictures))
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


def _grouped(found: RawData, pattern: str | None) -> RawData:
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
