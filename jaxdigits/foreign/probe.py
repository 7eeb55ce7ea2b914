"""A file holds no code. To tell one network from another with arrays of the same shapes, it holds some logits."""

import math
from copy import replace

import jax
import numpy as np
from jax import Array

from jaxdigits.errors import InputError
from jaxdigits.foreign.network import networks_in
from jaxdigits.nn.model import Model, activations, init
from jaxdigits.nn.params import Params

IMAGES = 4
TOLERANCE, HALF_PRECISION_TOLERANCE = 1e-3, 0.05  # another machine rounds otherwise


def probe(model: Model, params: Params | None = None) -> list[float]:
    """The logits of a few fixed images. Without `params`, they are those of fresh ones in training mode.

    The list is empty for a model that its description gives in full.
    """
    if not networks_in(model):
        return []
    images = (np.arange(IMAGES * math.prod(model.input_shape)) ** 2 % 251).astype(np.uint8)
    with jax.default_matmul_precision("highest"):
        logits = _logits(replace(model, precision="float32"), params, images.reshape(IMAGES, *model.input_shape))
    return np.nan_to_num(np.ravel(logits)).tolist()


def check_probe(model: Model, found: list[float], saved: list[float], path: object) -> None:
    """Raise `InputError` unless the two results of `probe` agree."""
    coarse = any(network.survey.half_precision for network in networks_in(model))
    allowed = (HALF_PRECISION_TOLERANCE if coarse else TOLERANCE) * math.hypot(*saved) + 1e-6
    if len(found) != len(saved) or math.dist(found, saved) > allowed:
        raise InputError(
            f"{path} was saved from another network. Yours has arrays of the same shapes, but it gives other logits, "
            "so it differs in something like an activation or a stride."
        )


@jax.jit
def _logits(model: Model, params: Params | None, images: Array) -> Array:
    if params is None:
        return activations(model, init(model, jax.random.key(0)), images, jax.random.key(1))[-1]
    return activations(model, params, images, None)[-1]
