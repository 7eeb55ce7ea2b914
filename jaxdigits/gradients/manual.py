"""Backpropagation by hand: the chain rule over each layer's own `backward`, with no autodiff."""

from typing import NamedTuple

import jax
from jax import Array
from jax.typing import ArrayLike

from jaxdigits.errors import InputError
from jaxdigits.nn.forward import check_batch
from jaxdigits.nn.layer import Params, Weights
from jaxdigits.nn.model import Model, Stage, activations, in_precision, stages
from jaxdigits.nn.objective import cross_entropy, cross_entropy_backward, penalty


class Trace(NamedTuple):
    """`values[i]` is layer i's input and `slopes[i]` the loss's gradient there. The last of each is at the logits."""

    values: list[Array]
    slopes: list[Array]
    grads: Params


def backpropagate(
    model: Model, params: Params, images: Array, labels: Array, key: Array | None, smoothing: Array | float
) -> Trace:
    """Forward through every layer and back, for `images` (N, H, W, C) and `labels` (N,)."""
    check_batch(model, params, images, labels)
    values = activations(model, params, images, key)
    slopes = [cross_entropy_backward(values[-1], labels, smoothing)]
    grads = {}
    for stage, x in reversed(list(zip(stages(model, in_precision(model, params), key), values, strict=False))):
        dx, grads[stage.name] = layer_backward(stage, x, slopes[0].astype(x.dtype))
        slopes.insert(0, dx)
    kept = jax.tree.map(lambda grad, array: grad.astype(array.dtype), {name: grads[name] for name in params}, params)
    return Trace(values, slopes, kept)


def layer_backward(stage: Stage, x: Array, dy: Array) -> tuple[Array, Weights]:
    """One layer's dx and parameter gradients, with those of its penalty added."""
    try:
        dx, grads = stage.layer.backward(stage.params, x, dy, stage.key)
    except jax.errors.TracerArrayConversionError as error:
        raise InputError(f"The backward method of {stage.name} calls NumPy. A layer must use jax.numpy.") from error
    found, expected = (jax.tree.map(lambda array: array.shape, tree) for tree in ((dx, grads), (x, stage.params)))
    if found != expected:
        raise InputError(f"The backward method of {stage.name} returned shapes {found}, not {expected}.")
    extra = stage.layer.penalty_backward(stage.params)
    return dx, grads | {part: grads[part] + extra[part] for part in extra}


@jax.jit
def manual_pass(
    model: Model, params: Params, images: Array, labels: Array, key: Array | None, smoothing: Array | float
) -> tuple[tuple[Array, Array], Params]:
    """((loss, logits), gradients), as `jax.value_and_grad` would give them."""
    values, _, grads = backpropagate(model, params, images, labels, key, smoothing)
    return (cross_entropy(values[-1], labels, smoothing).mean() + penalty(model, params), values[-1]), grads


def manual_grad(
    model: Model,
    params: Params,
    images: ArrayLike,
    labels: ArrayLike,
    *,
    key: Array | None = None,
    label_smoothing: Array | float = 0.0,
) -> Params:
    """The tree of `jax.grad(loss, argnums=1)` for `images` (N, H, W, C) and `labels` (N,), from formulas alone."""
    return manual_pass(model, params, images, labels, key, label_smoothing)[1]
