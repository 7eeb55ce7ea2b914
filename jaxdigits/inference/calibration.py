"""Temperature scaling: one number that makes a classifier as sure as it is right."""

import numpy as np

from jaxdigits.inference.classifier import softmax

COLDEST, HOTTEST = 0.1, 10.0


def temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    """The T for which softmax(logits / T) gives held-out `labels` (N,) the least cross-entropy.

    As in Laplace's rule of succession, one answer in N + 2 is taken to be unknown, so that a few
    right answers do not become certainty. The slope in 1 / T only rises, so bisection finds its zero.
    """
    if not np.isfinite(logits).all():
        return 1.0
    logits = np.asfortranarray(logits)  # sums over the classes then run along memory
    doubt = 1 / (len(labels) + 2)
    wanted = (1 - doubt) * logits[np.arange(len(labels)), labels].mean() + doubt * logits.mean()
    low, high = COLDEST, HOTTEST
    for _ in range(12):
        middle = (low * high) ** 0.5
        too_sure = np.sum(softmax(logits / middle) * logits) / len(labels) > wanted
        low, high = (middle, high) if too_sure else (low, middle)
    return round((low * high) ** 0.5, 3)
