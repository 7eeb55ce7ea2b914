"""Zip and tar archives. Each is unpacked into a private folder, which lasts as long as the process."""

import atexit
import shutil
import tarfile
import tempfile
import zipfile
from collections.abc import Iterator
from functools import cache
from pathlib import Path, PureWindowsPath
from typing import IO

from isal import igzip

from jaxdigits.data.files import is_junk
from jaxdigits.data.raw import check_size
from jaxdigits.errors import InputError, reading

MAX_MEMBERS = 2_000_000

type Member = tuple[str, int, IO[bytes] | str]  # its name and size, and its content or the name that it links to

_archives: dict[str, str] = {}  # for each private folder, the archive that it holds


def unpacked(path: Path) -> Path:
    """A folder with the archive's files. It must stay, since pictures are read again for scoring."""
    about = path.stat()
    return _unpack(path, about.st_ino, about.st_size, about.st_mtime_ns)


def as_given(text: str) -> str:
    """`text` with each private folder's path replaced by its archive's, for a message."""
    for folder, archive in _archives.items():
        text = text.replace(folder, archive)
    return text


@cache
def _unpack(path: Path, *_version: int) -> Path:
    private = tempfile.mkdtemp(prefix="jaxdigits-")
    atexit.register(shutil.rmtree, private, ignore_errors=True)
    (folder := Path(private, path.name)).mkdir()
    total = 0
    try:
        with reading(path, "an archive"):
            for count, (name, size, content) in enumerate(_members(path), 1):
                check_size([total := total + size], 1, path)
                if count > MAX_MEMBERS:
                    raise InputError(f"{path} has over {MAX_MEMBERS:,} files. Unpack it first.")
                _write(folder, name, content, path)
    except BaseException:
        shutil.rmtree(private, ignore_errors=True)
        raise
    _archives[str(folder)] = str(path)
    return folder


def _members(path: Path) -> Iterator[Member]:
    """Folders are left out, since the files' names imply them."""
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as archive:
            check_size([sum(member.file_size for member in archive.infolist())], 1, path)
            for member in archive.infolist():
                if not member.filename.endswith(("/", "\\")):
                    with archive.open(member) as content:
                        yield member.filename, member.file_size, content
        return
    with (open if path.suffix.lower() == ".tar" else igzip.open)(path, "rb") as file:
        with tarfile.open(fileobj=file, mode="r|", bufsize=2**16) as tar:
            for entry in tar:
                if entry.isfile() or entry.islnk():
                    yield entry.name, entry.size, entry.linkname if entry.islnk() else tar.extractfile(entry) or ""
                elif not entry.isdir():
                    raise InputError(f"{path} holds {entry.name!r}, which is a link or a device. Unpack it first.")
        file.read(2**20)  # gzip's checksum comes after the last member


def _write(folder: Path, name: str, content: IO[bytes] | str, archive: Path) -> None:
    target = _inside(folder, name, archive)
    if any(map(is_junk, target.parts[len(folder.parts) :])):
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    if target.exists():
        raise InputError(f"{archive} holds {name!r} twice. Unpack it first.")
    if isinstance(content, str):
        target.hardlink_to(_inside(folder, content, archive))
    else:
        with target.open("xb") as file:
            shutil.copyfileobj(content, file)


def _inside(folder: Path, name: str, archive: Path) -> Path:
    """A Windows path takes both kinds of slash, and knows drives."""
    place = PureWindowsPath(name)
    if place.anchor or ".." in place.parts or not (target := folder.joinpath(*place.parts)).is_relative_to(folder):
        raise InputError(f"{archive} holds {name!r}, which would land outside its folder.")
    return target
