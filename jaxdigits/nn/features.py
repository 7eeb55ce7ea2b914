"""`features`: the output of a named layer."""

from copy import replace

from jax import Array
from jax.typing import ArrayLike

from jaxdigits.errors import check_choice
from jaxdigits.nn.forward import apply
from jaxdigits.nn.layer import Params
from jaxdigits.nn.model import Model
from jaxdigits.nn.spatial import Flatten


def features(model: Model, params: Params, images: ArrayLike, layer: str) -> Array:
    """The output (N, ...) of the layer of that name, for `images` (N, H, W, C) in evaluation mode."""
    check_choice("layer", layer, model.names)
    depth = model.names.index(layer) + 1
    body = replace(model, layers=[*model.layers[:depth], Flatten()])
    return apply(body, params, images).reshape(-1, *model.shapes[depth])
