"""Stacked runs: several seeds and settings in one loop, as a `vmap` of the same `train_steps`."""

import math
import time
from collections.abc import Sequence
from copy import replace
from functools import partial, reduce
from itertools import product
from operator import getitem
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxdigits.errors import SettingError
from jaxdigits.inference import batched
from jaxdigits.nn.linear import Conv
from jaxdigits.nn.model import Model, count_params
from jaxdigits.nn.params import Params
from jaxdigits.statistics import update_statistics
from jaxdigits.training.build import (
    StepConfig,
    StepInputs,
    Trainer,
    build,
    initial_state,
    jit_for,
    step_config,
    train_steps,
)
from jaxdigits.training.devices import Devices
from jaxdigits.training.fit import Run, finish
from jaxdigits.training.loop import Callbacks, LoopState, Progress, is_finite, loop, precompile
from jaxdigits.training.prepare import TrainingData
from jaxdigits.training.recipe import Recipe
from jaxdigits.training.schedule import Schedule
from jaxdigits.training.step import TrainState

CPU_STACK_FLOATS = 2**23  # about the size of the cache


def stack_shape(data: TrainingData, seeds: int, settings: int, mode: str, devices: Devices) -> tuple[int, int]:
    """How many seeds and settings train at once. Equal stacks share one compilation.

    On a CPU, one convolutional network already fills the cores, and a stack only spills the cache.
    """
    target, on_cpu = data.recipe.target_accuracy, devices.first.platform == "cpu"
    if mode == "vmap" and target:
        raise SettingError("Runs that stop at a target differ in length, so they cannot share a vmap.")
    if mode == "sequence" or target or (mode == "auto" and on_cpu and data.model.has(Conv)):
        return 1, 1
    batch = Schedule(data.recipe, data.record["images"]).batch_size
    inputs, *outputs = (batch * math.prod(shape) for shape in data.model.shapes)
    member = 6 * count_params(data.model) + 3 * sum(size for size in outputs if size != inputs)
    room = CPU_STACK_FLOATS if on_cpu else devices.capacity // 4
    shapes = product(*([size for size in range(1, count + 1) if count % size == 0] for count in (seeds, settings)))
    fitting = [(down, across) for down, across in shapes if down * (inputs + across * member) <= room]
    return max(fitting, key=lambda shape: shape[::-1], default=(1, 1))


def train_stack(
    data: TrainingData, seeds: Sequence[int], recipes: Sequence[Recipe], devices: Devices, callbacks: Callbacks
) -> list[Run]:
    """A run for each seed and, within that, each recipe; or none if it was interrupted."""
    began, shape = time.perf_counter(), (len(seeds), len(recipes))
    if single := shape == (1, 1):
        trainer, train_state = build(data._replace(recipe=recipes[0]), seeds[0], None, devices)
    else:
        trainer, train_state = _build_stack(data, seeds, recipes, devices)
    indices = [()] if single else list(np.ndindex(shape))

    def report(now: Progress) -> None:
        latest, *history = (_own(x, indices[0]) for x in ({"loss": now.loss, "accuracy": now.accuracy}, *now.history))
        callbacks.on_progress(replace(now, **latest, history=history, params=lambda: _member(now.params(), indices[0])))

    state, compiled = LoopState(precompile(trainer, train_state)), time.perf_counter()
    state, reason = loop(trainer, state, callbacks._replace(on_progress=report))
    if reason == "interrupted":
        return []
    params, finite, runs = trainer.eval_params(state.train_state), is_finite(trainer, state), []
    trained = params, trainer.held_out_logits(params)
    for index, (seed, recipe) in zip(indices, product(seeds, recipes), strict=True):
        history = [_own(record, index) for record in state.history]
        ending = reason if finite[index] and all(math.isfinite(x["loss"]) for x in history) else "non_finite_loss"
        (weights, logits), own = _member(trained, index), state._replace(history=history)
        runs.append(finish(data._replace(recipe=recipe), seed, weights, logits, own, ending))
    training, compiling = (time.perf_counter() - compiled) / len(runs), (compiled - began) / len(runs)
    return [replace(run, train_seconds=training, compile_seconds=compiling) for run in runs]


def _build_stack(
    data: TrainingData, seeds: Sequence[int], recipes: Sequence[Recipe], devices: Devices
) -> tuple[Trainer, TrainState]:
    """`build` for a state of shape (seeds, recipes, ...). The recipes differ only in traced settings."""
    data, shape = data._replace(recipe=recipes[0]), (len(seeds), len(recipes))
    config, loader = step_config(data, None, devices), data.loader(np.array(seeds), devices)
    states, keys = _stacked([initial_state(config, data, seed, devices) for seed in seeds])
    state = jax.tree.map(lambda array: array[:, None].repeat(len(recipes), axis=1), states)._replace(step=np.int32(0))
    models = _stacked([replace(data._replace(recipe=each).model, precision=each.precision) for each in recipes])
    rates = np.array([recipe.learning_rate or 0.0 for recipe in recipes], np.float32)

    def eval_params(state: TrainState) -> Params:
        params = jax.tree.map(np.array, devices.local(state.params))
        if not data.model.statistics:
            return params
        sample = loader.sample()
        each = _stacked([update_statistics(data.model, _member(params, index), sample) for index in np.ndindex(shape)])
        return jax.tree.map(lambda array: array.reshape(*shape, *array.shape[1:]), each)

    compiled = jit_for(devices.first.platform, _train_stack)
    steps = partial(compiled, config, models=models, keys=devices.replicate(keys), rates=rates)
    trainer = Trainer(steps, eval_params, partial(batched.stacked_logits, data.model), loader, data)
    return trainer, devices.replicate(state, copy=True)


def _train_stack(
    config: StepConfig, states: TrainState, inputs: StepInputs, models: Model, keys: Array, rates: Array
) -> tuple[TrainState, Array]:
    """The settings of one seed share their batches, so their first layers become one wide matrix product."""
    each: Any = TrainState(0, 0, None)  # type: ignore[arg-type]
    settings = jax.vmap(partial(train_steps, config), (each, None, 0, None, 0), (each, 1))
    own_batches = StepInputs(None, None, None, 1, None, None, None)
    return jax.vmap(settings, (each, own_batches, None, 0, None), (each, 1))(states, inputs, models, keys, rates)


def _stacked(trees: Sequence[Any]) -> Any:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def _member(stacked: Any, index: tuple[int, ...]) -> Any:
    return jax.tree.map(lambda array: array[index], stacked)


def _own(record: Any, index: tuple[int, ...]) -> Any:
    """One run's part of a record whose values are nested lists."""
    return {name: reduce(getitem, index, value) if isinstance(value, list) else value for name, value in record.items()}
