"""A model as JSON: the names and settings of its layers, and never any code."""

import itertools
import math
from collections.abc import Iterable
from dataclasses import fields
from typing import Any

from jaxdigits.errors import InputError
from jaxdigits.foreign.network import Network, networks_in
from jaxdigits.nn.layer import Layer
from jaxdigits.nn.linear import Conv
from jaxdigits.nn.model import Model, count_params
from jaxdigits.nn.params import flatten
from jaxdigits.nn.zoo import LAYERS

MAX_LAYERS = 1000
MAX_VALUES = 2**24  # in one layer's output for one image
MAX_PARAMETERS = 250_000_000
MAX_DEPTH = 20
TOO_LARGE = (
    f"The model is too large. The limits are {MAX_LAYERS:,} layers, nested up to {MAX_DEPTH} deep, {MAX_VALUES:,} "
    f"values in a layer's output for one image, and {MAX_PARAMETERS:,} parameters."
)


def to_json(model: Model) -> dict[str, Any]:
    """The input shape and the layers, without the precision."""
    check_size(model)
    return {"input_shape": model.input_shape, "layers": _encoded(model.layers)}


def from_json(description: dict[str, Any], own_layers: Iterable[type[Layer]], like: Model | None = None) -> Model:
    """The inverse of `to_json`. Call it within `reading`, since a malformed description raises anything.

    The model `like` supplies the code that a description lacks.
    """
    own_layers = [*own_layers, *(type(node.layer) for node in (like.nodes() if like else ()))]
    types = {(False, kind.__name__): kind for kind in LAYERS} | {(True, kind.__name__): kind for kind in own_layers}
    count, networks = itertools.count(1), iter(networks_in(like) if like else ())

    def decoded(value: Any, depth: int) -> Any:
        if isinstance(value, list):
            return tuple(decoded(each, depth) for each in value)
        if not (isinstance(value, dict) and value.keys() == {"type", "own", "settings"}):
            return value
        if next(count) > MAX_LAYERS or depth > MAX_DEPTH:
            raise InputError(TOO_LARGE)
        if (value["own"], value["type"]) == (False, "Network"):
            return _matching(next(networks, None), value["settings"], description["input_shape"])
        if not (kind := types.get((value["own"], value["type"]))):
            remedy = "Pass its class, as in jaxdigits.load(path, layers=[...])" if value["own"] else "Upgrade jaxdigits"
            raise InputError(f"The model has a layer of the unknown type {value['type']!r}. {remedy}.")
        layer = kind(**{name: decoded(setting, depth + 1) for name, setting in value["settings"].items()})
        for field in () if value["own"] else fields(layer):  # the layers check their sizes themselves
            setting = getattr(layer, field.name)
            if field.type in (float, float | None) and not isinstance(setting, field.type | int):
                raise ValueError(f"{field.name} is {setting!r}, not a number")
        return layer

    check_size(model := Model(description["input_shape"], decoded(list(description["layers"]), 1)))
    if spare := next(networks, None):
        raise InputError(f"The file was not saved from {spare.adapter.name}, which it does not hold. Pass no model.")
    return model


def _matching(network: Network | None, saved: dict[str, Any], input_shape: list[int]) -> Network:
    """`network`, if it has the arrays of the one that was `saved`."""
    if network is None:
        raise InputError(
            f"The file has the weights of {saved['name']}, but no code. Make the model again with from_flax, "
            f"from_equinox or from_function for the shape {tuple(input_shape)}, and call "
            "jaxdigits.load(path, model=model)."
        )
    given = _described(network)["shapes"]
    for name in saved["shapes"] | given:
        there, here = (tuple(shapes[name]) if name in shapes else "absent" for shapes in (saved["shapes"], given))
        if there != here:
            raise InputError(
                f"The file was saved from another network: {name} is {there} in its {saved['name']}, "
                f"and {here} in the {network.adapter.name} that you passed."
            )
    return network


def _described(network: Network) -> dict[str, Any]:
    shapes = {name: like.shape for name, like in flatten(network.survey.arrays).items()}
    return {"name": network.adapter.name, "shapes": {"the input": network.survey.input_shape} | shapes}


def _encoded(value: Any) -> Any:
    """A stride of 1 is left out, so that a checkpoint of format version 1 describes the same model."""
    if isinstance(value, tuple):
        return list(map(_encoded, value))
    if not isinstance(value, Layer):
        return value
    if isinstance(value, Network):
        return {"type": "Network", "own": False, "settings": _described(value)}
    settings = {field.name: _encoded(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, Conv) and value.stride == 1:
        del settings["stride"]
    return {"type": type(value).__name__, "own": type(value) not in LAYERS, "settings": settings}


def check_size(model: Model) -> None:
    """Refuse a model that no file may describe, before anything is allocated for it."""
    nodes = model.nodes()
    too_deep = len(nodes) > MAX_LAYERS or max(len(node.path) for node in nodes) > MAX_DEPTH
    if too_deep or max(map(math.prod, model.shapes)) > MAX_VALUES or count_params(model) > MAX_PARAMETERS:
        raise InputError(TOO_LARGE)
