"""The terms of the loss, each with its derivative."""

import jax
import jax.numpy as jnp
import lazy_loader
from jax import Array

from jaxdigits.nn.model import Model
from jaxdigits.nn.params import Params

optax = lazy_loader.load("optax")  # it takes a tenth of a second to import, and prediction needs no loss


def targets(labels: Array, logits: Array, smoothing: Array | float) -> Array:
    """T = (1 - ε) onehot(labels) + ε / classes, as (N, classes). A label out of range gives a row of NaN."""
    classes, labels = logits.shape[-1], labels.astype(jnp.int32)
    smoothed = optax.smooth_labels(jax.nn.one_hot(labels, classes, dtype=logits.dtype), smoothing)
    return jnp.where(((labels >= 0) & (labels < classes))[:, None], smoothed, jnp.nan)


def cross_entropy(logits: Array, labels: Array, smoothing: Array | float) -> Array:
    """L[n] = -Σ_k T[n,k] log softmax(Z)[n,k], as (N,), from the logits Z (N, classes)."""
    return optax.softmax_cross_entropy(logits, targets(labels, logits, smoothing))


def cross_entropy_backward(logits: Array, labels: Array, smoothing: Array | float) -> Array:
    """dZ = (softmax(Z) - T) / N, the gradient of the mean of L over the batch."""
    return (jax.nn.softmax(logits) - targets(labels, logits, smoothing)) / len(logits)


def penalty(model: Model, params: Params) -> Array | float:
    """The sum of the layers' own terms, such as L2."""
    return sum(node.layer.penalty(node.params) for node in model.nodes(params))
