"""Which of a folder's data files are training, validation and test data, going by their names."""

import re
from collections import defaultdict
from pathlib import Path

from jaxdigits.data.files import is_data_file, is_table
from jaxdigits.data.names import SPLIT_WORDS, holds_labels, pair_name, part_of, words
from jaxdigits.data.raw import log
from jaxdigits.data.tables import holds_pixels
from jaxdigits.errors import InputError

SHARD = re.compile(r"-\d+-of-\d+.*|[-_]?\d+(?=\.(bin|parquet)$)")
LIST_NAME = re.compile(r".*(label|train|val|test).*\.txt", re.IGNORECASE)
MAX_LISTED = 8


def sort_files(root: Path, files: list[Path]) -> tuple[list[Path], list[Path]]:
    """The files that hold images, and the tables that may name pictures. Of each, only those nearest to `root`."""
    named = [file for file in files if is_data_file(file) and "submission" not in words(file.name)]
    pairs = {(file.parent, pair_name(file)) for file in named if not holds_labels(file)}
    named = [file for file in named if not (holds_labels(file) and (file.parent, pair_name(file)) in pairs)]
    images, tables = [], [file for file in files if file.parent == root and LIST_NAME.fullmatch(file.name)]
    for depth in sorted({_depth(root, file) for file in named}):
        level = [file for file in named if _depth(root, file) == depth]
        images = [file for file in level if not is_table(file) or holds_pixels(file)]
        tables += [file for file in level if file not in images] if depth <= 2 else []
        if images:
            break
    return images, tables


def by_part(root: Path, files: list[Path]) -> dict[str, list[Path]]:
    """For each split, its file or its shards. Whatever else is there is reported."""
    files = list({(file.parent, _spelling(file)): file for file in reversed(files)}.values())[::-1]
    parts: defaultdict[str | None, list[Path]] = defaultdict(list)
    for file in files:
        names = file.parts[len(root.parts) :]
        cifar = "train" if file.name.lower().startswith("data_batch") else None
        parts[next(filter(None, map(part_of, reversed(names))), cifar)].append(file)
    if len(parts) > 1 or None not in parts:
        for file in parts.pop(None, []):
            log.info("%s is not taken as training, validation or test data, so it is left out.", file)
    for part, shards in parts.items():
        if len({(file.parent, SHARD.sub("", file.name)) for file in shards}) > 1:
            choices = list(dict.fromkeys(str(_set_name(file, files)) for file in shards))
            listed = ", ".join(choices[:MAX_LISTED]) + ", ..." * (len(choices) > MAX_LISTED)
            what = f"several sets of {part} data" if part else "several data files, and none is called train or test"
            raise InputError(f"{root} holds {what}. Name one: {listed}.")
    return {part or "train": shards for part, shards in parts.items()}


def files_of_set(path: Path) -> list[Path]:
    """The data files whose names begin like `path`, such as "emnist-letters", and go on with a split."""
    beside = sorted(path.parent.iterdir()) if path.parent.is_dir() else []
    return [file for file in beside if is_data_file(file) and _prefix(file) == path.name != ""]


def _set_name(file: Path, files: list[Path]) -> Path:
    """What to pass to get this file with its other splits."""
    if all(other.parent != file.parent or _prefix(other) == _prefix(file) for other in files):
        return file.parent if any(other.parent != file.parent for other in files) else file
    return file.with_name(_prefix(file)) if _prefix(file) else file


def _prefix(file: Path) -> str:
    match = re.match(rf"(.+?)[-_.]({'|'.join(sorted(SPLIT_WORDS))})[-_.]", file.name, re.IGNORECASE)
    return match[1] if match else ""


def _depth(root: Path, file: Path) -> int:
    """The folders above it that are not named after a split. Kaggle's MNIST repeats each file in one named like it."""
    return sum(not part_of(name) or is_data_file(Path(name)) for name in file.parts[len(root.parts) : -1])


def _spelling(path: Path) -> str:
    """Equal for a file and its zipped copy."""
    return path.name.lower().removesuffix(".gz").replace(".", "-")
