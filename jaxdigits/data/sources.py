"""From a path to the readers of its files."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from jaxdigits.data.archives import unpacked
from jaxdigits.data.arrays import read_mat, read_npy, read_npz
from jaxdigits.data.cifar import read_cifar
from jaxdigits.data.files import files_below, is_archive, is_picture, is_table
from jaxdigits.data.folders import Folder
from jaxdigits.data.idx import read_idx
from jaxdigits.data.layout import by_part, files_of_set, sort_files
from jaxdigits.data.listings import Index, read_listing
from jaxdigits.data.names import part_of
from jaxdigits.data.parquet import read_parquet
from jaxdigits.data.picture_sets import find_listings, read_pictures
from jaxdigits.data.raw import RawData, Request, joined, log
from jaxdigits.data.tables import holds_pixels, read_table
from jaxdigits.errors import InputError, SettingError


class Source(NamedTuple):
    """What was found for each split, and the first of any data files that held it."""

    parts: dict[str, RawData]
    file: Path | None = None


def read_path(path: Path, request: Request) -> Source:
    """A folder, an archive, a data file, a table of pictures, or the start of the names of a set's files."""
    if (path := locate(path)).is_dir():
        return _read_folder(path, request)
    if not path.exists():
        return _read_files(path.parent, sort_files(path.parent, files_of_set(path))[0], request)
    if is_archive(path):
        return _read_folder(unpacked(path), request, unpack=False)
    if (is_table(path) or path.suffix.lower() == ".txt") and not holds_pixels(path):
        pictures = [*filter(is_picture, files_below(path.parent))]
        if listing := read_listing(
            path, Index(path.parent, pictures), required=bool(pictures) and path.stat().st_size > 0
        ):
            return Source(read_pictures(path.parent, listing.pictures, [listing._replace(part=None)], request))
    return _read_files(path.parent, [path], request)


def locate(path: Path) -> Path:
    """The path itself, or where it leads within an archive, as in "sets.zip/emnist-letters"."""
    archive = None if path.exists() else next((x for x in path.parents if is_archive(x) and x.is_file()), None)
    return unpacked(archive) / path.relative_to(archive) if archive else path


def exists(path: Path) -> bool:
    """Whether `read_path` finds anything there."""
    return locate(path).exists() or bool(files_of_set(locate(path)))


def read_file(path: Path, request: Request) -> dict[str | None, RawData]:
    """By the splits that the file names itself, or under None."""
    name = path.name.lower()
    if is_table(path) or name.endswith(".txt"):
        return {None: read_table(path, request)}
    if name.endswith((".npz", ".mat")):
        return (read_npz if name.endswith(".npz") else read_mat)(path, request)
    if name.endswith(".parquet"):
        return {None: read_parquet(path, request)}
    if request.labels:
        raise SettingError(f"There is no column or file name in {path} to take the labels {request.labels!r} from.")
    if name.endswith((".npy", ".bin")):
        return {None: (read_npy if name.endswith(".npy") else read_cifar)(path)}
    if "idx" in name or "ubyte" in name:
        return {None: read_idx(path)}
    raise InputError(
        f"{path} is no known kind of data. Give a folder, a .zip or .tar.gz archive, or a .csv, .tsv, .npz, .npy, "
        f".mat, .parquet or IDX file.{_pickle_hint([path])}"
    )


def _read_folder(root: Path, request: Request, unpack: bool = True) -> Source:
    files = files_below(root)
    pictures = Folder(root, [*filter(is_picture, files)])
    data_files, tables = sort_files(root, files)
    if request.labels and pictures.pictures and all(file.parent != root for file in data_files):
        data_files = []
    if (listings := find_listings(root, files, tables, request)) or (pictures.pictures and not data_files):
        return Source(read_pictures(root, files, listings, request))
    if data_files and _has_classes(pictures):
        if not any(part_of(folder.name) for folder in pictures.folders) and any(part_of(f.name) for f in data_files):
            raise InputError(
                f"{root} holds both {data_files[0].name} and folders of pictures. Name that file, or move it away."
            )
        for file in data_files:
            log.info("%s lies beside folders of pictures, so it is left out.", file)
        return Source(read_pictures(root, [file for file in files if file not in data_files], [], request))
    if data_files:
        return _read_files(root, data_files, request)
    if archives := [file for file in files if is_archive(file)]:
        if len(archives) == 1 and unpack and not tables:
            return _read_folder(unpacked(archives[0]), request, unpack=False)
        raise InputError(f"{root} holds archives, such as {archives[0].name}. Name one of them, or unpack them first.")
    if hint := _pickle_hint(files):
        raise InputError(f"{root} holds no data set that can be read.{hint}")
    if tables := [*filter(is_table, tables)]:
        raise InputError(
            f"{tables[0]} has no columns of pixels, and there are no pictures below {root} for it to name."
        )
    return Source(read_pictures(root, files, [], request))


def _has_classes(pictures: Folder) -> bool:
    """Whether the pictures are a data set of their own, as opposed to a few plots beside data files."""
    folders = pictures.folders
    nested = any(part_of(folder.name) == "train" and folder.folders for folder in folders)
    return nested or (len(folders) > 1 and all(folder.loose for folder in folders))


def _read_files(root: Path, files: list[Path], request: Request) -> Source:
    chosen = by_part(root, files) if len(files) > 1 else {"train": files}
    pieces: defaultdict[str, list[RawData]] = defaultdict(list)
    for default, shards in chosen.items():
        for file in shards:
            if len(inside := read_file(file, request)) > 1 and len(chosen) > 1:
                raise InputError(f"{file} holds several splits of its own. Name that file alone.")
            for own, found in inside.items():
                for part, piece in found.divided(own if own and len(inside) > 1 else default).items():
                    pieces[part].append(piece)
    first = chosen.get("train", files)[0]
    return Source({part: joined(each, first) for part, each in pieces.items()}, first)


def _pickle_hint(files: Sequence[Path]) -> str:
    pickled = any(file.name in ("data_batch_1", "test_batch") or file.suffix in (".pkl", ".pickle") for file in files)
    return (
        " Pickles are never opened, since they can run code. For CIFAR-10, use the binary version or the name cifar10."
        * pickled
    )
