"""The files below a folder, and their kinds by name."""

import os
import re
from pathlib import Path

from jaxdigits.data.lines import TABLES
from jaxdigits.errors import InputError

PICTURE_NAME = re.compile(r"\.(png|jpe?g|jfif|bmp|gif|tiff?|webp|p[bgnp]m|avif|hei[cf])$", re.IGNORECASE)
ARRAY_NAME = re.compile(
    r"\.(npz|npy|mat|parquet)$|_batch(_\d+)?\.bin$|(images|labels)[-_.]idx\d[-_.]\w+(\.gz)?$", re.IGNORECASE
)
ARCHIVES = (".zip", ".tar", ".tar.gz", ".tgz")
JUNK = {"thumbs.db", "desktop.ini", "__macosx", "icon\r"}
NOTES = (*TABLES, ".txt", ".md", ".json", ".jsonl", ".xml", ".html", ".yaml", ".yml", ".aae", ".xmp", ".safetensors")


def is_junk(name: str) -> bool:
    """What operating systems leave in folders."""
    return name.startswith(".") or name.lower() in JUNK


def is_table(path: Path) -> bool:
    return path.name.lower().endswith(TABLES)


def is_archive(path: Path) -> bool:
    return path.name.lower().endswith(ARCHIVES)


def is_data_file(path: Path) -> bool:
    """Whether the name is that of a table or an array, as opposed to one picture."""
    return is_table(path) or ARRAY_NAME.search(path.name) is not None


def is_picture(path: Path) -> bool:
    return PICTURE_NAME.search(path.name) is not None


def is_note(path: Path) -> bool:
    """A file that may lie among pictures. Any other must decode, or be reported."""
    return (name := path.name.lower()).endswith(NOTES) or name in ("readme", "license", "sweep.png")


def files_below(folder: Path, above: tuple[Path, ...] = ()) -> list[Path]:
    """Every file below `folder` but for junk, in order."""
    if (real := folder.resolve()) in above:
        raise InputError(f"{folder} links back to {real}, which holds it. Remove the link.")
    files = []
    with os.scandir(folder) as entries:
        for entry in sorted(entries, key=lambda entry: os.path.normcase(entry.name)):
            if not is_junk(entry.name):
                files += files_below(folder / entry.name, (*above, real)) if entry.is_dir() else [folder / entry.name]
    return files
