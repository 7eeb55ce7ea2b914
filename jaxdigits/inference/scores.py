"""The loss and the accuracy, as a run records them."""

from collections.abc import Callable, Iterable
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxdigits.data.dataset import Batch
from jaxdigits.nn.objective import cross_entropy


@jax.jit
def example_metrics(logits: Array, labels: Array, smoothing: float) -> tuple[Array, Array]:
    """Each example's cross-entropy, and whether its answer is the label or the likeliest soft one, as (N,) each."""
    likeliest = labels if labels.ndim == 1 else labels.argmax(axis=-1)
    return cross_entropy(logits, labels, smoothing), logits.argmax(axis=-1) == likeliest


def score(logits: Callable[[np.ndarray], np.ndarray], batches: Iterable[Batch], smoothing: float) -> list[Any]:
    """The weighted mean loss, without L2 terms, and the accuracy. `logits` maps images to (..., N, classes)."""
    loss, weight, right, count = (np.zeros(()) for _ in range(4))
    for images, labels, weights in batches:
        found, weights = logits(images), np.ones(len(images)) if weights is None else weights.astype(np.float64)
        labels = np.broadcast_to(labels, found.shape[:-2] + labels.shape).reshape(-1, *labels.shape[1:])
        each = example_metrics(found.reshape(-1, found.shape[-1]), labels, smoothing)
        losses, answers = (np.asarray(x).reshape(found.shape[:-1]) for x in each)
        loss, weight = loss + (losses * weights).sum(axis=-1), weight + weights.sum()
        right, count = right + answers.sum(axis=-1), count + len(images)
    return [(loss / (weight or 1)).tolist(), (right / count).tolist()]
