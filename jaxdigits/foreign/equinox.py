"""`from_equinox`: a model from an Equinox module. Equinox is imported only when it is needed."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import lazy_loader
from jax import Array

from jaxdigits.errors import InputError
from jaxdigits.foreign.adapter import construct, first_that_works, mode_flags, name_of, parameters_of, pin_argument
from jaxdigits.foreign.network import as_model, blaming
from jaxdigits.nn.model import Model
from jaxdigits.nn.params import Weights, flatten, is_within, leaf_name, with_entry, with_leaves

eqx = lazy_loader.load("equinox")

KEY_NAMES = ("key", "rng", "rng_key", "prng_key")
USAGE = "from_equinox takes a function from a key to a module, as in from_equinox(lambda key: CNN(key), (28, 28, 1))."


def from_equinox(build: Callable[..., Any], input_shape: Sequence[int]) -> Model:
    """A model from `build(key)`, which gives an Equinox module, or the module and its `State`.

    The module takes one image of floats in [0, 1] and gives its logits. The image is (H, W, C), or (C, H, W) if the
    module runs only so. It gets `state`, `key` and `inference` if it has those arguments.

    >>> import equinox as eqx
    >>> def build(key):
    ...     return eqx.nn.Sequential([eqx.nn.Lambda(jax.numpy.ravel), eqx.nn.MLP(784, 10, 32, 1, key=key)])
    >>> jd.from_equinox(build, (28, 28, 1)).classes
    10
    """
    if not callable(build) or (isinstance(build, eqx.Module) and not isinstance(build, eqx.Partial)):
        raise InputError(USAGE)
    return first_that_works(*(partial(as_model, Equinox(build, first), input_shape) for first in (False, True)))


class Equinox:
    """The arrays are dicts by attribute name: the module's floats as "params", and all the rest as "state".

    Within this class, a module holds its own state, as the initial value of each `StateIndex`.
    """

    collections = True

    def __init__(self, build: Callable[..., Any], channels_first: bool) -> None:
        self.build, self.channels_first = build, channels_first
        with blaming(f"{name_of(build)} cannot make an Equinox module from a key"):
            self.template = eqx.filter_eval_shape(lambda: self._construct(jax.random.key(0)))
        self.name, self.stateful = name_of(self.template), bool(_parts(self.template, eqx.nn.StateIndex))
        axes = jax.tree.leaves([norm.axis_name for norm in _parts(self.template, eqx.nn.BatchNorm).values()])
        self.axis_name = axes[0] if axes else "batch"

    def init(self, key: Array) -> Weights:
        return _arrays(self._construct(key))

    def apply(self, arrays: Weights, images: Array, key: Array | None, frozen: Collection[str]) -> tuple[Any, Weights]:
        module, names = self._module(arrays, inference=key is None), parameters_of(self.template.__call__)
        for name, norm in _parts(module, eqx.nn.BatchNorm).items():
            if is_within(name, frozen):
                pin_argument(norm, inference=True)

        def one(image: Array, own_key: Array | None) -> tuple[Any, Any]:
            options = mode_flags(names, key is not None) | {name: own_key for name in KEY_NAMES if name in names}
            if not self.stateful:
                return module(image, **options), None
            state = eqx.nn.State(module)
            return module(image, state=state, **options) if "state" in names else module(image, state, **options)

        def batch(keys: Array | None, axis: int | None) -> tuple[Any, Any]:
            x = images.transpose(0, 3, 1, 2) if self.channels_first else images
            return jax.vmap(one, (0, axis), (0, None), self.axis_name)(x, keys)

        if key is None:  # some modules split their key even though they draw nothing
            return first_that_works(lambda: batch(None, None), lambda: batch(jax.random.key(0), None))[0], {}
        logits, state = batch(jax.random.split(key, len(images)), 0)
        return logits, _arrays(_with_state(module, state)) if self.stateful else {}

    def unwrap(self, arrays: Weights) -> Any:
        module = self._module(arrays, inference=True)
        return (eqx.nn.delete_init_state(module), eqx.nn.State(module)) if self.stateful else module

    def _construct(self, key: Array) -> Any:
        match construct(self.build, key):
            case (eqx.Module() as module, eqx.nn.State() as state):
                return _with_state(module, state)
            case eqx.Module() as module:
                return module
            case other:
                raise InputError(f"{USAGE} This function gives a {name_of(type(other))}.")

    def _module(self, arrays: Weights, inference: bool) -> Any:
        leaves = {name: array for collection in arrays.values() for name, array in flatten(collection).items()}
        return eqx.nn.inference_mode(with_leaves(self.template, leaves), inference)


def _parts(module: Any, kind: type) -> dict[str, Any]:
    """The modules of that `kind` within `module`, by path."""
    found = jax.tree.leaves_with_path(module, is_leaf=lambda part: isinstance(part, kind))
    return {leaf_name(path): part for path, part in found if isinstance(part, kind)}


def _with_state(module: Any, state: Any) -> Any:
    def is_index(part: Any) -> bool:
        return isinstance(part, eqx.nn.StateIndex)

    def fill(part: Any) -> Any:
        return eqx.tree_at(lambda index: index.init, part, state.get(part)) if is_index(part) else part

    return jax.tree.map(fill, module, is_leaf=is_index)


def _arrays(module: Any) -> Weights:
    indices = _parts(module, eqx.nn.StateIndex)
    arrays: Weights = {}
    for name, array in flatten(eqx.filter(module, eqx.is_array)).items():
        learned = jnp.issubdtype(array.dtype, jnp.inexact) and not is_within(name, indices)
        arrays = with_entry(arrays, ("params" if learned else "state", *name.split("/")), array)
    return arrays
