"""The compiled part of training: many optimiser steps in one call."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from jaxdigits.gradients.manual import manual_pass
from jaxdigits.nn.forward import loss_and_logits
from jaxdigits.nn.layer import Params
from jaxdigits.nn.model import Model, as_float
from jaxdigits.nn.objective import cross_entropy
from jaxdigits.training.augmentation import Augmentation
from jaxdigits.training.optimizers import Optimizer


class Method(NamedTuple):
    """The settings that the compiled code depends on."""

    optimizer: Optimizer
    augmentation: Augmentation | None
    label_smoothing: float
    manual: bool

    def transformation(self, model: Model, params: Params, rate: Array | float) -> optax.GradientTransformation:
        return self.optimizer.build(rate, head=[name for name in model.names if name in params][-1])


class State(NamedTuple):
    params: Params
    optimizer: optax.OptState


class Agenda(NamedTuple):
    """Steps `first` to `first + length`. The arrays have a fixed number of rows, so any length shares one program."""

    first: int
    length: int
    batches: Array | None  # (rows, batch size) image numbers, or None for all images as they lie
    fresh: Array  # (rows,) how many of a batch's images count in the metrics
    rates: Array  # (rows,)


@partial(jax.jit, static_argnames="method")
def start(method: Method, model: Model, params: Params) -> optax.OptState:
    return method.transformation(model, params, 0.0).init(params)


@partial(jax.jit, static_argnames="method")
def advance(
    method: Method, model: Model, state: State, images: Array, labels: Array, key: Array, agenda: Agenda
) -> tuple[State, Array]:
    """The state after the agenda's steps, and each step's summed loss and correct answers as (rows, 2)."""

    def step(row: Array, carry: tuple[State, Array]) -> tuple[State, Array]:
        (params, optimizer), totals = carry
        index = None if agenda.batches is None else agenda.batches[row]
        x, y = (whole if index is None else whole.at[index].get(mode="promise_in_bounds") for whole in (images, labels))
        augment_key, dropout_key = jax.random.split(jax.random.fold_in(key, agenda.first + row))
        if method.augmentation:
            x = method.augmentation(augment_key, as_float(x, params))
        differentiate = manual_pass if method.manual else jax.value_and_grad(loss_and_logits, argnums=1, has_aux=True)
        (value, logits), grads = differentiate(model, params, x, y, dropout_key, method.label_smoothing)
        updates, optimizer = method.transformation(model, params, agenda.rates[row]).update(grads, optimizer, params)

        each = cross_entropy(logits, y, method.label_smoothing)
        metrics = jnp.stack([each + (value - each.mean()), logits.argmax(axis=-1) == y])
        counted = jnp.where(jnp.arange(len(y))[None] < agenda.fresh[row], metrics, 0).sum(axis=1)
        return State(optax.apply_updates(params, updates), optimizer), totals.at[row].set(counted)

    dtype = jnp.result_type(*jax.tree.leaves(state.params))
    return lax.fori_loop(0, agenda.length, step, (state, jnp.zeros((len(agenda.rates), 2), dtype)))
