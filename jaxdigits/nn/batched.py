"""Evaluate any number of images with few compilations and flat memory."""

import numpy as np

from jaxdigits.nn.forward import apply
from jaxdigits.nn.layer import Params
from jaxdigits.nn.model import Model

BATCH = 1024


def logits(model: Model, params: Params, images: np.ndarray) -> np.ndarray:
    """(N, classes) in evaluation mode. Batches are padded to one size, a power of two."""
    size = min(BATCH, 1 << (len(images) - 1).bit_length())
    results = []
    for start in range(0, len(images), size):
        batch = images[start : start + size]
        if len(batch) < size:
            batch = np.concatenate([batch, np.zeros((size - len(batch), *batch.shape[1:]), batch.dtype)])
        results.append(apply(model, params, batch))
    return np.concatenate(results)[: len(images)]
