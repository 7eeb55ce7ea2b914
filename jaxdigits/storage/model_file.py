"""The model file: one safetensors file, whose metadata describes all but the weights."""

import hashlib
import json
from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors.numpy

from jaxdigits.errors import InputError, reading
from jaxdigits.nn.forward import check_params
from jaxdigits.nn.layer import Layer
from jaxdigits.storage import architecture
from jaxdigits.storage.classifier import Classifier
from jaxdigits.storage.files import write_atomically

FORMAT_VERSION = 1
ENTRY = "jaxdigits"
FILE_NAME = "model.safetensors"
READY_MADE = Path(__file__).parents[1] / "assets" / "digits" / FILE_NAME


def save(classifier: Classifier, path: str | PathLike[str]) -> None:
    """Write a `Run` or any other `Classifier`. A failed write leaves an earlier file as it was."""
    write_atomically(Path(path), to_bytes(classifier))


def to_bytes(classifier: Classifier) -> bytes:
    if not isinstance(classifier, Classifier):
        raise InputError("Call save(classifier, path) with a Run, or with Classifier(model, params, class_names).")
    check_params(classifier.model, classifier.params)
    tensors = {
        f"{name}/{part}": np.asarray(array, order="C")  # safetensors scrambles any other order
        for name, weights in classifier.params.items()
        for part, array in weights.items()
    }
    described = {
        "version": FORMAT_VERSION,
        "model": architecture.to_json(classifier.model),
        "class_names": classifier.class_names,
        "preprocessing": classifier.preprocessing,
        "training": classifier.training,
        "temperature": classifier.temperature,
    }
    header = json.loads(json.dumps(described, default=_plain))
    header["checksum"] = _checksum(header, tensors)
    return safetensors.numpy.save(tensors, {ENTRY: json.dumps(header)})


def load(path: str | PathLike[str] = READY_MADE, layers: Iterable[type[Layer]] = ()) -> Classifier:
    """Read a model file, or the one in a run's folder; by default, the ready-made digit model.

    `layers` are the classes of any layers of your own.
    """
    path = Path(path) / FILE_NAME if Path(path).is_dir() else Path(path)
    if not path.exists():
        raise InputError(f"There is no model file {path}. `jaxdigits train` makes one.")
    with reading(path, "a jaxdigits model file (it is damaged, or of another kind)"):
        with safetensors.safe_open(path, "numpy") as file:
            if ENTRY not in (file.metadata() or {}):
                raise InputError(f"{path} is a safetensors file, but not a jaxdigits model.")
            header = json.loads(file.metadata()[ENTRY])
            if header["version"] > FORMAT_VERSION:
                raise InputError(
                    f"{path} has format version {header['version']}, newer than {FORMAT_VERSION}. Upgrade jaxdigits."
                )
            tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
        if header.pop("checksum") != _checksum(header, tensors):
            raise InputError(f"{path} is damaged: its checksum does not match. Restore it from a copy, or train again.")
        model = architecture.from_json(header["model"], layers)
        params: dict[str, dict[str, Any]] = {}
        for key, array in tensors.items():
            name, part = key.split("/", 1)
            params.setdefault(name, {})[part] = array
        check_params(model, params)
        details = {key: header[key] for key in ("preprocessing", "training", "temperature")}
        return Classifier(model, jax.device_put(params), tuple(header["class_names"]), **details)


def _plain(value: Any) -> Any:
    if not hasattr(value, "item"):
        raise InputError(f"A model file holds numbers, text and tuples of them, and cannot hold {value!r}.")
    return value.item()


def _checksum(header: dict[str, Any], tensors: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256(json.dumps(header, sort_keys=True).encode())
    for key, array in sorted(tensors.items()):
        digest.update(json.dumps([key, array.dtype.name, array.shape]).encode())
        digest.update(array.tobytes())
    return digest.hexdigest()
