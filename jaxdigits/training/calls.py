"""The compiled part of training: many steps in one call, for one run or for a stack of them."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import cache, partial, wraps
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxdigits.errors import InputError
from jaxdigits.nn.forward import known_platform
from jaxdigits.nn.layer import Params
from jaxdigits.nn.model import Model, as_float, init
from jaxdigits.nn.objective import cross_entropy
from jaxdigits.nn.tuned.rows import fence
from jaxdigits.training.augmentation import Augmentation
from jaxdigits.training.optimizers import Optimizer
from jaxdigits.training.step import Loss, TrainState, init_state, train_step

ROWS = 128  # the most steps in one call


class Method(NamedTuple):
    """The settings that the compiled code depends on. Each batch is divided over the devices of `mesh`."""

    optimizer: Optimizer | optax.GradientTransformation
    augmentation: Augmentation | None = None
    label_smoothing: float = 0.0
    manual: bool = False
    loss: Loss | None = None
    mesh: Mesh | None = None

    def transformation(self, model: Model, params: Params, rate: Array | float) -> optax.GradientTransformation:
        if not isinstance(self.optimizer, Optimizer):
            return self.optimizer
        return self.optimizer.build(rate, head=[name for name in model.names if name in params][-1])

    def placed(self, tree: Any, *axes: str) -> Any:
        """Divided along the first axis, or with no axes, whole on every device."""
        return lax.with_sharding_constraint(tree, NamedSharding(self.mesh, PartitionSpec(*axes))) if self.mesh else tree


class Agenda(NamedTuple):
    """The next `length` steps. The arrays have a fixed number of rows, so any length shares one program."""

    length: Any
    batches: Any  # (rows, batch size) image numbers, or None for all images as they lie
    fresh: Any  # (rows,) how many of a batch's images count in the metrics
    rates: Any  # (rows,)


def _take(array: Array, index: Array) -> Array:
    """As a pass of its own over flat rows, which then vectorises."""
    rows = array.reshape(len(array), -1).at[index].get(mode="promise_in_bounds")
    return fence(rows).reshape(len(index), *array.shape[1:])


@cache
def compiled(function: Callable, platform: str) -> Callable:
    """On a CPU, LLVM's first level of optimisation gives code as fast as its third, in less time."""
    options = {"xla_backend_optimization_level": 1} if platform == "cpu" else None

    @wraps(function)
    def traced(*arguments: Any) -> Any:
        with known_platform(platform):
            return function(*arguments)

    return jax.jit(traced, static_argnums=0, compiler_options=options)


def start(how: tuple[Method, str], model: Model, words: Array, given: Params) -> TrainState:
    """The state before the first step, from a key's words and the name of a scheme. `given` replaces fresh arrays."""
    method, scheme = how
    if not (params := init(model, as_key(words), scheme) | given):
        raise InputError("The model has no parameters to train.")
    return init_state(params, method.transformation(model, params, 0.0))


def as_key(words: Array) -> Array:
    """Keys from words that the host drew, which spares a compilation."""
    return jax.random.wrap_key_data(words, impl="threefry2x32")


def advance(
    method: Method, model: Model, state: TrainState, images: Array, labels: Array, key: Array, agenda: Agenda
) -> tuple[TrainState, Array]:
    """The state after the agenda's steps, and each step's summed loss and correct answers as (rows, 2)."""
    augment_key, dropout_key = jax.random.split(key)

    def step(row: Array, carry: tuple[TrainState, Array]) -> tuple[TrainState, Array]:
        state, totals = carry
        index = None if agenda.batches is None else agenda.batches[row]
        x, y = (images, labels) if index is None else (_take(images, index), _take(labels, index))
        x, y = method.placed((x, y), "batch")
        if method.augmentation:
            x = method.augmentation(jax.random.fold_in(augment_key, state.step), as_float(x, state.params))
        optimizer, smoothing = method.transformation(model, state.params, agenda.rates[row]), method.label_smoothing
        learn = partial(train_step, key=dropout_key, loss=method.loss, label_smoothing=smoothing, manual=method.manual)
        state, (value, logits) = learn(model, optimizer, state, method.placed(x, "batch"), y)

        each = cross_entropy(logits, y, smoothing)
        metrics = jnp.stack([each + (value - each.mean()), logits.argmax(axis=-1) == y])
        counted = jnp.where(jnp.arange(len(y))[None] < agenda.fresh[row], metrics, 0).sum(axis=1)
        return method.placed((state, totals.at[row].set(counted)))

    totals = jnp.zeros((len(agenda.rates), 2), jnp.result_type(*jax.tree.leaves(state.params)))
    with jax.sharding.use_abstract_mesh(method.mesh.abstract_mesh) if method.mesh else nullcontext():
        return method.placed(lax.fori_loop(0, agenda.length, step, (state, totals)))


def advance_stack(
    method: Method, models: Model, states: TrainState, images: Array, labels: Array, keys: Array, agenda: Agenda
) -> tuple[TrainState, Array]:
    """`advance` for states of shape (seeds, settings, ...).

    Keys and batches vary with the seed, and models and rates with the setting. The settings of one
    seed thus share their images, and their first layers become one wide matrix product.
    """
    counter = TrainState(0, 0, None)  # type: ignore[arg-type]
    settings = jax.vmap(
        partial(advance, method), (0, counter, None, None, None, Agenda(None, None, None, 0)), (counter, 0)
    )
    seeds = jax.vmap(settings, (None, counter, None, None, 0, Agenda(None, 0, None, None)), (counter, 0))
    return seeds(models, states, images, labels, keys, agenda)
