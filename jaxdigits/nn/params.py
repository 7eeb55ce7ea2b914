"""Parameters are nested dicts: one level for each container, then each layer's own pytree."""

from collections.abc import Iterable
from typing import Any

import jax

type Weights = Any  # one layer's parameters: any pytree of arrays, and for the built-in layers a dict
type Params = dict[str, Weights]
type Path = tuple[str, ...]  # a layer's name, after those of the containers around it


def leaf_name(path: jax.tree_util.KeyPath) -> str:
    """An array's place in a pytree, such as "residual1/conv1/kernel"."""
    return jax.tree_util.keystr(path, simple=True, separator="/")


def is_within(name: str, groups: Iterable[str]) -> bool:
    """Whether a name such as "residual1/conv1" is one of `groups`, or lies under one."""
    return any(f"{name}/".startswith(f"{group}/") for group in groups)


def flatten(tree: Any) -> dict[str, Any]:
    """The leaves of a pytree by `leaf_name`."""
    return {leaf_name(path): leaf for path, leaf in jax.tree.leaves_with_path(tree)}


def with_leaves(tree: Any, leaves: dict[str, Any]) -> Any:
    """`tree`, with each leaf that `leaves` names replaced."""
    return jax.tree.map_with_path(lambda path, leaf: leaves.get(leaf_name(path), leaf), tree)


def with_entry(params: Params, path: Path, value: Any) -> Params:
    """`params`, with `value` added or replaced at `path`."""
    name, *rest = path
    return params | {name: with_entry(params.get(name, {}), tuple(rest), value) if rest else value}
