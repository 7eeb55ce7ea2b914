"""Evaluate any number of images with few compilations and flat memory."""

from collections.abc import Callable

import jax
import numpy as np
from jax import Array

from jaxdigits.nn.forward import apply
from jaxdigits.nn.layer import Params
from jaxdigits.nn.model import Model

SIZES = (1, 16, 128, 1024)
MOST_CALLS = 4  # beyond that, the next size is used


def logits(model: Model, params: Params, images: np.ndarray) -> np.ndarray:
    """(N, classes) in evaluation mode. For one image, the plain path compiles sooner and is as quick."""
    return in_batches(lambda batch: apply(model, params, batch, tuned=len(batch) > 1), images)


def in_batches(function: Callable[[np.ndarray], Array], images: np.ndarray) -> np.ndarray:
    """Join the results for batches of one size, the last filled up with zeros."""
    size = next((size for size in SIZES if len(images) <= MOST_CALLS * size), SIZES[-1])
    results: list[Array] = []
    for start in range(0, len(images), size):
        batch = images[start : start + size]
        if len(batch) < size:
            batch = np.concatenate([batch, np.zeros((size - len(batch), *batch.shape[1:]), batch.dtype)])
        results.append(function(batch))
        jax.block_until_ready(results[-3:-2])  # keeps a memory map from being read far ahead
    return np.concatenate(results)[: len(images)]
