"""Writing: files that are either whole or untouched, and JSON that any parser reads."""

import json
import os
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

from jaxdigits.errors import InputError


def to_json(value: Any) -> str:
    """Strict JSON, with null for a number that is not finite."""
    return json.dumps(json.loads(json.dumps(value), parse_constant=lambda _: None))


def remove_leftovers(folder: Path) -> None:
    """The temporary files of a process that was killed while it wrote."""
    for path in folder.glob(f".{'[0-9a-f]' * 32}.tmp"):
        path.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes) -> None:
    temporary = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with temporary.open("xb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            temporary.replace(path)
        finally:
            with suppress(OSError):
                temporary.unlink()
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from error
