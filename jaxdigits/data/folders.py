"""Folders of pictures with one subfolder for each class."""

import re
import zlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from jaxdigits.data.fitting import Shape, working_size
from jaxdigits.data.found import Found, OnProgress, check_size, log
from jaxdigits.data.pictures import is_junk, picture_files, picture_size, read_fitted
from jaxdigits.errors import InputError, SettingError

CK_PLUS = re.compile(r"(S\d{3})_\d{3}_\d{8}", re.IGNORECASE)  # subject, clip, frame


def read_folders(
    roots: Mapping[str, Path], shape: Shape | None, groups: str | None, on_progress: OnProgress
) -> dict[str, Found]:
    """One root for each split. `groups` is a regular expression that finds the group in a file's name."""
    listings = {part: listing for part, root in roots.items() if (listing := _listing(root, part == "train"))}
    if not (paths := [path for listing in listings.values() for path in listing]):
        return {}
    size = shape or (*working_size(np.array([picture_size(path) for path in paths])), 3)
    check_size([len(paths), *size], 1, next(iter(roots.values())))
    images, problems = np.zeros((len(paths), *size), np.uint8), []
    for index, path in enumerate(paths):
        try:
            images[index] = read_fitted(path, size)
        except InputError as error:
            problems.append(str(error))
        on_progress("Reading pictures", index + 1, len(paths))
    if problems:
        more = f" {len(problems) - 3} more files cannot be read." if len(problems) > 3 else ""
        raise InputError(f"{' '.join(problems[:3])}{more} Mend or remove what is named.")
    if shape is None and (images == images[..., :1]).all():
        images = images[..., :1]
    pieces = np.split(images, np.cumsum([len(listing) for listing in listings.values()])[:-1])
    return {part: _found(piece, listings[part], groups) for part, piece in zip(listings, pieces, strict=True)}


def _found(images: np.ndarray, listing: dict[Path, str], groups: str | None) -> Found:
    labels, files = np.array(list(listing.values())), np.array(list(map(str, listing)))
    ids = np.array([zlib.crc32(path.read_bytes()) for path in listing], np.uint32)
    return Found(images, labels, _groups(list(listing), groups), files, ids)


def _listing(root: Path, required: bool) -> dict[Path, str]:
    """Each picture's class name."""
    files = picture_files(root)
    loose = [path for path in files if path.parent == root]
    if len(loose) == len(files) and not required:
        log.info("%s has no class folders with pictures, so it is left out.", root)
        return {}
    if len(loose) == len(files):
        raise InputError(f"{root} holds no data set. Give each class a subfolder of pictures, such as {root / 'cat'}.")
    if loose:
        raise InputError(f"{loose[0]} is in no class folder. Move it into one, or out of {root}.")
    listing = {path: path.relative_to(root).parts[0] for path in files}
    for name in {path.name for path in root.iterdir() if path.is_dir() and not is_junk(path)} - set(listing.values()):
        log.info("%s has no pictures, so it is not a class.", root / name)
    return listing


def _groups(paths: list[Path], pattern: str | None) -> np.ndarray | None:
    if pattern == "none" or (pattern is None and not any(CK_PLUS.search(path.name) for path in paths)):
        return None
    try:
        expression = CK_PLUS if pattern is None else re.compile(pattern)
    except re.error as error:
        raise SettingError(f"The groups pattern {pattern!r} is not a regular expression: {error}.") from None
    found = []
    for path in paths:
        match = expression.search(path.name) or expression.search("/".join(path.parts[-3:]))
        if not match and pattern:
            raise InputError(f"The groups pattern {pattern!r} does not match {path}.")
        found.append(match[min(1, expression.groups)] or "" if match else str(path))
    return np.array(found)
