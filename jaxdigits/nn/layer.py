"""What every layer is: an immutable description, with its mathematics as pure methods."""

import dataclasses
from collections.abc import Iterable
from numbers import Integral
from typing import Any, ClassVar, Self, dataclass_transform

import jax
from jax import Array

from jaxdigits.errors import InputError

type Shape = tuple[int, ...]
type Weights = dict[str, Array]
type Params = dict[str, Weights]


@dataclass_transform(frozen_default=True)
class Description:
    """Every subclass is a frozen dataclass and a pytree.

    The fields named in `traced` are its children, which `jit` and `vmap` trace. The rest are static.
    """

    traced: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True)(cls)
        jax.tree_util.register_pytree_node_class(cls)

    def tree_flatten(self) -> tuple[list[Any], tuple[tuple[str, Any], ...]]:
        static = tuple(item for item in vars(self).items() if item[0] not in self.traced)
        return [getattr(self, name) for name in self.traced], static

    @classmethod
    def tree_unflatten(cls, static: Iterable[tuple[str, Any]], children: Iterable[Any]) -> Self:
        self = object.__new__(cls)  # JAX passes placeholders, which must not meet the checks in __init__
        vars(self).update(static, **dict(zip(cls.traced, children, strict=True)))
        return self


class Layer(Description):
    """Subclass this for a layer of your own: annotate its settings and write `forward` and `backward`.

    `shape` is the shape of one example, and `x`, `dy` and `dx` have a batch axis before it.
    `key` is the layer's own random key in training mode, and None in evaluation mode.
    """

    formula: ClassVar[str] = ""
    backward_formula: ClassVar[str] = ""

    @property
    def kind(self) -> str:
        """The stem of the layer's name in a model: the second of kind "conv" is "conv2"."""
        return type(self).__name__.lower()

    def output_shape(self, shape: Shape) -> Shape:
        """The shape of one output. Raise `ValueError` if the input or a setting does not fit."""
        return shape

    def init(self, key: Array, shape: Shape, scheme: str) -> Weights:
        """Fresh parameters by name. `scheme` is the one given to `jaxdigits.init`."""
        return {}

    def forward(self, params: Weights, x: Array, key: Array | None) -> Array:
        """The output y."""
        raise InputError(f"{type(self).__name__} has no forward method.")

    def backward(self, params: Weights, x: Array, dy: Array, key: Array | None) -> tuple[Array, Weights]:
        """Given dy = ∂L/∂y, return ∂L/∂x and ∂L/∂params."""
        raise InputError(f"{type(self).__name__} has no backward method, which manual gradients need.")

    def penalty(self, params: Weights) -> Array | float:
        """What the layer adds to the loss."""
        return 0.0

    def penalty_backward(self, params: Weights) -> Weights:
        """The gradient of `penalty`, for the parameters that it involves."""
        return {}


def check_sizes(**sizes: object) -> None:
    """Raise `ValueError` unless every size is a positive whole number."""
    for name, size in sizes.items():
        if not isinstance(size, Integral) or isinstance(size, bool) or int(size) < 1:
            raise ValueError(f"{name} must be a positive whole number, not {size!r}")


def check_image(shape: Shape) -> None:
    """Raise `ValueError` unless `shape` is (height, width, channels)."""
    if len(shape) != 3:
        raise ValueError("it needs (height, width, channels), so put it before Flatten()")
