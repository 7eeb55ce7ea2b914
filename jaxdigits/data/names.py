"""What the names of files and folders say: the split, and whether a file holds images or labels."""

import re
from pathlib import Path

PART_WORDS = {
    "train": ("train", "training"),
    "validation": ("val", "valid", "validation", "dev"),
    "test": ("test", "testing", "t10k", "eval", "holdout"),
}
IMAGES, LABELS = ("x", "images", "imgs", "image", "data"), ("y", "labels", "label", "target")
SPLIT_WORDS = {word for known in PART_WORDS.values() for word in known}
FILLERS = {"set", "data", "dataset", "images", "imgs", "img", "pictures", "files", "seg", "split"}
FORMAT_WORDS = {"idx", "ubyte", "int", "gz", "npy", "npz", "tsv", "csv"}


def words(name: str) -> list[str]:
    """The words of "seg_train", "TrainData" or "x-test2.npy" in lower case, without any numbers."""
    name = re.sub(r"(?i)(train(?:ing)?|test(?:ing)?|valid(?:ation)?|val)(?=set|data|images|imgs)", r"\1_", name)
    return [word.lower() for word in re.findall(r"t10k|T10K|[A-Z]?[^\W\d_A-Z]+|[A-Z]+(?![a-z])", name)]


def part_of(name: str) -> str | None:
    """The split that a word of the name stands for. "train_val.csv" is training data and nothing else."""
    found = set(words(name))
    return next((part for part, known in PART_WORDS.items() if found & set(known)), None)


def is_only_a_split(name: str) -> bool:
    """Whether the name says nothing else, like "test" and "test_set" but unlike "test_tube"."""
    return part_of(name) is not None and set(words(name)) <= SPLIT_WORDS | FILLERS


def holds_labels(path: Path) -> bool:
    """Whether the name is that of a file of labels, such as "y_train.npy" or "t10k-labels-idx1-ubyte"."""
    found = set(words(path.name))
    return bool(found & set(LABELS)) and not found & (set(IMAGES) - {"data"})


def pair_name(path: Path) -> tuple[str, ...]:
    """Equal for a file of images and its file of labels."""
    found = re.findall(r"[^\W_]+", re.sub(r"idx\d.*", "", path.name, flags=re.IGNORECASE).lower())
    return tuple(word for word in found if word not in {*IMAGES, *LABELS, *FORMAT_WORDS})


def labels_beside(path: Path, ending: str) -> Path | None:
    """The file of labels that is named like this file of images, and matches the regular expression `ending`."""
    for other in sorted(path.parent.iterdir()):
        alike = other != path and holds_labels(other) and pair_name(other) == pair_name(path)
        if alike and re.search(ending, other.name, re.IGNORECASE) and other.is_file():
            return other
    return None
