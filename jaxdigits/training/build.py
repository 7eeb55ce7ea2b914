"""The second step of `fit`: the first state, and `train_steps`, which takes many steps in one compiled call."""

from collections.abc import Callable
from contextlib import nullcontext
from copy import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxdigits.compiled import jit_for, program_cache
from jaxdigits.data.dataset import Batch
from jaxdigits.errors import InputError, SettingError
from jaxdigits.inference import batched
from jaxdigits.inference.scores import example_metrics
from jaxdigits.nn.freezing import Names, freeze
from jaxdigits.nn.model import Model, as_float, constants_in, init
from jaxdigits.nn.params import Params, flatten, is_within, with_entry, with_leaves
from jaxdigits.statistics import update_statistics
from jaxdigits.training.augmentation import Augmentation
from jaxdigits.training.devices import Devices
from jaxdigits.training.loaders import Loader
from jaxdigits.training.optimizers import Optimizer
from jaxdigits.training.prepare import TrainingData
from jaxdigits.training.schedule import rate_shares
from jaxdigits.training.step import Loss, TrainState, init_state, train_step
from jaxdigits.tuned.gathers import take


class StepConfig(NamedTuple):
    """The settings that the compiled code depends on. Each batch is divided over the devices of `mesh`."""

    optimizer: Optimizer | optax.GradientTransformation
    augmentation: Augmentation | None = None
    label_smoothing: float = 0.0
    manual: bool = False
    loss: Loss | None = None
    frozen: Names = ()
    mesh: Mesh | None = None

    def transformation(self, model: Model, rate: Array | float) -> optax.GradientTransformation:
        """The optimiser at that learning rate. A user's own has its rate within it."""
        return self.optimizer.build(rate, model) if isinstance(self.optimizer, Optimizer) else self.optimizer

    def shard(self, tree: Any, *axes: str) -> Any:
        """Divided along the first axis, or with no axes, whole on every device."""
        return lax.with_sharding_constraint(tree, NamedSharding(self.mesh, PartitionSpec(*axes))) if self.mesh else tree


class StepInputs(NamedTuple):
    """The next `length` steps. The arrays have a fixed number of rows, so any length shares one compilation."""

    length: Any
    data: Batch
    class_weights: Any  # (classes,), or None
    indices: Any  # (rows, batch size), or None if all the images are one batch
    num_valid: Any  # (rows,): how many of a batch's images count in the metrics
    schedule: Any  # an index into SCHEDULES
    progress: Any  # (rows,): each step's place in the schedule


class Sums(NamedTuple):
    """For each step, the metrics summed over its images: (rows, 2) of loss and accuracy, and (rows,) of a user's."""

    usual: Array
    extra: dict[str, Array]


class Trainer(NamedTuple):
    """What the loop calls. `train_steps` donates the state that it is given, and `eval_params` gives a copy."""

    train_steps: Callable[[TrainState, StepInputs], tuple[TrainState, Sums]]
    eval_params: Callable[[TrainState], Params]
    logits: Callable[[Params, np.ndarray], np.ndarray]
    loader: Loader
    data: TrainingData

    def held_out_logits(self, params: Params) -> Any:
        return self.data.calibration and self.logits(params, self.data.calibration.images)


def build(data: TrainingData, seed: int, devices: Devices) -> tuple[Trainer, TrainState]:
    """The trainer of one run, and the state before its first step."""
    config, loader = step_config(data, devices), data.loader(seed, devices)
    state, key = initial_state(config, data, seed, devices)
    model, rate = replace(data.model, precision=data.recipe.precision), data.recipe.learning_rate or 0.0
    compiled = program_cache(devices.jit(train_steps))

    def eval_params(state: TrainState) -> Params:
        params = jax.device_put(devices.local(state.params), may_alias=False)
        if not data.model.statistics:
            return params
        return update_statistics(data.model, params, loader.sample(), frozen=config.frozen)

    steps = partial(compiled, config, model=model, key=devices.replicate(key), learning_rate=np.float32(rate))
    trainer = Trainer(steps, eval_params, partial(batched.logits, data.model), loader, data)
    return trainer, devices.replicate(state, copy=True)


def train_steps(
    config: StepConfig, state: TrainState, inputs: StepInputs, model: Model, key: Array, learning_rate: Array
) -> tuple[TrainState, Sums]:
    """`train_step` for each row of `inputs`: the last state, and each step's sums."""
    augment_key, dropout_key = jax.random.split(_as_key(key))
    rates = learning_rate * rate_shares(inputs.schedule, inputs.progress)
    options: dict[str, Any] = {name: getattr(config, name) for name in ("loss", "label_smoothing", "manual", "frozen")}
    options |= {"key": dropout_key, "class_weights": inputs.class_weights}

    def step(row: Array, state: TrainState) -> tuple[TrainState, Sums]:
        batch = inputs.data
        if inputs.indices is not None:
            batch = jax.tree.map(lambda array: take(array, inputs.indices[row]), batch)
        images, labels, weights = config.shard(batch, "batch")
        if config.augmentation:
            images = config.augmentation(jax.random.fold_in(augment_key, state.step), as_float(images, state.params))
        optimizer = config.transformation(model, rates[row])
        images = config.shard(images, "batch")
        state, (loss, logits, extra) = train_step(model, optimizer, state, images, labels, weights=weights, **options)

        losses, right = example_metrics(logits, labels, config.label_smoothing)
        metrics = jnp.stack([losses + (loss - losses.mean()), right])  # with weights, L2 terms, or a user's own loss
        count = inputs.num_valid[row]
        usual = jnp.where(jnp.arange(len(labels))[None] < count, metrics, 0).sum(axis=1)
        return state, Sums(usual, {name: mean * count.astype(mean.dtype) for name, mean in extra.items()})

    def step_and_store(row: Array, carry: tuple[TrainState, Sums]) -> tuple[TrainState, Sums]:
        state, sums = step(row, carry[0])
        return config.shard((state, jax.tree.map(lambda rows, new: rows.at[row].set(new), carry[1], sums)))

    with jax.sharding.use_abstract_mesh(config.mesh.abstract_mesh) if config.mesh else nullcontext():
        names = jax.eval_shape(step, 0, state)[1].extra if config.loss else {}
        usual = jnp.zeros((len(rates), 2), jnp.result_type(*jax.tree.leaves(state.params)))
        sums = Sums(usual, {name: jnp.zeros(len(rates), jnp.float32) for name in names})
        return config.shard(lax.fori_loop(0, inputs.length, step_and_store, (state, sums)))


def step_config(data: TrainingData, devices: Devices) -> StepConfig:
    recipe = data.recipe
    assert recipe.augmentation != "auto"
    manual = recipe.gradients == "manual"
    return StepConfig(
        recipe.optimizer, recipe.augmentation, recipe.label_smoothing, manual, data.loss, recipe.freeze, devices.mesh
    )


def initial_state(config: StepConfig, data: TrainingData, seed: int, devices: Devices) -> tuple[TrainState, np.ndarray]:
    """The state before the first step, and the key of all steps. Keys are drawn on the host, as their raw words."""
    init_key, step_key = np.random.SeedSequence(seed).generate_state(4).reshape(2, 2)
    compiled = program_cache(jit_for(devices.first.platform, _initial_state, donate=False))
    return compiled((config, data.recipe.init), data.model, init_key, data.inherited), step_key


def _initial_state(static: tuple[StepConfig, str], model: Model, key: Array, inherited: dict[str, Array]) -> TrainState:
    config, scheme = static
    if not (params := with_leaves(init(model, _as_key(key), scheme), inherited)):
        raise InputError("The model has no parameters to train.")
    for name, array in inherited.items():  # `init` gives no statistics, and frozen layers keep theirs
        if is_within(name, config.frozen) and name not in flatten(params):
            params = with_entry(params, tuple(name.split("/")), array)
    if config.frozen and constants_in(freeze(model, config.frozen), params).keys() >= flatten(params).keys():
        raise SettingError("All of the model's parameters are frozen, so there is nothing to train.")
    return init_state(params, config.transformation(model, 0.0))


def _as_key(words: Array) -> Array:
    return jax.random.wrap_key_data(words, impl="threefry2x32")
