"""The third step of `fit`: load a chunk, call `train_steps`, record, save, and stop.

A sweep runs the same loop on stacked runs. Its losses and accuracies are then nested lists, with one for each run.
"""

import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import jax
import numpy as np

from jaxdigits.data.dataset import Batch
from jaxdigits.errors import SettingError
from jaxdigits.foreign.network import Network
from jaxdigits.inference.batched import with_settings
from jaxdigits.inference.scores import score
from jaxdigits.nn.dropout import Dropout
from jaxdigits.nn.params import Params
from jaxdigits.training.best import Best
from jaxdigits.training.build import StepInputs, Trainer
from jaxdigits.training.loaders import MAX_STEPS
from jaxdigits.training.schedule import SCHEDULES
from jaxdigits.training.step import TrainState

SECONDS_PER_CALL = 1.0  # a stop request may wait so long, and each call may pay for fresh memory

type StopReason = Literal[
    "completed", "stopped_early", "target_reached", "target_missed", "interrupted", "non_finite_loss", "data_ended"
]

# One point of a run's history: its `step` and `epoch`; `loss`, `accuracy` and any metrics of a user's loss, as means
# over the training steps since the last record; and `validation_loss` and `validation_accuracy`, or None.
type Record = dict[str, Any]
RECORDED = ("step", "epoch", "loss", "accuracy", "validation_loss", "validation_accuracy")

_precompiled: set[int] = set()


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
    """All that a run needs to go on. `totals` sums each metric over the images `seen` since the last record."""

    train_state: TrainState
    step: int = 0
    totals: Mapping[str, np.ndarray] = {}
    seen: int = 0
    history: list[Record] = []  # noqa: RUF012  (never changed in place)
    best: Best | None = None  # only if the recipe keeps it

    def means(self) -> dict[str, Any]:
        """Each metric's mean since the last record."""
        return {name: (total / self.seen).tolist() for name, total in self.totals.items()}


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
        wishes = bool(_has_stalled(trainer, state).all()), callbacks.should_stop(), callbacks.should_save(), length
        stalled, stop, save, length = loader.devices.all_max(*wishes)
        if stalled:
            return state, "target_missed" if target else "stopped_early"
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

        latest = state.means() if state.seen else state.history[-1]
        params = lambda: trainer.eval_params(state.train_state)  # noqa: B023, E731  (the state at the time of the call)
        callbacks.on_progress(Progress(state.step, steps, latest["loss"], latest["accuracy"], state.history, params))
        if target and not state.seen and loader.devices.all_max(_reached(target, trainer, state))[0]:
            return state._replace(best=None), "target_reached"  # the parameters that reached it are the ones to keep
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


def final_params(trainer: Trainer, state: LoopState) -> Params:
    """What the run ends with, statistics included: the best parameters if it keeps those, or else the last."""
    return state.best.params if state.best else trainer.eval_params(state.train_state)


def is_finite(trainer: Trainer, state: LoopState) -> np.ndarray:
    """Whether the loss at `state` is finite. Runs one step and discards the update."""
    step = min(state.step, trainer.loader.schedule.steps - 1)
    _, sums, _ = _train(trainer, _copy(trainer, state).train_state, range(step, step + 1))
    return np.isfinite(sums["loss"]).all(axis=0)


def _train(trainer: Trainer, state: TrainState, steps: range) -> tuple[TrainState, dict[str, np.ndarray], np.ndarray]:
    """One compiled call: the new state, and for each step taken its metrics' sums (steps, ...) and images (steps,)."""
    data, indices, num_valid = trainer.loader.load(steps)
    schedule, length = trainer.loader.schedule, len(num_valid)

    def padded(rows: Any, dtype: type) -> np.ndarray:
        array: np.ndarray = np.zeros((MAX_STEPS, *np.shape(rows)[1:]), dtype)
        array[:length] = rows
        return array

    indices = None if indices is None else padded(indices, np.int32)
    progress = padded([schedule.progress(step) for step in steps[:length]], np.float32)
    rest = padded(num_valid, np.int32), [*SCHEDULES].index(schedule.name), progress
    state, sums = trainer.train_steps(state, StepInputs(length, data, trainer.data.class_weights, indices, *rest))
    usual, extra = jax.tree.map(lambda rows: np.asarray(rows)[:length], trainer.loader.devices.local(sums))
    if taken := [name for name in extra if name in RECORDED and name != "accuracy"]:
        raise SettingError(f"The history has its own {taken[0]!r}. Give that metric of your loss another name.")
    return state, {"loss": usual[..., 0], "accuracy": usual[..., 1]} | extra, num_valid


def _train_and_record(trainer: Trainer, state: LoopState, length: int) -> tuple[LoopState, np.ndarray]:
    """Up to `length` steps: the new state, and for each step taken whether any run's loss was finite."""
    schedule, first = trainer.loader.schedule, state.step
    needs_params = trainer.data.validation or trainer.data.recipe.target_accuracy  # then a record ends the call
    last = min(first + length, schedule.next_record(first) if needs_params else schedule.steps)
    train_state, sums, num_valid = _train(trainer, state.train_state, range(first, last))
    state = state._replace(train_state=train_state)
    while state.step < first + len(num_valid):
        boundary = schedule.next_record(state.step)
        rows = slice(state.step - first, boundary - first)
        totals = {name: _added(state.totals.get(name, 0.0), each[rows]) for name, each in sums.items()}
        seen = state.seen + int(num_valid[rows].sum())
        state = state._replace(step=state.step + len(num_valid[rows]), totals=totals, seen=seen)
        if state.step == boundary:
            state = _recorded(trainer, state)
    return state, np.isfinite(sums["loss"]).any(axis=tuple(range(1, sums["loss"].ndim)))


def _added(total: Any, rows: np.ndarray) -> np.ndarray:
    """In order and in float64, so that the calls' lengths cannot change a bit."""
    with np.errstate(invalid="ignore"):
        return np.concatenate([np.broadcast_to(total, rows[:1].shape), rows], dtype=np.float64).cumsum(axis=0)[-1]


def _recorded(trainer: Trainer, state: LoopState) -> LoopState:
    """The state with a new record, and with the parameters of that record if they are the best."""
    data, best = trainer.data, state.best
    record = dict.fromkeys(RECORDED) | {"step": state.step, "epoch": state.step / data.schedule.steps_per_epoch}
    record |= state.means()
    if data.validation:
        params = trainer.eval_params(state.train_state)
        record["validation_loss"], record["validation_accuracy"] = _evaluate(trainer, params, [data.validation.batch])
        if data.recipe.keeps_best:
            new = Best.of(params, record)
            best = best.updated(new, data.recipe.monitor, _has_stalled(trainer, state)) if best else new
    return LoopState(state.train_state, state.step, history=[*state.history, record], best=best)


def _has_stalled(trainer: Trainer, state: LoopState) -> np.ndarray:
    """Whether each run's patience had run out at the last record."""
    if not state.best:
        return np.array(False)
    return state.best.has_stalled(state.history[-1]["step"], trainer.data.schedule.patience)


def _evaluate(trainer: Trainer, params: Params, batches: Iterable[Batch]) -> list[Any]:
    return score(lambda images: trainer.logits(params, images), batches, trainer.data.recipe.label_smoothing)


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
    understated = recipe.augmentation or trainer.data.model.has(Dropout | Network)
    due |= bool(understated) and state.step % schedule.steps_per_epoch == 0
    return due and _evaluate(trainer, trainer.eval_params(state.train_state), trainer.loader.everything())[1] >= target
