"""Writing: files that are either whole or untouched, and JSON and CSV that any parser reads."""

import csv
import io
import json
import os
import uuid
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from jaxdigits.errors import InputError


def to_json(value: Any) -> str:
    """Strict JSON, with null for a number that is not finite."""
    return json.dumps(json.loads(json.dumps(value), parse_constant=lambda _: None))


def to_csv(rows: Iterable[Iterable[object]]) -> bytes:
    """UTF-8, with an empty cell for None and for NaN."""
    writer = csv.writer(table := io.StringIO(), lineterminator="\n")
    writer.writerows([cell if cell == cell else None for cell in row] for row in rows)
    return table.getvalue().encode(errors="replace")


def remove_leftovers(folder: Path) -> None:
    """The temporary files of a process that was killed while it wrote."""
    for path in folder.glob(f".{'[0-9a-f]' * 32}.tmp"):
        path.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes) -> None:
    """Through a temporary file, and through any link. A pipe or a device, such as /dev/stdout, is written in place."""
    try:
        if path.exists() and not path.is_file():
            path.write_bytes(content)
        else:
            _replace(Path(os.path.realpath(path)), content)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from error


def _replace(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with temporary.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        with suppress(OSError):
            temporary.unlink()
