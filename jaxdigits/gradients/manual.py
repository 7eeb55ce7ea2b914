"""Backpropagation by hand: the chain rule over each layer's own `backward`, with no autodiff."""

import jax
from jax import Array
from jax.typing import ArrayLike

from jaxdigits.functional import check_batch
from jaxdigits.nn.containers import Sequential
from jaxdigits.nn.model import Model, activations, as_float, in_precision
from jaxdigits.nn.objective import cross_entropy, cross_entropy_backward, penalty
from jaxdigits.nn.params import Params, flatten, with_leaves


@jax.jit
def manual_pass(
    model: Model, params: Params, images: Array, labels: Array, key: Array | None, smoothing: Array | float
) -> tuple[tuple[Array, Array], Params]:
    """((loss, logits), gradients), as `jax.value_and_grad` would give them."""
    check_batch(model, params, images, labels)
    logits, lowered = activations(model, params, images, key)[-1], in_precision(model, params)
    dy = cross_entropy_backward(logits, labels, smoothing)
    _, grads = Sequential(model.layers).backward(lowered, as_float(images, lowered), dy, key)
    grads = with_leaves(jax.tree.map(jax.numpy.zeros_like, params), flatten(grads))
    value = cross_entropy(logits, labels, smoothing).mean() + penalty(model, params)
    return (value, logits), jax.tree.map(lambda grad, array: grad.astype(array.dtype), grads, params)


def manual_grad(
    model: Model,
    params: Params,
    images: ArrayLike,
    labels: ArrayLike,
    *,
    key: Array | None = None,
    label_smoothing: Array | float = 0.0,
) -> Params:
    """The tree of `jax.grad(loss, argnums=1)` for `images` (N, H, W, C) and `labels` (N,), from formulas alone.

    >>> manual = jd.manual_grad(model, params, images, labels)
    >>> automatic = jax.grad(jd.loss, argnums=1)(model, params, images, labels)
    >>> np.allclose(manual["dense1"]["kernel"], automatic["dense1"]["kernel"], atol=1e-3)
    True
    """
    return manual_pass(model, params, images, labels, key, label_smoothing)[1]
