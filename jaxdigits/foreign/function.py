"""`from_function`: a model from a pair of plain JAX functions."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from jax import Array

from jaxdigits.errors import InputError
from jaxdigits.foreign.adapter import name_of, parameters_of
from jaxdigits.foreign.network import as_model
from jaxdigits.nn.model import Model
from jaxdigits.nn.params import Weights


def from_function(init: Callable[[Array], Weights], apply: Callable[..., Array], input_shape: Sequence[int]) -> Model:
    """A model from `init(key) -> params` and `apply(params, images, key) -> logits`.

    `params` is any pytree of arrays. `images` are floats (N, H, W, C) in [0, 1], and `key` is None in evaluation.

    >>> def init(key):
    ...     return 0.01 * jax.random.normal(key, (784, 10))
    >>> def apply(kernel, images, key):
    ...     return images.reshape(-1, 784) @ kernel
    >>> jd.from_function(init, apply, (28, 28, 1))
    Model(28x28x1 to 10 classes, 1 layers)
    """
    if not (callable(init) and callable(apply)):
        raise InputError("from_function takes two functions: init(key) and apply(params, images, key).")
    return as_model(Functions(init, apply, f"{name_of(apply)}()"), input_shape)


@dataclass(eq=False)
class Functions:
    """The adapter of `from_function`."""

    make: Callable[[Array], Weights]
    function: Callable[..., Array]
    name: str
    collections: bool = False

    def init(self, key: Array) -> Weights:
        return self.make(key)

    def apply(self, arrays: Weights, images: Array, key: Array | None, frozen: Collection[str]) -> tuple[Any, Weights]:
        by_name = "key" in parameters_of(self.function)
        return self.function(arrays, images, key=key) if by_name else self.function(arrays, images, key), {}

    def unwrap(self, arrays: Weights) -> Any:
        return arrays
