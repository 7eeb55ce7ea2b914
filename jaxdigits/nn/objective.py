"""The terms of the loss, each with its derivative."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxdigits.nn.layer import Params
from jaxdigits.nn.model import Model, stages


def targets(labels: Array, logits: Array, smoothing: Array | float) -> Array:
    """T = (1 - ε) onehot(labels) + ε / classes, as (N, classes). A label out of range gives a row of NaN."""
    classes, labels = logits.shape[-1], labels.astype(jnp.int32)
    smoothed = (1 - smoothing) * jax.nn.one_hot(labels, classes, dtype=logits.dtype) + smoothing / classes
    return jnp.where(((labels >= 0) & (labels < classes))[:, None], smoothed, jnp.nan)


def cross_entropy(logits: Array, labels: Array, smoothing: Array | float) -> Array:
    """L[n] = -Σ_k T[n,k] log softmax(Z)[n,k], as (N,), from the logits Z (N, classes)."""
    return -jnp.sum(targets(labels, logits, smoothing) * jax.nn.log_softmax(logits), axis=-1)


def cross_entropy_backward(logits: Array, labels: Array, smoothing: Array | float) -> Array:
    """dZ = (softmax(Z) - T) / N, the gradient of the mean of L over the batch."""
    return (jax.nn.softmax(logits) - targets(labels, logits, smoothing)) / len(logits)


def penalty(model: Model, params: Params) -> Array | float:
    """The sum of the layers' own terms, such as L2."""
    return sum(stage.layer.penalty(stage.params) for stage in stages(model, params, None))
