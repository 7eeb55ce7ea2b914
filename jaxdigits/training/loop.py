"""The one training loop: compiled calls, the records between them, and the reasons to stop."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypedDict

import numpy as np

from jaxdigits.data.dataset import Split
from jaxdigits.nn.batched import MOST_CALLS, batch_size, with_settings
from jaxdigits.nn.dropout import Dropout
from jaxdigits.nn.layer import Params
from jaxdigits.training.calls import ROWS
from jaxdigits.training.cohort import Cohort
from jaxdigits.training.step import TrainState

SECONDS_PER_CALL = 0.5  # how long a stop request may wait; the result does not depend on it
SECONDS_IF_COMPILED = 0.05  # a call without steps that takes longer is compiling

type StopReason = Literal[
    "completed", "target_reached", "target_missed", "interrupted", "non_finite_loss", "data_ended"
]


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


class Position(NamedTuple):
    """All that a run needs to go on. `totals` (members, 2) and `seen` cover the steps since the last record."""

    step: int
    state: TrainState
    totals: np.ndarray
    seen: int
    histories: list[list[Record]]


class Hooks(NamedTuple):
    """What the loop calls between compiled calls."""

    on_progress: Callable[[Progress], None] = lambda _: None
    should_stop: Callable[[], bool] = lambda: False
    should_save: Callable[[], bool] = lambda: False
    save: Callable[[], None] = lambda: None


class Loop:
    """Train a cohort. It stops at a non-finite loss only when no member has a finite one."""

    def __init__(self, cohort: Cohort, validation: Split | None, unseen: Split | None) -> None:
        """Compile the steps. If that takes time, an idle core compiles the statistics and the scoring of `unseen`."""
        self.cohort, self.table, self.validation = cohort, cohort.feed.table, validation
        self.at = Position(0, cohort.state, np.zeros((cohort.size, 2)), 0, [[] for _ in range(cohort.size)])
        compiled = threading.Event()

        def rehearse() -> None:
            if compiled.wait(SECONDS_IF_COMPILED):
                return
            params = self.params()
            if unseen:
                cohort.logits(params, unseen.images[: MOST_CALLS * batch_size(cohort.model, len(unseen))])

        with ThreadPoolExecutor(1) as pool:
            rehearsal = pool.submit(with_settings(rehearse))
            cohort.advance(cohort.state, 0, 0)
            compiled.set()
        rehearsal.result()

    def run(self, hooks: Hooks) -> StopReason:
        table, team, pace, earlier = self.table, self.cohort.team, 1, self.at
        while self.at.step < table.steps:
            stop, save, pace = team.largest(hooks.should_stop(), hooks.should_save(), pace)
            if stop:
                return "interrupted"
            if save:
                hooks.save()
            before, began = self.at, time.perf_counter()
            if not len(finite := self._advance(pace)):
                return "data_ended"
            if not finite.all():
                return self._retreat(earlier, before.step + int(finite.argmin()) - 1)
            earlier = before
            pace = min(1 + int(len(finite) * SECONDS_PER_CALL / (time.perf_counter() - began)), ROWS)
            history, recording = self.at.histories[0], not self.at.seen
            loss, accuracy = (
                (history[-1]["loss"], history[-1]["accuracy"])
                if recording
                else (self.at.totals[0] / self.at.seen).tolist()
            )
            hooks.on_progress(Progress(self.at.step, table.steps, loss, accuracy, history, lambda: self.params()[0]))
            if recording and table.recipe.target_accuracy and team.largest(self._reached_target(history[-1]))[0]:
                return "target_reached"
        if not self.sound().any():
            return self._retreat(earlier, self.at.step - 1)
        return "completed" if table.recipe.target_accuracy is None else "target_missed"

    def params(self) -> list[Params]:
        return self.cohort.params(self.at.state)

    def sound(self) -> np.ndarray:
        """For each member, whether its parameters give a finite loss, by a step that is thrown away."""
        _, sums, _ = self.cohort.advance(self.at.state, min(self.at.step, self.table.steps - 1), 1)
        return np.isfinite(sums[..., 0]).all(axis=0)

    def _advance(self, count: int) -> np.ndarray:
        """Up to `count` steps, with their records. For each step taken, whether any member's loss was finite."""
        table, first = self.table, self.at.step
        last = table.next_record(first) if self.validation or table.recipe.target_accuracy else table.steps
        state, sums, fresh = self.cohort.advance(self.at.state, first, min(count, last - first))
        while (at := self.at).step < first + len(fresh):
            boundary = table.next_record(at.step)
            part = slice(at.step - first, boundary - first)
            with np.errstate(invalid="ignore"):  # added in order, so that the calls' lengths cannot change a bit
                totals = np.concatenate([at.totals[None], sums[part]]).cumsum(axis=0)[-1]
            self.at = Position(at.step + len(fresh[part]), state, totals, at.seen + sum(fresh[part]), at.histories)
            if self.at.step == boundary:
                self._record()
        return np.isfinite(sums[..., 0]).any(axis=1)

    def _retreat(self, earlier: Position, good: int) -> StopReason:
        """Replay from an earlier position to step `good`, the last whose parameters gave a finite loss."""
        self.at = earlier
        while self.at.step < good:
            self._advance(min(good - self.at.step, ROWS))
        return "non_finite_loss"

    def _record(self) -> None:
        at, validation, histories = self.at, self.validation, []
        scores = self.cohort.scores(self.params(), [validation]) if validation else None
        for member, (loss, accuracy) in enumerate((at.totals / at.seen).tolist()):
            held_loss, held_accuracy = scores[member] if scores else (None, None)
            record = Record(
                step=at.step,
                epoch=at.step / self.table.per_epoch,
                loss=loss,
                accuracy=accuracy,
                validation_loss=held_loss,
                validation_accuracy=held_accuracy,
            )
            histories.append([*at.histories[member], record])
        self.at = at._replace(totals=np.zeros_like(at.totals), seen=0, histories=histories)

    def _reached_target(self, record: Record) -> bool:
        """Training accuracy is that of the whole training set. The running mean only says when to measure it."""
        table, cohort, step, target = self.table, self.cohort, self.at.step, self.table.recipe.target_accuracy or 1
        if table.recipe.target_on == "validation":
            return (record["validation_accuracy"] or 0) >= target
        first, length = table.round(step - 1)
        understated = cohort.method.augmentation or any(isinstance(layer, Dropout) for layer in cohort.model.layers)
        due = record["accuracy"] >= target or step == first + length
        due |= bool(understated) and step % table.per_epoch == 0
        return due and cohort.scores(self.params(), cohort.feed.chunks())[0][1] >= target
