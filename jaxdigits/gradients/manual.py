"""Backpropagation by hand: the chain rule over each layer's own `backward`, with no autodiff."""

import jax
from jax import Array
from jax.typing import ArrayLike

from jaxdigits.functional import check_batch
from jaxdigits.nn.containers import Sequential
from jaxdigits.nn.model import Model, activations, as_float, in_precision
from jaxdigits.nn.objective import Targets, cross_entropy_backward, mean_cross_entropy, penalty
from jaxdigits.nn.params import Params, flatten, with_leaves


@jax.jit
def manual_pass(
    model: Model, params: Params, images: Array, targets: Targets, key: Array | None
) -> tuple[tuple[Array, Array], Params]:
    """((loss, logits), gradients), as `jax.value_and_grad` would give them."""
    check_batch(model, params, images, targets)
    logits, lowered = activations(model, params, images, key)[-1], in_precision(model, params)
    dy = cross_entropy_backward(logits, targets)
    _, grads = Sequential(model.layers).backward(lowered, as_float(images, lowered), dy, key)
    grads = with_leaves(jax.tree.map(jax.numpy.zeros_like, params), flatten(grads))
    value = mean_cross_entropy(logits, targets) + penalty(model, params)
    return (value, logits), jax.tree.map(lambda grad, array: grad.astype(array.dtype), grads, params)


def manual_grad(
    model: Model,
    params: Params,
    images: ArrayLike,
    labels: ArrayLike,
    *,
    key: Array | None = None,
    label_smoothing: Array | float = 0.0,
    weights: ArrayLike | None = None,
    class_weights: ArrayLike | None = None,
) -> Params:
    """The tree of `jax.grad(loss, argnums=1)` from formulas alone. The arguments are those of `loss`.

    >>> manual = jd.manual_grad(model, params, images, labels)
    >>> automatic = jax.grad(jd.loss, argnums=1)(model, params, images, labels)
    >>> np.allclose(manual["dense1"]["kernel"], automatic["dense1"]["kernel"], atol=1e-3)
    True
    """
    return manual_pass(model, params, images, Targets.of(labels, label_smoothing, weights, class_weights), key)[1]
