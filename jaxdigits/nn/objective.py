"""The terms of the loss, each with its derivative."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxdigits.errors import InputError
from jaxdigits.nn.model import Model
from jaxdigits.nn.params import Params


class Targets(NamedTuple):
    """What a batch's logits are compared with.

    `labels` are integers (N,) or probabilities (N, classes). `weights` are (N,), and `class_weights` (classes,).
    """

    labels: Any
    smoothing: Array | float = 0.0
    weights: Any = None
    class_weights: Any = None

    @classmethod
    def of(cls, labels: Any, smoothing: Array | float, weights: Any, class_weights: Any) -> Targets:
        """From a user's arguments, of which the weights may be lists."""
        arrays = (jnp.asarray(x) if isinstance(x, list | tuple) else x for x in (weights, class_weights))
        return cls(labels, smoothing, *arrays)


def check_targets(targets: Targets, count: int, classes: int) -> None:
    """Raise `InputError` unless the shapes and dtypes suit `count` examples of so many `classes`."""
    labels, _, weights, class_weights = targets
    if labels.shape != (count, classes) and not (
        labels.shape == (count,) and jnp.issubdtype(labels.dtype, jnp.integer)
    ):
        raise InputError(
            f"Labels must be integers of shape ({count},) or probabilities of shape ({count}, {classes}), "
            f"not {labels.dtype} {labels.shape}."
        )
    for name, given, size in (("weights", weights, count), ("class_weights", class_weights, classes)):
        if given is not None and np.shape(given) != (size,):
            found = "a dict" if isinstance(given, dict) else f"of shape {np.shape(given)}"
            raise InputError(f"`{name}` must be an array of shape ({size},), not {found}.")


def probabilities(labels: Array, logits: Array, smoothing: Array | float) -> Array:
    """T = (1 - ε) onehot(labels) + ε / classes, as (N, classes). A label out of range gives a row of NaN."""
    classes = logits.shape[-1]
    if labels.ndim == 1:
        labels = labels.astype(jnp.int32)
        known = (labels >= 0) & (labels < classes)
        labels = jnp.where(known[:, None], jax.nn.one_hot(labels, classes, dtype=logits.dtype), jnp.nan)
    return (1 - smoothing) * labels.astype(logits.dtype) + smoothing / classes


def coefficients(targets: Targets, logits: Array) -> Array:
    """C[n,k] = w[n] c[k] T[n,k] / D, for the weights w and the class weights c. It reads only the logits' shape.

    As in PyTorch, D = Σ_n w[n] c[label n] for integer labels, and D = Σ_n w[n] for probabilities.
    An example of weight 0 may have any label, and a negative weight gives NaN.
    """
    labels, smoothing, weights, class_weights = targets
    t = probabilities(labels, logits, smoothing)
    if weights is None and class_weights is None:
        return t / len(t)

    def checked(given: Array | None, size: int) -> Array:
        return jnp.ones(size, t.dtype) if given is None else jnp.where(given < 0, jnp.nan, given.astype(t.dtype))

    w, c = checked(weights, len(t)), checked(class_weights, t.shape[1])
    total = jnp.sum(w * c.take(labels, mode="clip") if labels.ndim == 1 else w)
    t = jnp.where((w[:, None] == 0) & jnp.isnan(t), 0, t)
    return w[:, None] * c[None] * t * jnp.where(total == 0, 0, 1 / jnp.where(total == 0, 1, total))


def cross_entropy(logits: Array, labels: Array, smoothing: Array | float) -> Array:
    """Each example's own -Σ_k T[n,k] log softmax(Z)[n,k], as (N,), from the logits Z (N, classes)."""
    return -jnp.sum(probabilities(labels, logits, smoothing) * jax.nn.log_softmax(logits), axis=-1)


def mean_cross_entropy(logits: Array, targets: Targets) -> Array:
    """L = -Σ_nk C[n,k] log softmax(Z)[n,k]"""
    return -jnp.sum(coefficients(targets, logits) * jax.nn.log_softmax(logits), axis=-1).sum()


def cross_entropy_backward(logits: Array, targets: Targets) -> Array:
    """dZ[n] = softmax(Z)[n] Σ_k C[n,k] - C[n]. Without weights, that is (softmax(Z) - T) / N."""
    c = coefficients(targets, logits)
    return jax.nn.softmax(logits) * c.sum(axis=-1, keepdims=True) - c


def penalty(model: Model, params: Params) -> Array | float:
    """The sum of the layers' own terms, such as L2."""
    return sum(node.layer.penalty(node.params) for node in model.nodes(params))
