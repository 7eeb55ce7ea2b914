"""`from_flax`: a model from a Flax Linen or NNX module. Each is imported only when it is needed."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxdigits.errors import InputError, needing
from jaxdigits.foreign.adapter import construct, first_that_works, mode_flags, name_of, parameters_of, pin_argument
from jaxdigits.foreign.network import as_model, blaming
from jaxdigits.nn.layer import Shape
from jaxdigits.nn.model import Model, check_input_shape
from jaxdigits.nn.params import Weights, flatten, is_within, with_leaves

USAGE = (
    "from_flax takes a Linen module, as in from_flax(CNN(), (28, 28, 1)), or a function from a key to an NNX module, "
    "as in from_flax(lambda key: CNN(rngs=nnx.Rngs(key)), (28, 28, 1))."
)


def from_flax(network: Any, input_shape: Sequence[int]) -> Model:
    """A model from a Linen module, or from a function that takes a key and gives an NNX module.

    The module takes floats (N, H, W, C) in [0, 1] and gives logits. An argument such as `train` or `deterministic`
    gets the mode. Dropout and running averages behave as they do in Flax.

    >>> from flax import linen as nn
    >>> network = nn.Sequential([nn.Conv(4, (3, 3)), nn.relu, lambda x: x.mean((1, 2)), nn.Dense(10)])
    >>> jd.init(jd.from_flax(network, (28, 28, 1)), jax.random.key(0))["network1"]["params"]["layers_0"]["bias"].shape
    (4,)
    """
    with needing("flax", "from_flax"):
        from flax import linen

    if isinstance(network, linen.Module):
        return as_model(Linen(network, check_input_shape(input_shape)), input_shape)
    is_linen_class = isinstance(network, type) and issubclass(network, linen.Module)
    is_nnx_instance = not isinstance(network, type) and hasattr(network, "set_attributes")
    if is_linen_class or is_nnx_instance or not callable(network):
        raise InputError(USAGE)
    return as_model(NNX(network), input_shape)


class Linen:
    """The arrays are the module's variables, without what it only sows."""

    collections = True

    def __init__(self, module: Any, input_shape: Shape) -> None:
        self.module, self.input_shape, self.name = module, input_shape, name_of(module)

    def init(self, key: Array) -> Weights:
        from flax import core, linen

        (module, flags), images = self._in_mode(True), jnp.zeros((1, *self.input_shape), jnp.float32)
        variables = core.unfreeze(linen.unbox(module.init(_streams(key), images, **flags)))
        _, after = jax.eval_shape(lambda: module.apply(variables, images, rngs=_streams(key), mutable=True, **flags))
        stable = (name for name in variables if flatten(after[name]).keys() == flatten(variables[name]).keys())
        return {name: variables[name] for name in stable if name != "perturbations"}

    def apply(self, arrays: Weights, images: Array, key: Array | None, frozen: Collection[str]) -> tuple[Any, Weights]:
        from flax import linen

        def intercept(method: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
            part = context.module
            _widen(part, images)
            if isinstance(part, linen.BatchNorm) and is_within("/".join(part.path), frozen):
                object.__setattr__(part, "use_running_average", True)
                args, kwargs = args[:1], kwargs | {"use_running_average": None}
            return method(*args, **kwargs)

        module, flags = self._in_mode(key is not None)
        with linen.intercept_methods(intercept):
            if key is None:
                return module.apply(arrays, images, **flags), {}
            return module.apply(arrays, images, rngs=_streams(key), mutable=list(arrays.keys() - {"params"}), **flags)

    def unwrap(self, arrays: Weights) -> Any:
        return arrays

    def _in_mode(self, training: bool) -> tuple[Any, dict[str, bool]]:
        """The module and the keywords to call it with. The mode may be a field or an argument, but never both."""
        fields = mode_flags(parameters_of(type(self.module)), training)
        flags = mode_flags(parameters_of(self.module.__call__), training)
        return self.module.clone(**fields | dict.fromkeys(fields.keys() & flags.keys())), flags


class NNX:
    """The arrays are pure dicts: the module's `Param`s as "params", and its other variables as "state".

    Its random streams are not among them, since each call seeds those from its own key.
    """

    collections = True

    def __init__(self, build: Callable[..., Any]) -> None:
        from flax import nnx

        def split() -> Any:
            self.graph, *states = nnx.split(module := self._construct(jax.random.key(0)), nnx.Param, nnx.RngState, ...)
            self.name = name_of(module)
            return states

        self.build = build
        with blaming(f"{name_of(build)} cannot make an NNX module from a key"):
            self.params, self.streams, self.state = jax.eval_shape(split)

    def init(self, key: Array) -> Weights:
        return self._arrays(self._construct(key))

    def apply(self, arrays: Weights, images: Array, key: Array | None, frozen: Collection[str]) -> tuple[Any, Weights]:
        from flax import nnx

        def call(seed: Array | None) -> tuple[Any, Weights]:
            module = self.unwrap(arrays, key)
            for path, part in nnx.iter_modules(module):
                _widen(part, images)
                if isinstance(part, nnx.BatchNorm) and is_within("/".join(map(str, path)), frozen):
                    pin_argument(part, use_running_average=True)
            options: dict[str, Any] = mode_flags(names := _keywords(module), key is not None)
            if "rngs" in names:
                options["rngs"] = None if seed is None else nnx.Rngs(seed)
            if "key" in names:
                options["key"] = seed
            return module(images, **options), self._arrays(module)

        return call(key) if key is not None else first_that_works(lambda: call(None), lambda: call(jax.random.key(0)))

    def unwrap(self, arrays: Weights, key: Array | None = None) -> Any:
        from flax import nnx

        params, state = jax.tree.map(lambda like: like, (self.params, self.state))
        nnx.replace_by_pure_dict(params, arrays.get("params", {}))
        nnx.replace_by_pure_dict(state, arrays.get("state", {}))
        module = nnx.merge(self.graph, params, _seeded(self.streams, jax.random.key(0) if key is None else key), state)
        module.eval() if key is None else module.train()
        return module

    def _construct(self, key: Array) -> Any:
        from flax import nnx

        takes_rngs = "rngs" in parameters_of(self.build)
        module = construct(self.build, nnx.Rngs(key), "rngs") if takes_rngs else construct(self.build, key)
        if not isinstance(module, nnx.Module):
            raise InputError(f"{USAGE} This function gives a {name_of(type(module))}.")
        return module

    def _arrays(self, module: Any) -> Weights:
        from flax import nnx

        params, _, state = map(nnx.to_pure_dict, nnx.state(module, nnx.Param, nnx.RngState, ...))
        return {"params": params} | ({"state": state} if jax.tree.leaves(state) else {})


def _keywords(module: Any) -> set[str]:
    """The arguments of an NNX module's call. A `Sequential` hands each of its layers those that it takes."""
    from flax import nnx

    if type(module).__call__ is nnx.Sequential.__call__:
        return set().union(*(_keywords(layer) for layer in module.layers if isinstance(layer, nnx.Module)))
    return set(parameters_of(module))


def _streams(key: Array) -> dict[str, Array]:
    """Linen draws from "params" for any stream that it was not given."""
    return {"params": key, "dropout": jax.random.fold_in(key, 1)}


def _seeded(streams: Any, key: Array) -> Any:
    """NNX's random streams, each with a key of its own and a count of zero."""
    key = key if _is_key(key) else jax.random.wrap_key_data(key)
    seeded = {
        name: jax.random.split(jax.random.fold_in(key, number), like.shape) if _is_key(like) else jnp.zeros_like(like)
        for number, (name, like) in enumerate(flatten(streams).items())
    }
    return with_leaves(streams, seeded)


def _is_key(array: Array) -> bool:
    return jnp.issubdtype(array.dtype, jax.dtypes.prng_key)


def _widen(module: Any, images: Array) -> None:
    """The gradient check passes float64, which a module with a `dtype` of its own would round."""
    for name in ("dtype", "param_dtype") if images.dtype == jnp.float64 else ():
        if getattr(module, name, None) in (jnp.float32, jnp.bfloat16, jnp.float16):
            object.__setattr__(module, name, jnp.float64)
