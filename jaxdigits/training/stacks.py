"""Stacked runs: several seeds and settings in one loop, as a `vmap` of the same `train_steps`."""

import math
import time
from collections.abc import Callable, Sequence
from copy import replace
from functools import partial, reduce
from itertools import product
from operator import getitem
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxdigits.errors import SettingError
from jaxdigits.inference import batched
from jaxdigits.nn.model import Model, count_params
from jaxdigits.nn.params import Params
from jaxdigits.statistics import update_statistics
from jaxdigits.storage.checkpoint import is_key
from jaxdigits.training.build import (
    StepConfig,
    StepInputs,
    Sums,
    Trainer,
    build,
    initial_state,
    step_config,
    train_steps,
)
from jaxdigits.training.devices import Devices
from jaxdigits.training.fit import Run, finish
from jaxdigits.training.loop import (
    Callbacks,
    LoopState,
    Progress,
    StopReason,
    final_params,
    is_finite,
    loop,
    precompile,
)
from jaxdigits.training.prepare import TrainingData
from jaxdigits.training.recipe import Recipe
from jaxdigits.training.resume import Checkpoints
from jaxdigits.training.step import TrainState

CPU_STACK_FLOATS = 2**23  # about the size of the cache


def stack_shape(data: TrainingData, seeds: int, settings: int, mode: str, devices: Devices) -> tuple[int, int]:
    """How many seeds and settings train at once. Equal stacks share one compilation.

    On a CPU, one convolutional network already fills the cores, and a stack only spills the cache.
    """
    target, on_cpu = data.recipe.target_accuracy, devices.first.platform == "cpu"
    if mode == "vmap" and target:
        raise SettingError("Runs that stop at a target differ in length, so they cannot share a vmap.")
    if mode == "sequence" or target or (mode == "auto" and on_cpu and data.model.convolves):
        return 1, 1
    batch = data.schedule.batch_size
    inputs, *outputs = (batch * math.prod(shape) for shape in data.model.shapes)
    member = 6 * count_params(data.model) + 3 * sum(size for size in outputs if size != inputs)
    member += 3 * batch * sum(node.layer.inner_size for node in data.model.nodes())
    room = CPU_STACK_FLOATS if on_cpu else devices.capacity // 4
    shapes = product(*([size for size in range(1, count + 1) if count % size == 0] for count in (seeds, settings)))
    fitting = [(down, across) for down, across in shapes if down * (inputs + across * member) <= room]
    return max(fitting, key=lambda shape: shape[::-1], default=(1, 1))


def train_stack(
    data: TrainingData,
    seeds: Sequence[int],
    recipes: Sequence[Recipe],
    devices: Devices,
    callbacks: Callbacks,
    checkpoints: Callable[[Trainer], Checkpoints] | None,
) -> list[Run]:
    """A run for each seed and, within that, each recipe; or none if it was interrupted."""
    began, shape = time.perf_counter(), (len(seeds), len(recipes))
    if single := shape == (1, 1):
        trainer, train_state = build(data._replace(recipe=recipes[0]), seeds[0], devices)
    else:
        trainer, train_state = _build_stack(data, seeds, recipes, devices)
    indices = [()] if single else list(np.ndindex(shape))

    def report(now: Progress) -> None:
        latest, *history = (_own(x, indices[0]) for x in ({"loss": now.loss, "accuracy": now.accuracy}, *now.history))
        callbacks.on_progress(replace(now, **latest, history=history, params=lambda: _member(now.params(), indices[0])))

    state, compiled = LoopState(precompile(trainer, train_state)), time.perf_counter()
    train = checkpoints(trainer).loop if checkpoints else partial(loop, trainer)
    state, reason = train(state, callbacks._replace(on_progress=report))
    if reason == "interrupted":
        return []
    params, finite, runs = final_params(trainer, state), is_finite(trainer, state), []
    trained = params, trainer.held_out_logits(params)
    for index, (seed, recipe) in zip(indices, product(seeds, recipes), strict=True):
        own, ending = (state, reason) if single else _as_if_alone(data, state, index, finite[index])
        weights, logits = _member(trained, index)
        runs.append(finish(data._replace(recipe=recipe), seed, weights, logits, own, ending))
    training, compiling = (time.perf_counter() - compiled) / len(runs), (compiled - began) / len(runs)
    return [replace(run, train_seconds=training, compile_seconds=compiling) for run in runs]


def _as_if_alone(
    data: TrainingData, state: LoopState, index: tuple[int, ...], finite: bool
) -> tuple[LoopState, StopReason]:
    """One run's part of a stack's last state, and why it ended. The stack may have gone on after its patience."""
    history, best, schedule = [], _member(state.best, index), data.schedule
    reason: StopReason = "completed" if finite and state.step == schedule.steps else "non_finite_loss"
    for record in state.history:
        history.append(_own(record, index))
        if best and best.has_stalled(step := record["step"], schedule.patience) and step < schedule.steps:
            state, reason = state._replace(step=step), "stopped_early"
            break
    if not all(math.isfinite(record["loss"]) for record in history):
        reason = "non_finite_loss"
    return state._replace(history=history, best=best), reason


def _build_stack(
    data: TrainingData, seeds: Sequence[int], recipes: Sequence[Recipe], devices: Devices
) -> tuple[Trainer, TrainState]:
    """`build` for a state of shape (seeds, recipes, ...). The recipes differ only in traced settings."""
    data, shape = data._replace(recipe=recipes[0]), (len(seeds), len(recipes))
    config, loader = step_config(data, devices), data.loader(np.array(seeds), devices)
    states, keys = _stacked([initial_state(config, data, seed, devices) for seed in seeds])
    state = jax.tree.map(lambda array: array[np.indices(shape)[0]], states)._replace(step=np.int32(0))
    models = _stacked([replace(data._replace(recipe=each).model, precision=each.precision) for each in recipes])
    rates = np.array([recipe.learning_rate or 0.0 for recipe in recipes], np.float32)

    def eval_params(state: TrainState) -> Params:
        params = jax.tree.map(np.array, devices.local(state.params))
        if not data.model.statistics:
            return params
        sample = loader.sample()
        members = (_member(params, index) for index in np.ndindex(shape))
        each = _stacked([update_statistics(data.model, member, sample, frozen=config.frozen) for member in members])
        return jax.tree.map(lambda array: array.reshape(*shape, *array.shape[1:]), each)

    compiled = devices.jit(_train_stack)
    steps = partial(compiled, config, models=models, keys=devices.replicate(keys), rates=rates)
    trainer = Trainer(steps, eval_params, partial(batched.stacked_logits, data.model), loader, data)
    return trainer, devices.replicate(state, copy=True)


def _train_stack(
    config: StepConfig, states: TrainState, inputs: StepInputs, models: Model, keys: Array, rates: Array
) -> tuple[TrainState, Sums]:
    """The settings of one seed share their batches, so their first layers become one wide matrix product."""
    each: Any = TrainState(0, 0, None)  # type: ignore[arg-type]
    settings = jax.vmap(partial(train_steps, config), (each, None, 0, None, 0), (each, 1))
    own_batches = StepInputs(None, None, None, 1, None, None, None)  # type: ignore[arg-type]
    return jax.vmap(settings, (each, own_batches, None, 0, None), (each, 1))(states, inputs, models, keys, rates)


def _stacked(trees: Sequence[Any]) -> Any:
    return jax.tree.map(lambda *leaves: (jnp if is_key(leaves[0]) else np).stack(leaves), *trees)


def _member(stacked: Any, index: tuple[int, ...]) -> Any:
    return jax.tree.map(lambda array: array[index], stacked)


def _own(record: Any, index: tuple[int, ...]) -> Any:
    """One run's part of a record whose values are nested lists."""
    return {name: reduce(getitem, index, value) if isinstance(value, list) else value for name, value in record.items()}
