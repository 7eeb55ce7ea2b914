"""The checkpoint file: the arrays of a training state, by their paths in its tree."""

import json
import zlib
from os import PathLike
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

from jaxdigits.errors import InputError
from jaxdigits.nn.params import leaf_name
from jaxdigits.storage import envelope
from jaxdigits.storage.files import write_atomically


def write(path: Path, described: dict[str, Any], state: Any) -> None:
    """Save the pytree `state`, with the JSON values `described`."""
    leaves = jax.tree.leaves_with_path(state)
    arrays = {leaf_name(place): jax.random.key_data(leaf) if is_key(leaf) else leaf for place, leaf in leaves}
    write_atomically(path, envelope.pack("checkpoint", described, arrays))


def read(path: Path) -> tuple[dict[str, Any], envelope.Tensors]:
    """The JSON values, and the arrays for `fill`."""
    return envelope.unpack("checkpoint", path)


def fill(state: Any, arrays: envelope.Tensors, path: Path) -> Any:
    """A tree like `state`, of the arrays that were read from `path`."""
    if {leaf_name(place) for place, _ in jax.tree.leaves_with_path(state)} != arrays.keys():
        raise InputError(f"{path} holds the state of another optimiser.")

    def restored(place: Any, leaf: jax.Array) -> Any:
        array = arrays[leaf_name(place)]
        return jax.random.wrap_key_data(jnp.asarray(array), impl=jax.random.key_impl(leaf)) if is_key(leaf) else array

    return jax.tree.map_with_path(restored, state)


def fingerprint(described: Any) -> int:
    """31 bits that tell JSON values apart."""
    return zlib.crc32(json.dumps(described, sort_keys=True).encode()) >> 1


def saved_identity(path: str | PathLike[str] | None) -> dict[str, Any]:
    """What decides the result of the run that wrote the file. It is empty if there is no file."""
    return read(Path(path))[0]["identity"] if path and Path(path).exists() else {}


def keeps_copies_apart(path: str | PathLike[str] | None) -> bool:
    """False for the checkpoint of a run that began in format version 1, which must go on with the split that it has."""
    return not (identity := saved_identity(path)) or identity.get("copies_apart", False)


def changes_in(before: dict[str, Any], now: dict[str, Any]) -> list[str]:
    """How two runs' identities differ. A setting that a later version has added is not a change."""
    changes = []
    for name, old in before.items():
        if isinstance(old, dict) and name in ("data", "recipe"):
            within = changes_in(dict.fromkeys(now[name]) | old if name == "data" else old, now[name])
            changes += [f"the data's {each.partition(' was ')[0]}" for each in within] if name == "data" else within
        elif old != now.get(name):
            long = name in ("model", "class_names", "starting weights", "schedule's rates")
            changes.append(f"the {name}" if long else f"{name} was {json.dumps(old)}, not {json.dumps(now.get(name))}")
    return changes


def is_key(leaf: Any) -> bool:
    """Whether it is an array of random keys, which NumPy cannot hold."""
    return isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)
