"""Files of named arrays: NumPy's .npz and .npy, and SVHN's .mat."""

import re
from collections.abc import Mapping
from pathlib import Path
from zipfile import ZipFile

import numpy as np

from jaxdigits.data.found import PART_WORDS, SMALLEST_MAP, Found, check_size, log
from jaxdigits.errors import InputError, reading

IMAGES, LABELS, GROUPS = ("x", "images", "data"), ("y", "labels", "target"), ("groups",)


def holds_labels(path: Path) -> bool:
    """Whether the name is that of a .npy file of labels."""
    return path.suffix.lower() == ".npy" and bool(set(_words(path)) & set(LABELS))


def read_npy(path: Path) -> Found:
    """Images, with the labels file that is named alike if there is one: x_train.npy and y_train.npy, say."""
    if holds_labels(path):
        raise InputError(f"{path} holds labels, by its name. Name the images file, or the folder of both.")
    stem = [word for word in _words(path) if word not in IMAGES]
    labels = [
        other
        for other in sorted(path.parent.glob("*.[nN][pP][yY]"))
        if holds_labels(other) and [word for word in _words(other) if word not in LABELS] == stem
    ]
    return Found(_array(path), _array(labels[0]) if labels else None)


def _words(path: Path) -> list[str]:
    return re.findall(r"[^\W_]+", path.stem.lower())


def _array(path: Path) -> np.ndarray:
    """Large uint8 arrays stay on disk."""
    with reading(path, "a NumPy array"):
        array = np.lib.format.open_memmap(path, "r")
    if array.dtype == np.uint8 and array.nbytes >= SMALLEST_MAP:
        return array
    check_size(array.shape, array.itemsize, path)
    return np.array(array)


def read_npz(path: Path, groups: str | None) -> dict[str, Found]:
    """Keras's x_train, y_train, x_test and y_test, or images and labels. Nothing is unpickled."""
    with reading(path, "an .npz archive"), ZipFile(path) as archive:
        check_size([sum(member.file_size for member in archive.infolist())], 1, path)
        with np.load(path) as file:
            arrays = {key.lower(): np.asarray(file[key]) for key in file}
    group_names = GROUPS if groups is None else (groups.lower(),)
    parts = {}
    for part, words in PART_WORDS.items():
        images, labels, grouping = (
            _pick(arrays, names, words, part == "train") for names in (IMAGES, LABELS, group_names)
        )
        if images is not None:
            parts[part] = Found(images, labels, grouping)
    if not parts and len(arrays) == 1:
        return {"train": Found(*arrays.values())}
    if not parts:
        raise InputError(f"{path} holds {sorted(arrays)}. Name the arrays images and labels, or x_train and y_train.")
    used = {id(array) for found in parts.values() for array in found}
    if unused := [key for key, array in arrays.items() if id(array) not in used]:
        log.info("The arrays %s of %s are left out.", ", ".join(unused), path)
    return parts


def _pick(
    arrays: Mapping[str, np.ndarray], names: tuple[str, ...], words: tuple[str, ...], bare: bool
) -> np.ndarray | None:
    keys = [
        key
        for name in names
        for word in words
        for key in (f"{name}_{word}", f"{word}_{name}", name + word, word + name)
    ]
    return next((arrays[key] for key in [*keys, *names * bare] if key in arrays), None)


def read_mat(path: Path) -> Found:
    """SVHN's layout: X is (height, width, channels, N), and in y the label 10 means the digit 0."""
    from scipy.io import loadmat

    with reading(path, "a MATLAB file of version 7 or earlier"):
        arrays = loadmat(path, variable_names=["X", "y"])
    if "X" not in arrays or arrays["X"].ndim != 4:
        raise InputError(f"{path} is not in SVHN's layout: X of shape (height, width, channels, N), and labels y.")
    images, labels = arrays["X"].transpose(3, 0, 1, 2), np.ravel(arrays["y"]) if "y" in arrays else None
    if labels is not None and images.shape[1:] == (32, 32, 3) and np.isin(labels, range(1, 11)).all():
        labels = labels % 10
    planes = list(np.moveaxis(images, 3, 0))  # copying by channel is four times faster than all at once
    return Found(np.stack(planes, axis=3, out=np.empty(images.shape, images.dtype)), labels)
