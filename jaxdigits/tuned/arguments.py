"""Any arguments and results through `jax.jit`: what is no array is static, and Flax NNX modules keep their changes."""

import sys
from collections.abc import Hashable
from dataclasses import dataclass, field
from types import MethodType
from typing import Any

import jax
import numpy as np


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Arguments:
    """A tree, whose arrays are traced. Its other leaves are in `static`, with their types, so that 1 is not True."""

    arrays: list[Any]
    static: tuple[Any, ...] = field(metadata={"static": True})
    structure: Any = field(metadata={"static": True})
    graph: Any = field(default=None, metadata={"static": True})  # of the NNX modules, whose state ends the tree

    @classmethod
    def of(cls, tree: Any) -> Arguments:
        modules, graph, state = _modules(tree := _unbound(tree)), None, None
        if modules:
            graph, state = sys.modules["flax.nnx"].split(modules)
            tree = jax.tree.map(lambda x: _Module() if _is_module(x) else x, tree, is_leaf=_is_module)
        leaves, structure = jax.tree.flatten((tree, state))
        static = tuple(None if _is_array(leaf) else _Static(leaf) for leaf in leaves)
        return cls([*filter(_is_array, leaves)], static, structure, graph)

    @property
    def tree(self) -> Any:
        arrays = iter(self.arrays)
        tree, state = self.structure.unflatten(next(arrays) if each is None else each.value for each in self.static)
        modules = iter(sys.modules["flax.nnx"].merge(self.graph, state, copy=True) if self.graph else ())
        return jax.tree.map(lambda x: next(modules) if isinstance(x, _Module) else x, tree) if self.graph else tree

    def call(self) -> tuple[Arguments, dict[Any, Any]]:
        """For a tree (function, args, kwargs): the result, and the variables of modules that the call has changed."""
        function, args, kwargs = tree = self.tree
        before = {path: jax.tree.leaves(variable) for path, variable in _variables(tree).items()}
        result = Arguments.of(function(*args, **kwargs))
        same = {path: [*map(id, leaves)] for path, leaves in before.items()}
        return result, {p: x for p, x in _variables(tree).items() if [*map(id, jax.tree.leaves(x))] != same.get(p)}


def update_modules(tree: Any, changes: dict[Any, Any]) -> None:
    """Give the caller's modules what `Arguments.call` has found to have changed in their copies."""
    if changes:
        nnx = sys.modules["flax.nnx"]
        nnx.update(_modules(_unbound(tree)), nnx.from_flat_state(changes))


class _Static:
    """A leaf that cannot be hashed equals nothing, so that a change in it is never missed."""

    def __init__(self, value: Any) -> None:
        self.value, self.key = value, (type(value), value) if isinstance(value, Hashable) else object()

    def __hash__(self) -> int:
        return hash(self.key[0] if isinstance(self.key, tuple) else self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Static) and self.key == other.key


@dataclass(frozen=True)
class _Module:
    """The place of a module in a tree."""


def _is_array(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array | jax.Ref | np.ndarray | np.generic)


def _is_module(node: Any) -> bool:
    nnx = sys.modules.get("flax.nnx")  # a program that has not imported it has no such module
    return nnx is not None and isinstance(node, nnx.Pytree | nnx.Variable)


def _modules(tree: Any) -> list[Any]:
    return [*filter(_is_module, jax.tree.leaves(tree, is_leaf=_is_module))] if "flax.nnx" in sys.modules else []


def _variables(tree: Any) -> dict[Any, Any]:
    nnx, modules = sys.modules.get("flax.nnx"), _modules(tree)
    return dict(nnx.to_flat_state(nnx.state(modules))) if nnx and modules else {}


def _unbound(tree: Any) -> Any:
    """With each method of a module as a tree that holds the module."""

    def opened(x: Any) -> Any:
        is_method = isinstance(x, MethodType) and _is_module(x.__self__)
        return jax.tree_util.Partial(x.__func__, x.__self__) if is_method else x

    return jax.tree.map(opened, tree, is_leaf=_is_module) if "flax.nnx" in sys.modules else tree
