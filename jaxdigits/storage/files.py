"""Writing: files that are either whole or untouched, and JSON that any parser reads."""

import json
import os
import uuid
from pathlib import Path
from typing import Any

from jaxdigits.errors import InputError


def to_json(value: Any) -> str:
    """Strict JSON, with null for a number that is not finite."""
    return json.dumps(json.loads(json.dumps(value), parse_constant=lambda _: None))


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
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from error
