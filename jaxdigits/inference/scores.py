"""The loss and the accuracy, as a run records them."""

from collections.abc import Callable, Iterable
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxdigits.data.dataset import Split
from jaxdigits.nn.objective import cross_entropy


@jax.jit
def example_metrics(logits: Array, labels: Array, smoothing: float) -> tuple[Array, Array]:
    """Each example's cross-entropy, and whether its answer is right, as (N,) each."""
    return cross_entropy(logits, labels, smoothing), logits.argmax(axis=-1) == labels


def score(logits: Callable[[np.ndarray], np.ndarray], splits: Iterable[Split], smoothing: float) -> list[Any]:
    """The mean loss, without L2 terms, and the accuracy. `logits` takes images, and gives (..., N, classes)."""
    totals, count = np.zeros(2), 0
    for split in splits:
        found = logits(split.images)
        labels = np.broadcast_to(split.labels, found.shape[:-1])
        each = example_metrics(found.reshape(-1, found.shape[-1]), labels.ravel(), smoothing)
        totals = totals + np.stack(
            [np.reshape(np.asarray(x), labels.shape).sum(-1, dtype=np.float64) for x in each], -1
        )
        count += len(split)
    return means(totals, count)


def means(totals: np.ndarray, count: int) -> list[Any]:
    """The loss and the accuracy, from their sums (..., 2) over `count` images."""
    return np.moveaxis(totals / count, -1, 0).tolist()
