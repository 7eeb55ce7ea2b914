"""Variants of a model. Given None, each returns the model as it is."""

from collections.abc import Iterable, Sequence
from copy import replace

from jaxdigits.errors import InputError, SettingError, check_choice
from jaxdigits.nn.activations import ACTIVATIONS, ReLU
from jaxdigits.nn.dropout import Dropout
from jaxdigits.nn.linear import Dense, Linear
from jaxdigits.nn.model import Model


def with_classes(model: Model, classes: int | None) -> Model:
    """Resize the last layer."""
    if classes is None or classes == model.classes:
        return model
    *body, head = model.layers
    if not isinstance(head, Dense):
        raise InputError(f"The model has {model.classes} outputs, but the data has {classes} classes.")
    return replace(model, layers=[*body, replace(head, units=classes)])


def with_hidden(model: Model, sizes: Sequence[int] | None) -> Model:
    """Replace the hidden dense layers. Each new one copies the first, with the layers that followed it."""
    if sizes is None:
        return model
    layers = model.layers
    dense = [(index, layer) for index, layer in enumerate(layers) if isinstance(layer, Dense)]
    if not dense or not isinstance(sizes, Iterable):
        raise SettingError("The hidden sizes are a list such as [128, 64], for a model with a Dense layer.")
    (start, first), (head, _) = dense[0], dense[-1]
    following = layers[start + 1 : dense[1][0]] if len(dense) > 1 else [ReLU()]
    hidden = [layer for units in sizes for layer in (replace(first, units=units), *following)]
    return replace(model, layers=[*layers[:start], *hidden, *layers[head:]])


def with_activation(model: Model, name: str | None) -> Model:
    """Use "relu", "sigmoid" or "tanh" throughout."""
    if name is None:
        return model
    check_choice("activation", name, ACTIVATIONS)
    layers = [ACTIVATIONS[name]() if type(layer) in ACTIVATIONS.values() else layer for layer in model.layers]
    return replace(model, layers=layers)


def with_dropout(model: Model, rate: float | None) -> Model:
    """Set the rate of every dropout layer."""
    if rate is None:
        return model
    if not any(isinstance(layer, Dropout) for layer in model.layers):
        raise SettingError("The model has no dropout layer whose rate could be set.")
    layers = [replace(layer, rate=float(rate)) if isinstance(layer, Dropout) else layer for layer in model.layers]
    return replace(model, layers=layers)


def with_l2(model: Model, l2: float | None) -> Model:
    """Set `l2` on the layers that have an L2 term, or on every kernel if none has."""
    if l2 is None:
        return model
    everywhere = all(layer.l2 is None for layer in model.layers if isinstance(layer, Linear))
    layers = [
        replace(layer, l2=float(l2)) if isinstance(layer, Linear) and (everywhere or layer.l2 is not None) else layer
        for layer in model.layers
    ]
    return replace(model, layers=layers)
