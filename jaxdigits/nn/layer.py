"""The base class of all layers. A layer holds settings and mathematics, and never any parameters."""

import dataclasses
from collections.abc import Collection, Iterable, Sequence
from numbers import Integral
from typing import Any, ClassVar, Self, dataclass_transform

import jax
import jax.numpy as jnp
from jax import Array

from jaxdigits.errors import InputError
from jaxdigits.nn.params import Weights, flatten, is_within

type Shape = tuple[int, ...]


@dataclass_transform(frozen_default=True)
class PyTreeNode:
    """Every subclass is a frozen dataclass and a pytree.

    The fields named in `traced` are its children, which `jit` and `vmap` trace. The rest are static.
    """

    traced: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, repr=False)(cls)
        jax.tree_util.register_pytree_node_class(cls)

    def __repr__(self) -> str:
        """The class and the settings that differ from their defaults."""
        fields = sorted(dataclasses.fields(self), key=lambda field: field.kw_only is True)  # type: ignore[arg-type]
        given = [f"{f.name}={value!r}" for f in fields if repr(value := getattr(self, f.name)) != repr(f.default)]
        return f"{type(self).__name__}({', '.join(given)})"

    def tree_flatten(self) -> tuple[list[Any], tuple[tuple[str, Any], ...]]:
        static = tuple(item for item in vars(self).items() if item[0] not in self.traced)
        return [getattr(self, name) for name in self.traced], static

    @classmethod
    def tree_unflatten(cls, static: Iterable[tuple[str, Any]], children: Iterable[Any]) -> Self:
        self = object.__new__(cls)  # JAX passes placeholders, which must not meet the checks in __init__
        vars(self).update(static, **dict(zip(cls.traced, children, strict=True)))
        return self


class Layer(PyTreeNode):
    """Subclass this for a layer of your own: annotate its settings and write `forward` and `backward`.

    `shape` is the shape of one example, and `x`, `dy` and `dx` have a batch axis before it.
    `key` is the layer's own random key in training mode, and None in evaluation mode.

    `statistics` names the parameters that `measure` finds, not training.
    `state` names those that each step takes from `forward_with_state`, such as running averages.
    """

    formula: ClassVar[str] = ""
    backward_formula: ClassVar[str] = ""
    statistics: ClassVar[tuple[str, ...]] = ()
    state: ClassVar[tuple[str, ...]] = ()
    has_backward: ClassVar[bool] = True  # if not, the gradient check compares autodiff with differences alone
    convolves: ClassVar[bool] = False
    inner_size: ClassVar[int] = 0  # about how many values it computes for one example on the way to its output

    @property
    def kind(self) -> str:
        """The stem of the layer's name in a model: the second of kind "conv" is "conv2"."""
        return type(self).__name__.lower()

    @property
    def branches(self) -> Sequence[Sequence[Layer]]:
        """For a container, the sequences of layers within it. Each takes its input, and their outputs are added."""
        return ()

    @property
    def parts(self) -> Sequence[str]:
        """The names within the layer that `with_frozen` takes."""
        return ()

    def with_frozen(self, parts: Collection[str]) -> Layer:
        """The layer with some of its `parts` frozen."""
        return self

    def output_shape(self, shape: Shape) -> Shape:
        """The shape of one output. Raise `ValueError` if the input or a setting does not fit."""
        return shape

    def init(self, key: Array, shape: Shape, scheme: str) -> Weights:
        """Fresh parameters, as any pytree. `scheme` is the one given to `jaxdigits.init`."""
        return {}

    def learns(self, name: str) -> bool:
        """Whether the optimiser changes the layer's array of that name."""
        return not is_within(name, (*self.statistics, *self.state))

    def stays_float32(self, name: str) -> bool:
        """Whether bfloat16 would spoil the array of that name, as it would lose the state's small steps."""
        return is_within(name, self.state)

    def hidden_kernels(self, params: Weights, last: bool) -> dict[str, int]:
        """The arrays that weight decay and Muon treat as kernels. If the layer is the `last`, its output's is left out.

        Each name comes with the number of leading axes that are the rows of the kernel as a matrix.
        """
        kernels = {name: x.ndim - 1 for name, x in flatten(params).items() if f"/{name}".endswith("/kernel")}
        return {name: rows for name, rows in kernels.items() if not (last and name == "kernel")}

    def forward(self, params: Weights, x: Array, key: Array | None) -> Array:
        """The output y."""
        raise InputError(f"{type(self).__name__} has no forward method.")

    def forward_with_state(self, params: Weights, x: Array, key: Array | None) -> tuple[Array, dict[str, Weights]]:
        """The output y, and the layer's `state` after this batch."""
        return self.forward(params, x, key), {}

    def backward(self, params: Weights, x: Array, dy: Array, key: Array | None) -> tuple[Array, Weights]:
        """Given dy = ∂L/∂y, return ∂L/∂x and ∂L/∂params. The statistics may be left out."""
        raise InputError(f"{type(self).__name__} has no backward method, which manual gradients need.")

    def with_zeros(self, grads: Weights, params: Weights) -> Weights:
        """What `backward` gave, completed with zeros for the statistics and the state."""
        constants = {name: params[name] for name in (*self.statistics, *self.state) if name in params}
        return grads | jax.tree.map(jnp.zeros_like, constants) if constants else grads

    def penalty(self, params: Weights) -> Array | float:
        """What the layer adds to the loss."""
        return 0.0

    def penalty_backward(self, params: Weights) -> Weights:
        """The gradient of `penalty`, for the parameters that it involves."""
        return {}

    def measure(self, params: Weights, x: Array) -> dict[str, Array]:
        """The layer's `statistics` for one batch."""
        raise InputError(f"{type(self).__name__} declares statistics, but has no measure method.")

    def combine(self, measured: dict[str, Array]) -> dict[str, Array]:
        """The statistics of all batches, from each one's along the first axis. By default, their mean."""
        return jax.tree.map(lambda each: each.mean(axis=0), measured)


def check_sizes(**sizes: object) -> None:
    """Raise `ValueError` unless every size is a positive whole number."""
    for name, size in sizes.items():
        if not isinstance(size, Integral) or isinstance(size, bool) or int(size) < 1:
            raise ValueError(f"{name} must be a positive whole number, not {size!r}")


def check_image(shape: Shape) -> None:
    """Raise `ValueError` unless `shape` is (height, width, channels)."""
    if len(shape) != 3:
        raise ValueError("it needs (height, width, channels), so put it before Flatten()")
