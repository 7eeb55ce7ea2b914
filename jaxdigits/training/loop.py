"""The third step of `fit`: load a chunk, call `train_steps`, record, save, and stop.

A sweep runs the same loop on stacked runs. Its losses and accuracies are then nested lists, with one for each run.
"""

import time
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypedDict

import numpy as np

from jaxdigits.data.dataset import Split
from jaxdigits.inference.batched import with_settings
from jaxdigits.inference.scores import means, score
from jaxdigits.nn.dropout import Dropout
from jaxdigits.nn.params import Params
from jaxdigits.training.build import StepInputs, Trainer
from jaxdigits.training.loaders import MAX_STEPS
from jaxdigits.training.schedule import SCHEDULES
from jaxdigits.training.step import TrainState

SECONDS_PER_CALL = 0.5  # how long a stop request may wait; the result does not depend on it

type StopReason = Literal[
    "completed", "target_reached", "target_missed", "interrupted", "non_finite_loss", "data_ended"
]

_precompiled: set[int] = set()


class Record(TypedDict):
    """One point of a run's history. `loss` and `accuracy` are means over the training steps since the last."""

    step: int
    epoch: float
    loss: float
    accuracy: float
    validation_loss: float | None
    validation_accuracy: float | None


@dataclass(frozen=True)
class Progress:
    """What the `on_progress` callback is told after each compiled call. `params()` gives the current parameters.

    In a sweep, `step` counts the steps of all members, and the rest is that of one of them.
    """

    step: int
    steps: int
    loss: float
    accuracy: float
    history: list[Record] = field(repr=False)
    params: Callable[[], Params] = field(repr=False)
    fold: int | None = None


class LoopState(NamedTuple):
    """All that a run needs to go on. `totals` sums loss and accuracy over the images `seen` since the last record."""

    train_state: TrainState
    step: int = 0
    totals: np.ndarray = np.zeros(2)
    seen: int = 0
    history: list[Record] = []  # noqa: RUF012  (never changed in place)


class Callbacks(NamedTuple):
    """What the loop calls between compiled calls."""

    on_progress: Callable[[Progress], None] = lambda _: None
    should_stop: Callable[[], bool] = lambda: False
    should_save: Callable[[], bool] = lambda: False
    save: Callable[[LoopState], None] = lambda _: None


def loop(trainer: Trainer, state: LoopState, callbacks: Callbacks) -> tuple[LoopState, StopReason]:
    """Train from `state`, which is donated, until the schedule ends or there is a reason to stop."""
    loader, target = trainer.loader, trainer.data.recipe.target_accuracy
    steps, length = loader.schedule.steps, 1
    snapshots = deque([_copy(trainer, state)], maxlen=2)  # to roll back from
    while state.step < steps:
        if snapshots[-1].step // loader.chunk_steps < state.step // loader.chunk_steps:
            snapshots.append(_copy(trainer, state))
        stop, save, length = loader.devices.all_max(callbacks.should_stop(), callbacks.should_save(), length)
        if stop:
            return state, "interrupted"
        if save:
            callbacks.save(state)

        first, began = state.step, time.perf_counter()
        state, finite = _train_and_record(trainer, state, length)
        if not len(finite):
            return state, "data_ended"
        if not finite.all():
            return _rollback(trainer, snapshots[0], first + int(finite.argmin()) - 1), "non_finite_loss"
        length = min(1 + int(len(finite) * SECONDS_PER_CALL / (time.perf_counter() - began)), MAX_STEPS)

        latest = means(state.totals, state.seen) if state.seen else [state.history[-1][x] for x in ("loss", "accuracy")]
        params = lambda: trainer.eval_params(state.train_state)  # noqa: B023, E731  (the state at the time of the call)
        callbacks.on_progress(Progress(state.step, steps, latest[0], latest[1], state.history, params))
        if target and not state.seen and loader.devices.all_max(_reached(target, trainer, state))[0]:
            return state, "target_reached"
    if not is_finite(trainer, state).any():
        return _rollback(trainer, snapshots[0], steps - 1), "non_finite_loss"
    return state, "target_missed" if target else "completed"


def precompile(trainer: Trainer, state: TrainState) -> TrainState:
    """Compile `train_steps` by calling it for no steps. The first time, another thread compiles the evaluation."""
    data, copy = trainer.data, trainer.loader.devices.copy(state)
    with ThreadPoolExecutor(1) as pool:
        if (program := hash((repr(data.model.nodes()), repr(data.calibration)))) not in _precompiled:
            _precompiled.add(program)  # whatever the thread raises is raised again when the run evaluates
            pool.submit(with_settings(lambda: trainer.held_out_logits(trainer.eval_params(copy))))
        return _train(trainer, state, range(0))[0]


def is_finite(trainer: Trainer, state: LoopState) -> np.ndarray:
    """Whether the loss at `state` is finite. Runs one step and discards the update."""
    step = min(state.step, trainer.loader.schedule.steps - 1)
    _, sums, _ = _train(trainer, _copy(trainer, state).train_state, range(step, step + 1))
    return np.isfinite(sums[..., 0]).all(axis=0)


def _train(trainer: Trainer, state: TrainState, steps: range) -> tuple[TrainState, np.ndarray, np.ndarray]:
    """One compiled call: the new state, and for each step taken its sums (steps, ..., 2) and images (steps,)."""
    images, labels, indices, num_valid = trainer.loader.load(steps)
    schedule, length = trainer.loader.schedule, len(num_valid)

    def padded(rows: Any, dtype: type) -> np.ndarray:
        array: np.ndarray = np.zeros((MAX_STEPS, *np.shape(rows)[1:]), dtype)
        array[:length] = rows
        return array

    indices = None if indices is None else padded(indices, np.int32)
    progress = padded([schedule.progress(step) for step in steps[:length]], np.float32)
    rest = padded(num_valid, np.int32), [*SCHEDULES].index(schedule.name), progress
    state, sums = trainer.train_steps(state, StepInputs(length, images, labels, indices, *rest))
    return state, np.asarray(trainer.loader.devices.local(sums))[:length], num_valid


def _train_and_record(trainer: Trainer, state: LoopState, length: int) -> tuple[LoopState, np.ndarray]:
    """Up to `length` steps: the new state, and for each step taken whether any run's loss was finite."""
    schedule, first = trainer.loader.schedule, state.step
    needs_params = trainer.data.validation or trainer.data.recipe.target_accuracy  # then a record ends the call
    last = min(first + length, schedule.next_record(first) if needs_params else schedule.steps)
    train_state, sums, num_valid = _train(trainer, state.train_state, range(first, last))
    state = state._replace(train_state=train_state)
    while state.step < first + len(sums):
        boundary = schedule.next_record(state.step)
        rows = slice(state.step - first, boundary - first)
        with np.errstate(invalid="ignore"):  # added in order, so that the calls' lengths cannot change a bit
            totals = np.concatenate([np.broadcast_to(state.totals, sums[:1].shape), sums[rows]]).cumsum(axis=0)[-1]
        seen = state.seen + int(num_valid[rows].sum())
        state = state._replace(step=state.step + len(sums[rows]), totals=totals, seen=seen)
        if state.step == boundary:
            state = LoopState(train_state, state.step, history=[*state.history, _record(trainer, state)])
    return state, np.isfinite(sums[..., 0]).any(axis=tuple(range(1, sums.ndim - 1)))


def _record(trainer: Trainer, state: LoopState) -> Record:
    validation, epoch = trainer.data.validation, state.step / trainer.loader.schedule.steps_per_epoch
    loss, accuracy = means(state.totals, state.seen)
    held = _evaluate(trainer, state, [validation]) if validation else [None, None]
    return Record(
        step=state.step, epoch=epoch, loss=loss, accuracy=accuracy, validation_loss=held[0], validation_accuracy=held[1]
    )


def _evaluate(trainer: Trainer, state: LoopState, splits: Iterable[Split]) -> list[Any]:
    params = trainer.eval_params(state.train_state)
    return score(lambda images: trainer.logits(params, images), splits, trainer.data.recipe.label_smoothing)


def _copy(trainer: Trainer, state: LoopState) -> LoopState:
    return state._replace(train_state=trainer.loader.devices.copy(state.train_state))


def _rollback(trainer: Trainer, snapshot: LoopState, step: int) -> LoopState:
    """The state at `step`, by training again from an earlier `snapshot`."""
    while snapshot.step < step:
        snapshot, _ = _train_and_record(trainer, snapshot, min(step - snapshot.step, MAX_STEPS))
    return snapshot


def _reached(target: float, trainer: Trainer, state: LoopState) -> bool:
    """Whether the target is met. Scoring the whole training set is costly, so it is done only when it is due."""
    recipe, schedule, record = trainer.data.recipe, trainer.loader.schedule, state.history[-1]
    if recipe.target_on == "validation":
        return (record["validation_accuracy"] or 0) >= target
    due = record["accuracy"] >= target or state.step == sum(schedule.round(state.step - 1))
    understated = recipe.augmentation or trainer.data.model.has(Dropout)
    due |= bool(understated) and state.step % schedule.steps_per_epoch == 0
    return due and _evaluate(trainer, state, trainer.loader.everything())[1] >= target
