"""The model file: the weights, with metadata that describes all the rest."""

from collections.abc import Iterable
from dataclasses import asdict
from os import PathLike
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxdigits.data.dataset import Reading
from jaxdigits.errors import InputError, reading
from jaxdigits.foreign.probe import check_probe, probe
from jaxdigits.inference.classifier import Classifier
from jaxdigits.inference.ensemble import Ensemble, check_single
from jaxdigits.inference.exposure import Exposure
from jaxdigits.nn.layer import Layer
from jaxdigits.nn.model import Model, abstract_params, check_params
from jaxdigits.nn.params import Params, flatten, with_entry, with_leaves
from jaxdigits.storage import architecture, envelope
from jaxdigits.storage.files import write_atomically

FILE_NAME = "model.safetensors"
MEMBER_NAME = "seed-{}.safetensors"
CHECKPOINTS = "checkpoint*.safetensors"  # of a run, or of its folds
READY_MADE = Path(__file__).parents[1] / "assets" / "digits" / FILE_NAME
DETAILS = ("preprocessing", "training", "temperature")


def save(classifier: Classifier, path: str | PathLike[str]) -> None:
    """Write a `Run` or any other `Classifier`. A failed write leaves an earlier file as it was.

    >>> jd.save(classifier, "digits.safetensors")
    >>> jd.load("digits.safetensors").model == classifier.model
    True
    """
    write_atomically(Path(path), to_bytes(classifier))


def to_bytes(classifier: Classifier) -> bytes:
    """The content of the model file."""
    check_single(classifier)
    check_params(classifier.model, classifier.params)
    if len(arrays := flatten(classifier.params)) != len(jax.tree.leaves(classifier.params)):
        raise InputError("Two of the model's arrays would have one name in the file. Use no '/' in their keys.")
    described: dict[str, Any] = {"model": architecture.to_json(classifier.model), "class_names": classifier.class_names}
    described |= {key: getattr(classifier, key) for key in DETAILS} | {"reading": asdict(classifier.reading)}
    if logits := probe(classifier.model, classifier.params):
        described["probe"] = logits
    return envelope.pack("model", described, arrays | classifier.exposure._asdict())


def load(
    path: str | PathLike[str] = READY_MADE, layers: Iterable[type[Layer]] | Model = (), model: Model | None = None
) -> Classifier:
    """Read a model file, or the one in a run's folder; by default, the ready-made digit model.

    `layers` are the classes of any layers of your own. A file holds no code, so for a network from Flax, Equinox
    or two functions, pass the `model` that it was saved with.

    >>> jd.load().class_names[:3]
    ('0', '1', '2')
    """
    if isinstance(layers, Model):
        return load(path, model=layers)
    if not isinstance(model, Model | None):
        raise InputError("`model` must be a Model, such as the one that from_flax or from_equinox gives.")
    path = Path(path) / FILE_NAME if Path(path).is_dir() else Path(path)
    if not path.exists() and (members := _members(path.parent)):
        raise InputError(f"{path.parent} holds a sweep's members, and this takes one model, such as {members[0]}.")
    if not path.exists() and any(path.parent.glob(CHECKPOINTS)):
        raise InputError(f"The run in {path.parent} has not saved its model. If it was killed, go on with --resume.")
    if not path.exists():
        raise InputError(f"There is no model file {path}. `jaxdigits train` makes one.")
    header, tensors = envelope.unpack("model", path)
    with reading(path, "a jaxdigits model file (it is damaged)"):
        model = architecture.from_json(header["model"], layers, model)
        exposure = Exposure(**{name: tensors.pop(name) for name in Exposure._fields if name in tensors})
        if any(ids.ndim != 1 or ids.dtype != np.uint64 for ids in exposure):
            raise ValueError("its fingerprints are malformed")
        _check_record(header["training"])
        details = {key: header[key] for key in DETAILS}
        details |= {"reading": Reading.from_json(header.get("reading", {})), "exposure": exposure}
        params = jax.device_put(_params(model, tensors))
        check_probe(model, probe(model, params), header.get("probe", []), path)
        return Classifier(model, params, header["class_names"], **details)


def load_together(paths: Iterable[Path]) -> Classifier | Ensemble:
    """One model, or an ensemble of several. A sweep's folder stands for the members of its best setting."""
    files = [file for path in paths for file in _members(path) or [path]]
    return load(files[0]) if len(files) == 1 else Ensemble.of([load(file) for file in files])


def _params(model: Model, tensors: envelope.Tensors) -> Params:
    """In the structure that `init` gives, with the statistics added to their layers."""
    check_params(model, tensors)
    params, layers = (
        with_leaves(abstract_params(model), tensors),
        [node.name for node in model.nodes() if not node.ends],
    )
    for name in tensors.keys() - flatten(params).keys():
        if not any(name.startswith(f"{layer}/") for layer in layers):
            raise ValueError("it has weights of no layer")
        params = with_entry(params, tuple(name.split("/")), tensors[name])
    return params


def _check_record(training: dict[str, Any]) -> None:
    """The parts that are read again. The rest may be anything."""
    pool = training.get("pool", {"trained": [0], "held_out": []})
    numbered = pool["trained"] and all(type(each) is int for each in pool["trained"] + pool["held_out"])
    if not (numbered and isinstance(training.get("data") or "", str) and isinstance(training.get("recipe", {}), dict)):
        raise ValueError("its record of training is malformed")


def _members(path: Path) -> list[Path]:
    name = MEMBER_NAME.format("*")
    return [] if (path / FILE_NAME).exists() else sorted([*path.glob(name), *path.glob(f"rank-1/{name}")])
