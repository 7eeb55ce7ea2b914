"""Pictures whose class is the name of their folder. A layout whose folders may be something else is refused."""

import filecmp
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path

import numpy as np

from jaxdigits.data.ck_plus import CK_PLUS
from jaxdigits.data.files import is_picture
from jaxdigits.data.names import FILLERS, is_only_a_split, part_of, words
from jaxdigits.data.raw import RawData, as_objects, log
from jaxdigits.errors import InputError

NO_CLASS = {"test", "testing", "val", "validation", "holdout", "unlabeled", "unlabelled"}  # in any part of a name
UNLABELLED = {"unsorted", "pred", "predict"}
PIECE = re.compile(r"(^|[\W_])(part|batch|fold|shard|chunk)[\W_]?\d+$", re.IGNORECASE)
REMEDY = (
    "Give the labels in a table of file names, or as a pattern for those names with --labels (labels=). "
    "If these folders are the classes, pass --labels folders."
)

type Entry = tuple[Path, str, str]  # a picture, its split and its class


@dataclass(frozen=True)
class Folder:
    """`pictures` are all those below it, at any depth."""

    path: Path
    pictures: list[Path]

    @property
    def name(self) -> str:
        return self.path.name

    @cached_property
    def loose(self) -> list[Path]:
        depth = len(self.path.parts) + 1
        return [picture for picture in self.pictures if len(picture.parts) == depth and is_picture(picture)]

    @cached_property
    def folders(self) -> list[Folder]:
        below, depth = defaultdict(list), len(self.path.parts)
        for picture in self.pictures:
            if len(parts := picture.parts) > depth + 1:
                below[parts[depth]].append(picture)
        return [Folder(self.path / name, pictures) for name, pictures in below.items()]

    @cached_property
    def unwrapped(self) -> Folder:
        """Past the folders that hold only one more folder of folders, as archives unpack."""
        wraps = len(self.folders) == 1 and self.folders[0].folders and not self.loose
        return self.folders[0].unwrapped if wraps else self

    @cached_property
    def names(self) -> set[str]:
        return {folder.name for folder in self.folders}


def from_folders(root: Path, pictures: list[Path], trusted: bool = False) -> RawData:
    """The pictures below `root`, with their classes and splits. `trusted` folders are classes whatever their names."""
    if not (entries := list(_splits(Folder(root, pictures), trusted))):
        raise InputError(f"{root} holds no data set. Give each class a subfolder of pictures.")
    paths, parts, labels = zip(*entries, strict=True)
    return RawData(as_objects(paths), np.array(labels), "the folders' names", parts=np.array(parts))


def _splits(root: Folder, trusted: bool) -> Iterator[Entry]:
    folders = _without_copies(root)
    # A folder called "train" that holds only pictures, beside other folders, is the class of trains.
    has_train = any(part_of(folder.name) == "train" and folder.folders for folder in folders)
    splits = [f for f in folders if part_of(f.name) and (has_train or (is_only_a_split(f.name) and f.folders))]
    rest = [folder for folder in folders if not any(folder is split for split in splits)]
    if len(folders) == 1 and folders[0].folders and not splits:
        _leave_out(root.loose)
        yield from _splits(folders[0], trusted)
        return
    if has_train and len(splits) == 1 and any(f.folders and not f.names & splits[0].unwrapped.names for f in rest):
        if not trusted:
            raise InputError(
                f"{splits[0].path} could be a class, or the training split. Name it alone for the latter. {REMEDY}"
            )
        has_train, splits, rest = False, [], folders
    if has_train or not rest:
        _leave_out(root.loose)
        for folder in rest:
            log.info("%s is not taken as training, validation or test data, so it is left out.", folder.path)
    else:
        yield from _classes(Folder(root.path, root.loose + [p for f in rest for p in f.pictures]), "train", trusted)
    if not folders:
        yield from _classes(root, "train", trusted)
    taken: dict[str | None, Folder] = {}
    for folder in splits:
        if (rival := taken.setdefault(part := part_of(folder.name), folder)) is not folder:
            raise InputError(f"Both {rival.path} and {folder.path} look like {part} data. Name one, or move one away.")
        yield from _classes(folder, part or "train", trusted)


def _classes(folder: Folder, part: str, trusted: bool) -> Iterator[Entry]:
    if part == "train" or folder.unwrapped.folders[1:] or all(_is_no_class(each, folder) for each in folder.folders):
        folder = folder.unwrapped  # but a test split may have just one class
    if (
        part != "train"
        and all(_is_no_class(each, folder) for each in folder.folders)
        and not (trusted and folder.folders)
    ):
        log.info("%s has no class folders with pictures, so it is left out.", folder.path)
        return
    if not folder.folders:
        raise InputError(
            f"{folder.path} holds no data set. Give each class a subfolder of pictures, such as {folder.path / 'cat'}; "
            "or give the labels in a table of file names, or as a pattern for those names with --labels (labels=)."
        )
    if folder.loose:
        raise InputError(f"{folder.loose[0]} is in no class folder. Move it into one, or out of {folder.path}.")
    if not trusted:
        _check_classes(folder)
    for each in folder.folders:
        inner = {f.name: part_of(f.name) for f in each.folders if is_only_a_split(f.name) and part == "train"}
        depth = len(each.path.parts)
        yield from ((picture, inner.get(picture.parts[depth]) or part, each.name) for picture in each.pictures)


def _check_classes(folder: Folder) -> None:
    for each in folder.folders:
        if _is_no_class(each, folder):
            raise InputError(
                f"{folder.path} holds no data set that is clear: {each.name!r} does not look like a class. {REMEDY}"
            )
        if len(each.unwrapped.names & folder.names) > 1:
            raise InputError(f"{each.path} holds the class folders again. Move it away, or call it test or validation.")
    inner = [{name for name in each.unwrapped.names if not is_only_a_split(name)} for each in folder.folders]
    repeated = [name for name, count in Counter(chain(*inner)).items() if 2 * count > len(inner)]
    if len(repeated) > 1 and len(inner) > 1:
        raise InputError(
            f"In {folder.path}, the classes could be the folders, such as {folder.folders[0].name!r}, or the folders "
            f"within them, such as {min(repeated)!r}. For the latter, pass --labels '/([^/]+)/[^/]+$'. {REMEDY}"
        )


def _is_no_class(folder: Folder, parent: Folder) -> bool:
    """A split, a piece of a larger set, unlabelled pictures or a CK+ subject. A lone "train" or "valid" is a class."""
    found, subject = set(words(folder.name)), CK_PLUS.search(folder.pictures[0].name)
    return bool(
        found & NO_CLASS
        or (is_only_a_split(folder.name) and sum(map(is_only_a_split, parent.names)) > (len(parent.names) > 1))
        or (found and found <= FILLERS | UNLABELLED)
        or PIECE.search(folder.name)
        or (folder.name == parent.name and len(parent.names) == 1)
        or (subject and subject[1] == folder.name)
    )


def _without_copies(root: Folder) -> list[Folder]:
    """Without any folder that repeats the class folders beside it or in an earlier one, as some archives do."""
    kept: list[Folder] = []
    earlier: dict[object, Path] = {}
    for folder in root.folders:
        inner = folder.unwrapped
        first = earlier.setdefault((frozenset(inner.names), len(inner.pictures), inner.pictures[0].name), inner.path)
        places = {root.path, first} - {inner.path}
        if len(inner.folders) > 1 and not part_of(folder.name) and any(_repeats(inner, place) for place in places):
            log.info("%s is a second copy of the same pictures, so it is left out.", folder.path)
        else:
            kept.append(folder)
    return kept


def _repeats(folder: Folder, place: Path) -> bool:
    twins = ((picture, place / picture.relative_to(folder.path)) for picture in folder.pictures)
    return all(twin.is_file() and filecmp.cmp(picture, twin, shallow=False) for picture, twin in twins)


def _leave_out(loose: list[Path]) -> None:
    if loose:
        log.info("%s is in no class folder, so it is left out, with any picture beside it.", loose[0])
