"""Files of named arrays: NumPy's .npz and .npy, and MATLAB's .mat."""

from collections.abc import Iterator, Mapping
from copy import replace
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np

from jaxdigits.data.names import IMAGES, LABELS, PART_WORDS, holds_labels, labels_beside
from jaxdigits.data.pixels import CHANNELS, square_shape
from jaxdigits.data.raw import MIN_MAP, RawData, Request, check_size, log
from jaxdigits.data.weights import WEIGHTS
from jaxdigits.errors import InputError, reading

TEN_MEANS_ZERO = ((32, 32, 3), (400,))  # the images of SVHN, and of the digits in Andrew Ng's course
CHUNK = 256  # images that are rearranged at once, within the cache


def read_npy(path: Path) -> RawData:
    """Images, with the labels file that is named alike if there is one: x_train.npy and y_train.npy, say."""
    return _with_labels_beside(_npy(path), path)


def read_npz(path: Path, request: Request) -> dict[str | None, RawData]:
    """Named arrays by split, or one array with its labels in a file beside it. Nothing is unpickled."""
    if len(arrays := _npz(path)) == 1:
        return {None: _with_labels_beside(arrays.popitem()[1], path)}
    return _by_part(arrays, request, path)


def read_mat(path: Path, request: Request) -> dict[str | None, RawData]:
    """Named arrays by split. The images lie along whichever end has as many entries as there are labels."""
    from scipy.io import loadmat

    check_size([path.stat().st_size], 1, path)
    with reading(path, "a MATLAB file of version 7 or earlier"):
        arrays = dict(_fields(loadmat(path), ""))
    parts = _by_part({"x": arrays.popitem()[1]} if len(arrays) == 1 else arrays, request, path)
    return {part: _from_matlab(found, path) for part, found in parts.items()}


def _npy(path: Path) -> np.ndarray:
    """Large uint8 arrays stay on disk."""
    with reading(path, "a NumPy array"):
        array = np.lib.format.open_memmap(path, "r")
    if array.dtype == np.uint8 and array.nbytes >= MIN_MAP:
        return array
    check_size(array.shape, array.itemsize, path)
    return np.array(array)


def _npz(path: Path) -> dict[str, np.ndarray]:
    with reading(path, "an .npz archive"), ZipFile(path) as archive:
        check_size([sum(member.file_size for member in archive.infolist())], 1, path)
        with np.load(path) as file:
            return {key.lower(): np.asarray(file[key]) for key in file}


def _with_labels_beside(images: np.ndarray, path: Path) -> RawData:
    if holds_labels(path) and images.ndim < 3:
        raise InputError(f"{path} holds labels, by its name. Name the images file, or the folder of both.")
    if not (beside := labels_beside(path, r"\.np[yz]$")):
        return RawData(images, origin="")
    arrays = [_npy(beside)] if beside.suffix.lower() == ".npy" else list(_npz(beside).values())
    if len(arrays) != 1:
        raise InputError(f"{beside} holds {len(arrays)} arrays. A file of labels needs one.")
    return RawData(images, arrays[0], beside.name)


def _by_part(arrays: Mapping[str, np.ndarray], request: Request, path: Path) -> dict[str | None, RawData]:
    """Arrays whose names have no split, such as `images` and `labels`, are under None."""
    roles = IMAGES, (request.labels.lower(),) if request.labels else LABELS, ((request.groups or "groups").lower(),)
    parts: dict[str | None, RawData] = {}
    used: set[str | None] = set()
    for part, words in (*PART_WORDS.items(), (None, ())):
        images, labels, groups = keys = [_key(arrays, names, words) for names in roles]
        if images and not (part is None and "train" in parts):
            why = f"{path} has no array {request.labels!r} for the labels." if request.labels else ""
            origin = f"the array {labels!r}" if labels else why
            parts[part] = RawData(arrays[images], arrays.get(labels or ""), origin, arrays.get(groups or ""))
            weights = _key(arrays, WEIGHTS, words)
            if weights and labels and part != "test" and arrays[weights].size in arrays[labels].shape:
                parts[part] = replace(parts[part], weights=arrays[weights].ravel())
                used.add(weights)
            used.update(keys)
    if not parts:
        raise InputError(f"{path} holds {sorted(arrays)}. Name the arrays images and labels, or x_train and y_train.")
    if None in parts and "split" in arrays:
        raise InputError(f"{path} has an array 'split'. Save its splits apart instead, as x_train, x_test and so on.")
    if unused := [key for key in arrays if key not in used]:
        log.info("The arrays %s of %s are left out.", ", ".join(unused), path)
    return parts


def _key(arrays: Mapping[str, np.ndarray], names: tuple[str, ...], words: tuple[str, ...]) -> str | None:
    keys = [key for n in names for w in words for key in (f"{n}_{w}", f"{w}_{n}", n + w, w + n)] if words else names
    return next((key for key in keys if key in arrays), None)


def _fields(struct: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, np.ndarray]]:
    """The arrays, with EMNIST's dataset.train.images as "train_images"."""
    for name, value in struct.items():
        if isinstance(value, np.ndarray) and value.dtype.names and value.size == 1:
            inner = {field: value[field].item() for field in value.dtype.names}
            yield from _fields(inner, "" if name == "dataset" else f"{name.lower()}_")
        elif hasattr(value, "toarray"):  # a sparse matrix
            check_size(value.shape, value.dtype.itemsize, f"The array {name}")
            yield prefix + name.lower(), value.toarray()
        elif isinstance(value, np.ndarray):
            yield prefix + name.lower(), value


def _from_matlab(found: RawData, path: Path) -> RawData:
    images, labels = found.images, found.labels
    if labels is not None and labels.dtype == object:  # a cell array of names
        labels = np.array(["".join(map(str, np.ravel(cell))) for cell in labels.ravel()])
    if labels is not None and labels.dtype.kind == "U":  # MATLAB pads names to one length
        labels = np.strings.strip(labels)
    count = None if labels is None else labels.size if 1 in labels.shape or labels.ndim < 2 else max(labels.shape)
    if images.ndim == 4 and images.shape[2] in CHANNELS and count in (None, images.shape[3]):
        last = True
    elif count is None:
        last = not square_shape(images.shape[-1]) if images.ndim == 2 else images.shape[0] == images.shape[1]
    elif count not in (images.shape[0], images.shape[-1]):
        raise InputError(f"{path} has {count:,} labels, but its images have shape {images.shape}.")
    else:
        last = count != images.shape[0]
    images = _in_rows(np.moveaxis(images, -1, 0) if last else images)
    known = found.origin.endswith("'y'") and (last or images.ndim == 2)
    if labels is not None:
        labels = labels.ravel() if labels.size == count else labels if len(labels) == count else labels.T
        if (
            known
            and images.shape[1:] in TEN_MEANS_ZERO
            and labels.dtype.kind in "iuf"
            and np.isin(labels, range(1, 11)).all()
        ):
            labels = labels % 10
    return replace(found, images=images, labels=labels, groups=None if found.groups is None else found.groups.ravel())


def _in_rows(images: np.ndarray) -> np.ndarray:
    """In C's order. Copying one channel of a few images at a time is several times quicker than all at once."""
    if images.flags.c_contiguous or images.ndim != 4:
        return np.ascontiguousarray(images)
    ordered = np.empty(images.shape, images.dtype)
    for start in range(0, len(images), CHUNK):
        np.stack(np.unstack(images[start : start + CHUNK], axis=3), axis=3, out=ordered[start : start + CHUNK])
    return ordered
