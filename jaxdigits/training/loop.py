"""The one training loop: compiled calls, the records between them, and the reasons to stop."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, TypedDict

import jax
import numpy as np
from jax import Array

from jaxdigits.data.dataset import Split
from jaxdigits.nn import batched
from jaxdigits.nn.dropout import Dropout
from jaxdigits.nn.layer import Params
from jaxdigits.nn.statistics import update_statistics
from jaxdigits.training.step import Agenda, Method, State, advance, start
from jaxdigits.training.timetable import Timetable

MOST_STEPS_PER_CALL = 128
SECONDS_PER_CALL = 0.5  # how long a stop request may wait; the result does not depend on it
STATISTICS_IMAGES = 2048

StopReason = Literal["completed", "target_reached", "target_missed", "interrupted", "non_finite_loss"]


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
    """What `fit` tells its `on_progress` callback after each compiled call."""

    step: int
    steps: int
    loss: float
    accuracy: float
    record: Record | None
    fold: int | None = None


class Loop:
    """Train on the timetable's members of `split`, from `params`."""

    def __init__(self, table: Timetable, split: Split, validation: Split | None, params: Params, key: Array) -> None:
        recipe = table.recipe
        assert recipe.model is not None
        assert recipe.augmentation != "auto"
        self.table, self.split, self.validation, self.key, self.model = table, split, validation, key, recipe.model
        self.method = Method(
            recipe.optimizer, recipe.augmentation, recipe.label_smoothing, recipe.gradients == "manual"
        )
        self.full_batch = table.per_epoch == 1
        members = table.members if self.full_batch else slice(None)
        self.arrays = jax.device_put((split.images[members], split.labels[members]))
        self.step, self.state = 0, State(params, start(self.method, self.model, params))
        self.history: list[Record] = []
        self._advance(0)  # these calls compile all that `run` needs
        self.params()
        if validation:
            self.score(validation)

    def run(self, on_progress: Callable[[Progress], None], should_stop: Callable[[], bool]) -> StopReason:
        table, totals, seen, pace = self.table, np.zeros(2), 0, 1
        earlier = self.step, self.state
        while self.step < table.steps:
            if should_stop():
                return "interrupted"
            before, began, boundary = (self.step, self.state), time.perf_counter(), table.next_record(self.step)
            sums = self._advance(min(pace, boundary - self.step))
            if not (finite := np.isfinite(sums[:, 0])).all():
                return self._retreat(earlier, before[0] + int(finite.argmin()) - 1)
            earlier = before
            pace = int(np.clip(len(sums) * SECONDS_PER_CALL / (time.perf_counter() - began), 1, MOST_STEPS_PER_CALL))
            totals += sums.sum(axis=0, dtype=np.float64)
            seen += sum(map(table.fresh, range(before[0], self.step)))
            loss, accuracy = (totals / seen).tolist()
            record = self._record(loss, accuracy) if self.step == boundary else None
            on_progress(Progress(self.step, table.steps, loss, accuracy, record))
            if record:
                totals, seen = np.zeros(2), 0
                if self._reached_target(record):
                    return "target_reached"
        last = self.step, self.state
        sound = np.isfinite(self._advance(1)).all()  # a step that is thrown away, to see the loss after the last one
        self.step, self.state = last
        if not sound:
            return self._retreat(earlier, self.step - 1)
        return "completed" if table.recipe.target_accuracy is None else "target_missed"

    def params(self) -> Params:
        """The current parameters, ready to evaluate with."""
        members = self.table.members
        count = min(STATISTICS_IMAGES, 1 << (len(members).bit_length() - 1))  # few sizes, so few compilations
        sample = members[np.arange(count) * len(members) // count]
        return update_statistics(self.model, self.state.params, self.split.images[sample])

    def score(self, split: Split) -> tuple[float, float]:
        """The loss, without L2 terms, and the accuracy in evaluation mode."""
        logits = batched.logits(self.model, self.params(), split.images).astype(np.float64)
        with np.errstate(invalid="ignore"):
            surprise = np.logaddexp.reduce(logits, axis=1, keepdims=True) - logits
        smoothing = self.method.label_smoothing
        loss = (1 - smoothing) * surprise[np.arange(len(split)), split.labels].mean() + smoothing * surprise.mean()
        return float(loss), float(np.mean(logits.argmax(axis=1) == split.labels))

    def _advance(self, count: int) -> np.ndarray:
        table, rows = self.table, MOST_STEPS_PER_CALL
        batches = None if self.full_batch else np.zeros((rows, table.batch_size), np.int32)
        fresh, rates = np.zeros(rows, np.int32), np.zeros(rows, np.float32)
        for row, step in enumerate(range(self.step, self.step + count)):
            fresh[row], rates[row] = table.fresh(step), table.rate(step)
            if batches is not None:
                batches[row] = table.batch(step)
        agenda = Agenda(self.step, count, *jax.device_put((batches, fresh, rates)))
        self.state, sums = advance(self.method, self.model, self.state, *self.arrays, self.key, agenda)
        self.step += count
        return np.asarray(sums)[:count]

    def _retreat(self, earlier: tuple[int, State], good: int) -> StopReason:
        """Replay from an earlier state to step `good`, the last whose parameters gave a finite loss."""
        self.step, self.state = earlier
        while self.step < good:
            self._advance(min(good - self.step, MOST_STEPS_PER_CALL))
        self.history = [record for record in self.history if record["step"] <= self.step]
        return "non_finite_loss"

    def _record(self, loss: float, accuracy: float) -> Record:
        held_loss, held_accuracy = self.score(self.validation) if self.validation else (None, None)
        record = Record(
            step=self.step,
            epoch=self.step / self.table.per_epoch,
            loss=loss,
            accuracy=accuracy,
            validation_loss=held_loss,
            validation_accuracy=held_accuracy,
        )
        self.history.append(record)
        return record

    def _reached_target(self, record: Record) -> bool:
        """Training accuracy is that of the whole training set. The running mean only says when to measure it."""
        table, target = self.table, self.table.recipe.target_accuracy
        if target is None:
            return False
        if table.recipe.target_on == "validation":
            return (record["validation_accuracy"] or 0) >= target
        first, length = table.round(self.step - 1)
        understated = self.method.augmentation or any(isinstance(layer, Dropout) for layer in self.model.layers)
        due = record["accuracy"] >= target or self.step == first + length
        due |= bool(understated) and self.step % table.per_epoch == 0
        return due and self.score(self.split.take(table.members))[1] >= target
