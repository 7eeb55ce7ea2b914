"""`load_data`: from a name, a path or arrays to the right reader."""

from collections.abc import Sequence
from numbers import Integral
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from jaxdigits.data import idx
from jaxdigits.data.archives import read_mat, read_npy, read_npz
from jaxdigits.data.dataset import Dataset
from jaxdigits.data.downloads import REMOTES, download
from jaxdigits.data.fitting import Shape
from jaxdigits.data.folders import read_folders
from jaxdigits.data.found import Found, OnProgress, assemble, log
from jaxdigits.data.layout import ARRAYS, TABLES, find_parts
from jaxdigits.data.pixels import as_array, as_images
from jaxdigits.data.tables import read_table
from jaxdigits.data.tfds import read_tfds
from jaxdigits.errors import InputError, SettingError, reading

MNIST = Path(__file__).parents[1] / "assets" / "mnist"

type Pair = tuple[ArrayLike, ArrayLike]


def load_data(
    source: str | PathLike[str] | Pair,
    *,
    test: Pair | None = None,
    validation: Pair | None = None,
    class_names: Sequence[str] | None = None,
    groups: str | ArrayLike | None = None,
    shape: Shape | None = None,
    on_progress: OnProgress = lambda *_: None,
) -> Dataset:
    """Read a known name, "tfds:NAME", a file, a folder, or arrays (images (N, H, W, C), labels (N,)).

    `test` and `validation` are further pairs of arrays.
    `groups` keeps related images on one side of every split. It is an array with a value for each
    training image, a column or array name, a regular expression on file names, or "none".
    With `shape` (H, W, C), images are fitted to it as they are read.
    """
    shape = None if shape is None else _checked(shape)
    named = groups if isinstance(groups, str) else None
    if not isinstance(source, str | PathLike):
        name, parts = "arrays", {"train": _pair(source)}
    elif isinstance(source, PathLike) or not is_known(source):
        name = f"./{source}" if is_known(str(source)) else str(source)
        with reading(name, "data"):  # a folder that may not be listed, or an unknown ~user
            parts = _read_path(Path(source).expanduser(), shape, named, on_progress)
    elif (name := source).startswith("tfds:"):
        parts, names = read_tfds(name.removeprefix("tfds:"), shape, on_progress)
        class_names = class_names or names
    else:
        if Path(name).exists():
            log.info("%s is the known data set. For the folder of that name here, write ./%s.", name, name)
        parts = _read_path(MNIST if name == "mnist" else download(name, on_progress), shape, named, on_progress)
        class_names = class_names or (REMOTES[name].class_names if name in REMOTES else None)
    parts |= {part: _pair(pair) for part, pair in (("test", test), ("validation", validation)) if pair is not None}
    first = "train" if "train" in parts else next(iter(parts))
    if groups is not None and named is None:
        column = np.asarray(groups)
        parts[first] = parts[first]._replace(groups=column.astype(str) if column.dtype == object else column)
    elif named == "none":
        parts = {part: found._replace(groups=None) for part, found in parts.items()}
    elif named and parts[first].groups is None:
        raise InputError(f"{name} has no column or array {named!r} to group by.")
    data = assemble(parts, name, class_names)
    return data if shape is None else data.fitted(shape)


def is_known(source: str) -> bool:
    """Whether it is a name, as opposed to a path."""
    return source in ("mnist", *REMOTES) or source.startswith("tfds:")


def read_images(path: Path) -> np.ndarray:
    """The images (N, H, W, C) of a table or array file, labelled or not. Of several splits, the test split."""
    parts = _read_file(path, None)
    return as_images((parts.get("test") or next(iter(parts.values()))).images, str(path))


def _checked(shape: Shape) -> Shape:
    if np.shape(shape) != (3,) or not all(isinstance(size, Integral) and size > 0 for size in shape):
        raise SettingError(f"The shape must be (height, width, channels), not {shape}.")
    return tuple(shape)


def _pair(pair: Pair) -> Found:
    if not isinstance(pair, Sequence) or len(pair) != 2:
        raise InputError("Pass a name, a path, or arrays as one pair: load_data((images, labels)).")
    return Found(as_array(pair[0]), as_array(pair[1]))


def _read_path(path: Path, shape: Shape | None, groups: str | None, on_progress: OnProgress) -> dict[str, Found]:
    if not path.exists():
        raise InputError(
            f"There is no file or folder {path}. The known names are mnist, {', '.join(REMOTES)} and tfds:NAME."
        )
    parts = find_parts(path)
    roots = {part: root for part, root in parts.items() if root.is_dir()}
    found = read_folders(roots, shape, groups, on_progress)
    for part, file in parts.items():
        if part not in roots:
            inside = _read_file(file, groups)
            if len(parts) == 1:
                return inside
            if len(inside) > 1:
                raise InputError(f"{file} holds several splits of its own. Name that file alone.")
            found[part] = inside.popitem()[1]
    if not found:
        raise InputError(f"{path} holds no data set. Give each class a subfolder of pictures.")
    return found


def _read_file(path: Path, groups: str | None) -> dict[str, Found]:
    name = path.name.lower()
    if name.endswith(".npz"):
        return read_npz(path, groups)
    if name.endswith((*TABLES, ".txt")):
        found = read_table(path, groups)
    elif name.endswith(ARRAYS):
        found = read_mat(path) if name.endswith(".mat") else read_npy(path)
    elif "idx" in name or "ubyte" in name:
        found = idx.read_idx(path)
    else:
        raise InputError(
            f"{path} is no known kind of data. Give a folder, or a .csv, .tsv, .npz, .npy, .mat or IDX file. "
            "Unpack an archive first."
        )
    if name.startswith("emnist"):  # stored transposed
        found = found._replace(images=as_images(found.images, str(path)).swapaxes(1, 2))
    return {"train": found}
