"""What model files and checkpoints share: safetensors, with one JSON entry that has a version and a checksum."""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from jaxdigits.errors import InputError, reading

FORMAT_VERSION = 2
ENTRIES = {"model": "jaxdigits", "checkpoint": "jaxdigits-checkpoint"}

type Tensors = dict[str, np.ndarray]


def pack(kind: str, described: dict[str, Any], arrays: dict[str, Any]) -> bytes:
    """The file of a "model" or a "checkpoint"."""
    tensors = {key: np.asarray(array, order="C") for key, array in arrays.items()}  # safetensors scrambles any other
    header = as_json({"version": FORMAT_VERSION} | described)
    header["checksum"] = _checksum(header, tensors)
    return safetensors.numpy.save(tensors, {ENTRIES[kind]: json.dumps(header)})


def unpack(kind: str, path: Path) -> tuple[dict[str, Any], Tensors]:
    """What `pack` was given."""
    with reading(path, f"a {kind} file"):
        path.open("rb").close()  # safetensors calls every file that it cannot open missing
    with reading(path, f"a jaxdigits {kind} file (it is damaged, or of another kind)"):
        with safetensors.safe_open(path, "numpy") as file:
            if ENTRIES[kind] not in (file.metadata() or {}):
                raise InputError(f"{path} is a safetensors file, but not a jaxdigits {kind}.")
            header = json.loads(file.metadata()[ENTRIES[kind]])
            if header["version"] > FORMAT_VERSION:
                raise InputError(
                    f"{path} has format version {header['version']}, newer than {FORMAT_VERSION}. Upgrade jaxdigits."
                )
            tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
        if header.pop("checksum") != _checksum(header, tensors):
            raise InputError(f"{path} is damaged: its checksum does not match. Restore it from a copy, or train again.")
        return header, tensors


def as_json(value: Any) -> Any:
    """`value` as it will read back."""
    return json.loads(json.dumps(value, default=_plain))


def _plain(value: Any) -> Any:
    if not hasattr(value, "item"):
        raise InputError(f"A model file holds numbers, text and tuples of them, and cannot hold {value!r}.")
    return value.item()


def _checksum(header: dict[str, Any], tensors: Tensors) -> str:
    digest = hashlib.sha256(json.dumps(header, sort_keys=True).encode())
    for key, array in sorted(tensors.items()):
        digest.update(json.dumps([key, array.dtype.name, array.shape]).encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()
