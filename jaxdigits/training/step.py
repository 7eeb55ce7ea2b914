"""The training state and one optimiser step, as pure functions. `fit` is built on them."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike

from jaxdigits.errors import InputError, SettingError
from jaxdigits.functional import check_batch, loss_and_outputs, output_and_state
from jaxdigits.gradients.manual import manual_pass
from jaxdigits.nn.freezing import Names, freeze
from jaxdigits.nn.model import Model, as_float, constants_in
from jaxdigits.nn.objective import Targets
from jaxdigits.nn.params import Params, with_leaves

type Loss = Callable[..., Any]
type _Found = tuple[Any, dict[str, Array], dict[str, Array]]  # beside the loss: any logits, the state, the metrics


class TrainState(NamedTuple):
    """The parameters, the optax state, and the number of steps taken as a scalar."""

    params: Params
    optimizer: optax.OptState
    step: Array

    def __repr__(self) -> str:
        count = sum(getattr(array, "size", 0) for array in jax.tree.leaves(self.params))
        return f"TrainState({count:,} parameters, step={self.step})"


class Metrics(NamedTuple):
    """The scalar loss and the logits (N, classes) before a step, in training mode, and a loss's own scalars."""

    loss: Array
    logits: Array
    extra: dict[str, Array]

    def __repr__(self) -> str:
        extra = "".join(f", {name}={value}" for name, value in self.extra.items())
        return f"Metrics(loss={self.loss}{extra}, logits of shape {jnp.shape(self.logits)})"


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
    weights: ArrayLike | None = None,
    class_weights: ArrayLike | None = None,
    frozen: Names = (),
    manual: bool = False,
) -> tuple[TrainState, Metrics]:
    """One step on a batch, given as to `jaxdigits.loss`. The step's number is folded into `key`, so one key serves.

    A `loss` of your own is called like `jaxdigits.loss`, on float images in [0, 1], with `key=` and any weights.
    It returns a scalar, which may be followed by the logits (to spare a forward pass) and by a dict of metrics.
    The layers named in `frozen` stay as they are. `manual` uses the hand-derived gradients.
    `BatchNorm`'s statistics stay too, so call `update_statistics` after the last step.

    >>> state = jd.init_state(params, optimizer := optax.sgd(0.1))
    >>> state, metrics = jd.train_step(model, optimizer, state, images, labels, key=jax.random.key(0))
    >>> int(state.step), metrics.logits.shape
    (1, (4, 10))
    """
    if manual and loss:
        raise SettingError("A loss of your own has no manual gradient. Use automatic gradients with it.")
    model, key = freeze(model, frozen), jax.random.fold_in(key, state.step)
    check_batch(model, state.params, images, targets := Targets.of(labels, label_smoothing, weights, class_weights))
    constants = constants_in(model, state.params)

    def objective(params: Params) -> tuple[Array, _Found]:
        params = with_leaves(params, constants)
        if loss:
            return _own_loss(loss, model, params, images, targets, key)
        value, (logits, running) = loss_and_outputs(model, params, images, targets, key)
        return value, (logits, running, {})

    running: dict[str, Array] = {}
    extra: dict[str, Array] = {}
    if manual:
        (value, logits), grads = manual_pass(model, state.params, images, targets, key)
        grads = with_leaves(grads, jax.tree.map(jnp.zeros_like, constants))
    else:
        (value, (logits, running, extra)), grads = jax.value_and_grad(objective, has_aux=True)(state.params)
    if logits is None or (model.state and not running):
        logits, running = output_and_state(model, state.params, images, key)

    updates, moments = optax.with_extra_args_support(optimizer).update(  # line searches need the extra arguments
        grads, state.optimizer, state.params, value=value, grad=grads, value_fn=lambda params: objective(params)[0]
    )
    params = with_leaves(optax.apply_updates(state.params, updates), constants | running)
    return TrainState(params, moments, state.step + 1), Metrics(value, logits, extra)


def _own_loss(
    loss: Loss, model: Model, params: Params, images: Array, targets: Targets, key: Array
) -> tuple[Array, _Found]:
    """Call a user's loss, and check what it returns."""
    weights = {name: x for name in ("weights", "class_weights") if (x := getattr(targets, name)) is not None}
    arguments = model, params, as_float(images, params), targets.labels
    try:
        inspect.signature(loss).bind(*arguments, key=key, **weights)
    except TypeError as error:
        call = ", ".join(["model, params, images, labels", *(f"{name}=..." for name in ("key", *weights))])
        raise SettingError(f"Your loss must accept the call loss({call}), but: {error}.") from None

    result = loss(*arguments, key=key, **weights)
    value, *rest = result if isinstance(result, tuple) else (result,)
    extra = dict(rest.pop()) if rest and isinstance(rest[-1], Mapping) else {}
    logits, shape = rest.pop() if rest else None, (len(images), model.classes)
    if rest or not jnp.isscalar(value) or (logits is not None and getattr(logits, "shape", None) != shape):
        raise InputError(
            f"Your loss must return a scalar, which logits of shape {shape} and a dict of metrics may follow. "
            f"It returned the shapes {jax.tree.map(jnp.shape, result)}."
        )
    for name, metric in extra.items():
        if not isinstance(name, str) or isinstance(metric, str) or not jnp.isscalar(metric):
            raise InputError(f"The metrics of your loss must be single numbers with names, and {name!r} is not.")
    return value, (logits, {}, {name: jnp.asarray(metric, jnp.float32) for name, metric in extra.items()})
