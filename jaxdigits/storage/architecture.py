"""A model as JSON: the names and settings of its layers, and never any code."""

import math
from collections.abc import Iterable
from dataclasses import fields
from typing import Any

from jaxdigits.errors import InputError
from jaxdigits.nn.layer import Layer
from jaxdigits.nn.model import Model, count_params
from jaxdigits.nn.zoo import LAYERS

MOST_LAYERS = 1000
MOST_VALUES = 2**24  # in one layer's output for one image
MOST_PARAMETERS = 250_000_000


def to_json(model: Model) -> dict[str, Any]:
    """The input shape and the layers, without the precision."""
    check_size(model)
    layers = [
        {
            "type": type(layer).__name__,
            "own": type(layer) not in LAYERS,
            "settings": {field.name: getattr(layer, field.name) for field in fields(layer)},
        }
        for layer in model.layers
    ]
    return {"input_shape": model.input_shape, "layers": layers}


def from_json(description: dict[str, Any], own_layers: Iterable[type[Layer]]) -> Model:
    """The inverse of `to_json`. Call it within `reading`, since a malformed description raises anything."""
    types = {(False, kind.__name__): kind for kind in LAYERS} | {(True, kind.__name__): kind for kind in own_layers}
    layers = []
    for entry in description["layers"][: MOST_LAYERS + 1]:
        if not (kind := types.get((entry["own"], entry["type"]))):
            remedy = "Pass its class, as in jaxdigits.load(path, layers=[...])" if entry["own"] else "Upgrade jaxdigits"
            raise InputError(f"The model has a layer of the unknown type {entry['type']!r}. {remedy}.")
        layers.append(layer := kind(**{name: _frozen(value) for name, value in entry["settings"].items()}))
        for field in () if entry["own"] else fields(layer):  # the layers check their sizes themselves
            value = getattr(layer, field.name)
            if field.type in (float, float | None) and not isinstance(value, field.type | int):
                raise ValueError(f"{field.name} is {value!r}, not a number")
    model = Model(description["input_shape"], layers)
    check_size(model)
    return model


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value


def check_size(model: Model) -> None:
    """Refuse a model that no file may describe, before anything is allocated for it."""
    too_wide = max(map(math.prod, model.shapes)) > MOST_VALUES
    if too_wide or len(model.layers) > MOST_LAYERS or count_params(model) > MOST_PARAMETERS:
        raise InputError(
            f"The model is too large. The limits are {MOST_LAYERS:,} layers, {MOST_VALUES:,} values "
            f"in a layer's output for one image, and {MOST_PARAMETERS:,} parameters."
        )
