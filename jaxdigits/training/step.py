"""The training state and one optimiser step, as pure functions. `fit` is built on them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxdigits.errors import SettingError
from jaxdigits.functional import apply, loss_and_logits
from jaxdigits.gradients.manual import manual_pass
from jaxdigits.nn.model import Model, statistics_in
from jaxdigits.nn.params import Params, with_leaves

type Loss = Callable[..., Any]


class TrainState(NamedTuple):
    """The parameters, the optax state, and the number of steps taken as a scalar."""

    params: Params
    optimizer: optax.OptState
    step: Array

    def __repr__(self) -> str:
        count = sum(getattr(array, "size", 0) for array in jax.tree.leaves(self.params))
        return f"TrainState({count:,} parameters, step={self.step})"


class Metrics(NamedTuple):
    """The scalar loss and the logits (N, classes) before a step, in training mode."""

    loss: Array
    logits: Array

    def __repr__(self) -> str:
        return f"Metrics(loss={self.loss}, logits of shape {jnp.shape(self.logits)})"


def init_state(params: Params, optimizer: optax.GradientTransformation) -> TrainState:
    """The state before the first step.

    >>> jd.init_state(params, optax.adam(0.01))
    TrainState(7,960 parameters, step=0)
    """
    return TrainState(params, optimizer.init(params), jnp.zeros((), jnp.int32))


def train_step(
    model: Model,
    optimizer: optax.GradientTransformation,
    state: TrainState,
    images: Array,
    labels: Array,
    *,
    key: Array,
    loss: Loss | None = None,
    label_smoothing: Array | float = 0.0,
    manual: bool = False,
) -> tuple[TrainState, Metrics]:
    """One step on `images` (N, H, W, C) and `labels` (N,). The step's number is folded into `key`, so one key serves.

    A `loss` of your own is called like `jaxdigits.loss`, with `key=`. It returns a scalar, or the
    scalar and the logits, which spares a second forward pass. `manual` uses the hand-derived gradients.
    Any statistics stay as they are, so call `update_statistics` after the last step.

    >>> state = jd.init_state(params, optimizer := optax.sgd(0.1))
    >>> state, metrics = jd.train_step(model, optimizer, state, images, labels, key=jax.random.key(0))
    >>> int(state.step), metrics.logits.shape
    (1, (4, 10))
    """
    if manual and loss:
        raise SettingError("A loss of your own has no manual gradient. Use automatic gradients with it.")
    key = jax.random.fold_in(key, state.step)

    def objective(params: Params) -> tuple[Array, Array]:
        if loss is None:
            return loss_and_logits(model, params, images, labels, key, label_smoothing)
        result = loss(model, params, images, labels, key=key)
        return result if isinstance(result, tuple) else (result, apply(model, params, images, key=key))

    (value, logits), grads = (
        manual_pass(model, state.params, images, labels, key, label_smoothing)
        if manual
        else jax.value_and_grad(objective, has_aux=True)(state.params)
    )
    updates, moments = optax.with_extra_args_support(optimizer).update(  # line searches need the extra arguments
        grads, state.optimizer, state.params, value=value, grad=grads, value_fn=lambda params: objective(params)[0]
    )
    params = with_leaves(optax.apply_updates(state.params, updates), statistics_in(model, state.params))
    return TrainState(params, moments, state.step + 1), Metrics(value, logits)
