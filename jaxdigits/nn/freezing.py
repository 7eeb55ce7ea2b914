"""Frozen layers, which training leaves as they are."""

from collections.abc import Iterable

from jax import Array

from jaxdigits.errors import InputError, check_choice
from jaxdigits.nn.edits import map_layers
from jaxdigits.nn.layer import Layer, Shape
from jaxdigits.nn.model import Model
from jaxdigits.nn.params import Weights, is_within
from jaxdigits.nn.tree import Node

type Names = str | Iterable[str]


class Frozen(Layer):
    """`layer`, with nothing to learn or to measure. If it has statistics, it always runs in evaluation mode."""

    layer: Layer
    traced = ("layer",)

    @property
    def kind(self) -> str:
        return self.layer.kind

    def output_shape(self, shape: Shape) -> Shape:
        return self.layer.output_shape(shape)

    def init(self, key: Array, shape: Shape, scheme: str) -> Weights:
        return self.layer.init(key, shape, scheme)

    def learns(self, name: str) -> bool:
        return False

    def forward(self, params: Weights, x: Array, key: Array | None) -> Array:
        if any(name not in params for name in self.layer.statistics):
            raise InputError(
                f"A frozen {type(self.layer).__name__} evaluates with its statistics, and this one has none. "
                "Start from a trained model, or first call update_statistics without freezing it."
            )
        return self.layer.forward(params, x, self._mode(key))

    def backward(self, params: Weights, x: Array, dy: Array, key: Array | None) -> tuple[Array, Weights]:
        dx, grads = self.layer.backward(params, x, dy, self._mode(key))
        return dx, self.layer.with_zeros(grads, params)

    def penalty(self, params: Weights) -> Array | float:
        return self.layer.penalty(params)

    def _mode(self, key: Array | None) -> Array | None:
        return None if self.layer.statistics or self.layer.state else key


def freeze(model: Model, names: Names) -> Model:
    """The model with the layers of those `names` frozen. A container's name stands for all the layers within it."""
    if not (names := [names] if isinstance(names, str) else list(names)):
        return model
    for name in names:
        check_choice("layer to freeze", name, model.names)

    def change(node: Node) -> Layer:
        return Frozen(node.layer) if is_within(node.name, names) else node.layer

    return map_layers(model, change)
