"""The checkpoint file: the arrays of a training state, by their paths in its tree."""

import json
import zlib
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

from jaxdigits.errors import InputError
from jaxdigits.storage import envelope
from jaxdigits.storage.files import write_atomically


def write(path: Path, described: dict[str, Any], state: Any) -> None:
    """Save the pytree `state`, with the JSON values `described`."""
    leaves = jax.tree.leaves_with_path(state)
    arrays = {_name(place): jax.random.key_data(leaf) if _is_key(leaf) else leaf for place, leaf in leaves}
    write_atomically(path, envelope.pack("checkpoint", described, arrays))


def read(path: Path) -> tuple[dict[str, Any], envelope.Tensors]:
    """The JSON values, and the arrays for `fill`."""
    return envelope.unpack("checkpoint", path)


def fill(state: Any, arrays: envelope.Tensors, path: Path) -> Any:
    """A tree like `state`, of the arrays that were read from `path`."""
    if {_name(place) for place, _ in jax.tree.leaves_with_path(state)} != arrays.keys():
        raise InputError(f"{path} holds the state of another optimiser.")

    def restored(place: Any, leaf: jax.Array) -> Any:
        array = arrays[_name(place)]
        return jax.random.wrap_key_data(jnp.asarray(array), impl=jax.random.key_impl(leaf)) if _is_key(leaf) else array

    return jax.tree.map_with_path(restored, state)


def fingerprint(described: Any) -> int:
    """31 bits that tell JSON values apart."""
    return zlib.crc32(json.dumps(described, sort_keys=True).encode()) >> 1


def _name(place: Any) -> str:
    return jax.tree_util.keystr(place, simple=True, separator="/")


def _is_key(leaf: jax.Array) -> bool:
    return jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)
