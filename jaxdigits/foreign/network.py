"""A whole network from elsewhere as one layer."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from copy import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxdigits.errors import InputError
from jaxdigits.foreign.adapter import Adapter, first_that_works
from jaxdigits.foreign.survey import Survey, survey
from jaxdigits.nn.layer import Layer, Shape
from jaxdigits.nn.model import Model, check_input_shape, check_params
from jaxdigits.nn.params import Params, Weights, flatten, is_within, with_leaves

TRIAL_BATCH = 3


class Network(Layer):
    """The network behind `adapter`, of which the parts `frozen` learn nothing.

    All its arrays are kept as float32, so that `jax.grad` and optax take them. It gets them back in their own dtypes.
    """

    adapter: Adapter
    survey: Survey
    frozen: tuple[str, ...] = ()
    formula = "Y = f(X)"
    has_backward = False

    def __repr__(self) -> str:
        return f"Network({self.adapter.name})"

    @property
    def state(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(name for name in self.survey.arrays if name != "params") if self.adapter.collections else ()

    @property
    def convolves(self) -> bool:  # type: ignore[override]
        return self.survey.convolves

    @property
    def inner_size(self) -> int:  # type: ignore[override]
        return self.survey.inner_size

    @property
    def parts(self) -> list[str]:
        paths = [self._part(name).split("/") for name in flatten(self.survey.arrays) if name]
        return list(dict.fromkeys("/".join(path[: end + 1]) for path in paths for end in range(len(path))))

    def with_frozen(self, parts: Collection[str]) -> Layer:
        return replace(self, frozen=(*self.frozen, *parts))

    def output_shape(self, shape: Shape) -> Shape:
        if shape != self.survey.input_shape:
            raise ValueError(f"{self.adapter.name} was made for the shape {self.survey.input_shape}")
        return (self.survey.classes,)

    def init(self, key: Array, shape: Shape, scheme: str) -> Weights:
        """The network's own initialisers decide, and not `scheme`."""
        fresh = [jnp.asarray(array, jnp.float32) for array in jax.tree.leaves(self.adapter.init(key))]
        return jax.tree.unflatten(jax.tree.structure(self.survey.arrays), fresh)

    def learns(self, name: str) -> bool:
        return super().learns(name) and name not in self._whole_numbers and not self._is_frozen(name)

    def stays_float32(self, name: str) -> bool:
        return super().stays_float32(name) or name in self._whole_numbers

    def hidden_kernels(self, params: Weights, last: bool) -> dict[str, int]:
        return dict(list(self.survey.kernels.items())[: -1 if last else None])

    def forward(self, params: Weights, x: Array, key: Array | None) -> Array:
        return self.forward_with_state(params, x, key)[0]

    def forward_with_state(self, params: Weights, x: Array, key: Array | None) -> tuple[Array, dict[str, Weights]]:
        if any(array.dtype == jnp.bfloat16 for array in jax.tree.leaves(params)):
            x = x.astype(jnp.bfloat16)  # it came in the widest dtype, which is that of the state
        call = partial(_call, self.adapter, self.frozen, key, self.in_own_dtypes(params, x.dtype))
        if jax.export.is_symbolic_dim(x.shape[0]) and key is None:  # in an export, where `len(x)` has no answer
            return first_that_works(lambda: call(x)[0], lambda: jax.vmap(call)(x[:, None])[0][:, 0]), {}
        y, state = call(x)
        before = {name: params[name] for name in self.state}
        moved = {name: array for name, array in flatten(state).items() if not self._is_frozen(name)}
        return y, jax.tree.map(lambda new, old: jnp.asarray(new, old.dtype), with_leaves(before, moved), before)

    def backward(self, params: Weights, x: Array, dy: Array, key: Array | None) -> tuple[Array, Weights]:
        raise InputError(
            f"{self.adapter.name} is not built from jaxdigits' layers, so it has no manual gradients. "
            "Use automatic gradients with it."
        )

    def in_own_dtypes(self, params: Weights, dtype: Any = jnp.float32) -> Weights:
        """The arrays as the network made them. For images of `dtype` float64, as in the check, all floats are that."""

        def cast(array: Array, like: Any) -> Array:
            if dtype == jnp.float64 and _is_float(like):
                return jnp.asarray(array, dtype)
            return jnp.asarray(array, None if _is_float(like) and like.dtype.itemsize >= 4 else like.dtype)

        return jax.tree.map(cast, params, self.survey.arrays)

    @property
    def _whole_numbers(self) -> list[str]:
        return [name for name, like in flatten(self.survey.arrays).items() if not _is_float(like)]

    def _part(self, name: str) -> str:
        return name.partition("/")[2] if self.adapter.collections else name

    def _is_frozen(self, name: str) -> bool:
        return is_within(self._part(name), self.frozen)


def as_model(adapter: Adapter, input_shape: Sequence[int]) -> Model:
    """A model of that one network, which is traced in both modes here, so that a mistake shows at once."""
    images = jax.ShapeDtypeStruct((TRIAL_BATCH, *check_input_shape(input_shape)), jnp.float32)
    with blaming(f"{adapter.name} cannot be initialised for images of shape {images.shape[1:]}"):
        arrays = jax.eval_shape(lambda: adapter.init(jax.random.key(0)))
    for name, like in flatten(arrays).items():
        if not (_is_float(like) or like.dtype == bool or jnp.issubdtype(like.dtype, jnp.integer)) or like.dtype == "u4":
            raise InputError(
                f"{adapter.name} holds {name or 'an array'} as {like.dtype}. Its arrays are kept as float32, "
                "so they can be neither complex numbers nor random keys."
            )
    jax.eval_shape(partial(_call, adapter, ()), jax.eval_shape(jax.random.key, 0), arrays, images)
    found = survey(lambda arrays, images: _call(adapter, (), None, arrays, images)[0], arrays, images)
    return Model(images.shape[1:], [Network(adapter, found)])


def networks_in(model: Model) -> list[Network]:
    return [node.layer for node in model.nodes() if isinstance(node.layer, Network)]


def unwrap(model: Model, params: Params) -> Any:
    """The network of `from_flax`, `from_equinox` or `from_function` with these parameters, in its own form.

    That is Linen's variables, an NNX module, an Equinox module (with its `State`, if it has one), or the tree of
    `init`. Modules are in evaluation mode.

    >>> model = jd.from_function(lambda key: [np.ones((2, 3))], lambda p, x, key: x[:, 0, 0] @ p[0], (1, 1, 2))
    >>> jd.unwrap(model, jd.init(model, jax.random.key(0)))[0].shape
    (2, 3)
    """
    check_params(model, params)
    match [(node.layer, node.params) for node in model.nodes(params) if isinstance(node.layer, Network)]:
        case [(network, arrays)]:
            return network.adapter.unwrap(network.in_own_dtypes(arrays))
    raise InputError("unwrap takes a model with one network, from from_flax, from_equinox or from_function.")


@contextmanager
def blaming(failure: str) -> Iterator[None]:
    """Say what was being done when a user's code raises an error."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{failure}. {type(error).__name__}: {error}") from error


def _call(adapter: Adapter, frozen: Collection[str], key: Array | None, arrays: Weights, x: Array) -> tuple[Array, Any]:
    mode = "evaluation" if key is None else "training"
    with blaming(f"{adapter.name} fails in {mode} mode on {x.dtype} images of shape {x.shape}"):
        y, state = adapter.apply(arrays, x, key, frozen)
    if not (isinstance(y, Array) and y.ndim == 2 and y.shape[0] == x.shape[0] and _is_float(y)):
        found = f"{y.dtype} {y.shape}" if isinstance(y, Array) else f"a {type(y).__name__}"
        raise InputError(
            f"{adapter.name} must give logits (N, classes), but for {x.shape[0]} images in {mode} it gives {found}."
        )
    return y, state


def _is_float(array: Any) -> bool:
    return jnp.issubdtype(array.dtype, jnp.floating)
