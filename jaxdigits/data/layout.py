"""What in a folder is training, validation or test data, going by the names and the nesting."""

import re
from collections.abc import Iterable
from pathlib import Path

from jaxdigits.data import archives, idx
from jaxdigits.data.found import PART_WORDS, log
from jaxdigits.data.pictures import is_junk
from jaxdigits.errors import InputError

TABLES = (".csv", ".tsv", ".csv.gz", ".tsv.gz")
ARRAYS = (".npz", ".npy", ".mat")
USUAL_PICTURES = (".png", ".jpg", ".jpeg")


def is_data_file(path: Path) -> bool:
    """Whether the name is that of a table or an array of images, as opposed to one picture."""
    return path.name.lower().endswith(TABLES + ARRAYS) or idx.NAME.fullmatch(path.name) is not None


def find_parts(path: Path) -> dict[str, Path]:
    """For each split, a data file or a folder of class folders. Whatever else is there is reported."""
    if not path.is_dir():
        return {"train": path}
    folders, files = _entries(path)
    named = [folder for folder in folders if _part(folder)]
    # A folder called "train" that holds only pictures, beside other folders, is the class of trains.
    if named and (named == folders or any(_part(folder) == "train" and any(_entries(folder)) for folder in named)):
        chosen = {part: _sole_file(folder) or folder for part, folder in _by_part(named).items()}
    elif len(folders) == 1 and not files and any(_entries(folders[0])):
        chosen, folders = find_parts(folders[0]), []  # as an archive unpacks
    elif not files or (len(folders) > 1 and all(map(_pictures, folders))):
        chosen, folders = {"train": path}, []
    elif len({_spelling(file) for file in files}) == 1:
        chosen, folders = {"train": files[0]}, []
    elif chosen := _by_part(files):
        folders = []
    else:
        raise InputError(f"{path} holds several data files, and none is called train or test. Name one.")
    taken = {(entry.parent, _spelling(entry)) for choice in chosen.values() for entry in (choice, choice.parent)}
    for entry in [*folders, *files]:
        if (path, _spelling(entry)) not in taken:
            log.info("%s is not taken as training, validation or test data, so it is left out.", entry)
    if path not in chosen.values() and (loose := _pictures(path)):
        log.info("%s is in no class folder, so it is left out, with any picture beside it.", loose[0])
    return chosen


def _entries(folder: Path) -> tuple[list[Path], list[Path]]:
    """The subfolders and the files of images. Kaggle's MNIST repeats each IDX file in a folder of the same name."""
    entries = sorted(entry for entry in folder.iterdir() if not is_junk(entry))
    files = [entry for entry in entries if is_data_file(entry) and entry.is_file()]
    files = [file for file in files if not (idx.holds_labels(file) or archives.holds_labels(file))]
    return [entry for entry in entries if entry.is_dir() and not (files and idx.NAME.fullmatch(entry.name))], files


def _sole_file(folder: Path) -> Path | None:
    folders, files = _entries(folder)
    return files[0] if len(files) == 1 and not folders and not _pictures(folder) else None


def _pictures(folder: Path) -> list[Path]:
    return [entry for entry in folder.iterdir() if entry.suffix.lower() in USUAL_PICTURES and not is_junk(entry)]


def _part(path: Path) -> str | None:
    """One role for each name: "train_val.csv" is training data and nothing else."""
    words = {word.lower() for word in re.findall(r"t10k|[A-Z]?[a-z]+|[A-Z]+", path.name)}
    return next((part for part, known in PART_WORDS.items() if words & set(known)), None)


def _by_part(paths: Iterable[Path]) -> dict[str, Path]:
    chosen: dict[str, Path] = {}
    for path in paths:
        if (part := _part(path)) and _spelling(rival := chosen.setdefault(part, path)) != _spelling(path):
            raise InputError(f"Both {rival} and {path} look like {part} data. Name one, or move one away.")
    return chosen


def _spelling(path: Path) -> str:
    """Equal for a file and its zipped copy."""
    return path.name.lower().removesuffix(".gz").replace(".", "-")
