"""Frozen layers, which training leaves as they are."""

from collections.abc import Iterable

from jax import Array

from jaxdigits.errors import InputError, SettingError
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

    def hidden_kernels(self, params: Weights, last: bool) -> dict[str, int]:
        return self.layer.hidden_kernels(params, last)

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
    """The model with the layers of those `names` frozen. A container's name stands for all the layers within it.

    A part of a Flax, Equinox or plain network goes by its own name, such as "Conv_0", or by "network1/Conv_0".
    """
    if not (names := [names] if isinstance(names, str) else list(names)):
        return model
    parts = {f"{node.name}/{part}": part for node in model.nodes() for part in node.layer.parts}
    known = {*model.names, *parts, *parts.values()}
    for name in names:
        if name not in known:
            choices = [*model.names, *(part for part in parts.values() if _parent(part) in ("", _parent(str(name))))]
            raise SettingError(f"Unknown layer to freeze {name!r}. Choose from: {', '.join(choices)}.")
    paths = [*names, *(path for path, part in parts.items() if part in names)]

    def change(node: Node) -> Layer:
        if is_within(node.name, paths):
            return Frozen(node.layer)
        return node.layer.with_frozen([part for part in node.layer.parts if f"{node.name}/{part}" in paths])

    return map_layers(model, change)


def _parent(name: str) -> str:
    return name.rpartition("/")[0]
