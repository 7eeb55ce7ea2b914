"""Variants of a model. Given None, each returns the model as it is."""

from collections.abc import Callable, Iterable, Sequence
from copy import replace

import jax

from jaxdigits.errors import InputError, SettingError, check_choice
from jaxdigits.nn.activations import ACTIVATIONS, ReLU
from jaxdigits.nn.dropout import Dropout
from jaxdigits.nn.layer import Layer
from jaxdigits.nn.linear import Dense, Linear
from jaxdigits.nn.model import Model
from jaxdigits.nn.tree import Node


def map_layers(model: Model, change: Callable[[Node], Layer]) -> Model:
    """Replace each layer that is no container, at any depth."""
    nodes = (node for node in model.nodes() if not node.ends)
    layers = jax.tree.map(
        lambda _: change(next(nodes)), model.layers, is_leaf=lambda x: isinstance(x, Layer) and not x.branches
    )
    return replace(model, layers=layers)


def output_layer(model: Model) -> Node:
    """The last layer that is no container."""
    return [node for node in model.nodes() if not node.ends][-1]


def with_classes(model: Model, classes: int | None) -> Model:
    """Resize the last layer."""
    if classes is None or classes == model.classes:
        return model
    if not isinstance(head := (last := output_layer(model)).layer, Dense):
        raise InputError(f"The model has {model.classes} outputs, but the data has {classes} classes.")
    return map_layers(model, lambda node: replace(head, units=classes) if node.path == last.path else node.layer)


def with_hidden(model: Model, sizes: Sequence[int] | None) -> Model:
    """Replace the hidden dense layers. Each new one copies the first, with the layers that followed it."""
    if sizes is None:
        return model
    layers = model.layers
    dense = [(index, layer) for index, layer in enumerate(layers) if isinstance(layer, Dense)]
    if not dense or not isinstance(sizes, Iterable):
        raise SettingError("The hidden sizes are a list such as [128, 64], for a model with a Dense layer.")
    if sum(isinstance(node.layer, Dense) for node in model.nodes()) > len(dense):
        raise SettingError("This model has Dense layers inside a container, so change its hidden sizes there.")
    (start, first), (head, _) = dense[0], dense[-1]
    following = layers[start + 1 : dense[1][0]] if len(dense) > 1 else [ReLU()]
    hidden = [layer for units in sizes for layer in (replace(first, units=units), *following)]
    return replace(model, layers=[*layers[:start], *hidden, *layers[head:]])


def with_activation(model: Model, name: str | None) -> Model:
    """Use "relu", "sigmoid", "tanh" or "gelu" throughout."""
    if name is None:
        return model
    check_choice("activation", name, ACTIVATIONS)
    return map_layers(
        model, lambda node: ACTIVATIONS[name]() if type(node.layer) in ACTIVATIONS.values() else node.layer
    )


def with_dropout(model: Model, rate: float | None) -> Model:
    """Set the rate of every dropout layer."""
    if rate is None:
        return model
    if not model.has(Dropout):
        raise SettingError(
            "The model has no dropout layer whose rate could be set. A network of your own sets its own."
        )
    return map_layers(model, lambda n: replace(n.layer, rate=float(rate)) if isinstance(n.layer, Dropout) else n.layer)


def with_l2(model: Model, l2: float | None) -> Model:
    """Set `l2` on the layers that have an L2 term, or on every kernel if none has."""
    if l2 is None:
        return model
    if not model.has(Linear):
        raise SettingError("The model has no Dense or Conv layer to take an L2 term. Use the optimiser's weight_decay.")
    everywhere = all(node.layer.l2 is None for node in model.nodes() if isinstance(node.layer, Linear))

    def change(node: Node) -> Layer:
        chosen = isinstance(node.layer, Linear) and (everywhere or node.layer.l2 is not None)
        return replace(node.layer, l2=float(l2)) if chosen else node.layer  # type: ignore[call-arg]

    return map_layers(model, change)
