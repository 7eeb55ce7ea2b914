"""A run's checkpoint: when it is written, and whether it belongs to this run."""

import shutil
import time
import zlib
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from jaxdigits.errors import InputError, SettingError
from jaxdigits.foreign.probe import check_probe, probe
from jaxdigits.storage import architecture, checkpoint
from jaxdigits.storage.envelope import as_json
from jaxdigits.training.augmentation import Augmentation
from jaxdigits.training.best import Best
from jaxdigits.training.build import Trainer
from jaxdigits.training.loop import Callbacks, LoopState, StopReason, is_finite, loop
from jaxdigits.training.prepare import TrainingData
from jaxdigits.training.recipe import Recipe
from jaxdigits.training.step import TrainState

CHECKPOINT_SECONDS = 10.0
FINAL = ("target_reached", "non_finite_loss")  # a run that stopped for these reasons trains no further on resuming


class Checkpoints:
    """The file at `path`, written every so many `seconds`. Of several processes, only the first writes.

    `identity` has whatever decides the result and is not in the trainer, such as the seed.
    """

    def __init__(self, path: Path, seconds: float, trainer: Trainer, identity: dict[str, Any]) -> None:
        self.path, self.seconds, self.trainer, self.devices = path, seconds, trainer, trainer.loader.devices
        self.identity = as_json(_identity(trainer.data) | identity)
        self.probe, self.saved = probe(trainer.data.model), time.monotonic()

    def loop(self, state: LoopState, callbacks: Callbacks) -> tuple[LoopState, StopReason]:
        """The training loop, from the saved state if there is one, and saved as it goes and at its end."""
        state, reason = self.restore(state)
        if not reason:
            state, reason = loop(self.trainer, state, callbacks._replace(should_save=self.is_due, save=self.save))
            self.save(state, reason)
        return state, reason

    def restore(self, state: LoopState) -> tuple[LoopState, StopReason | None]:
        """The saved state, and why the run ended if it has. With no file yet, save `state` to try the disk."""
        ended, all_max = None, self.devices.all_max
        if all_max(self.devices.is_primary and self.path.exists())[0]:
            state, ended = self._read(state)
        else:
            self._write(state, None)
        numbers = state.step, checkpoint.fingerprint(self.identity)
        if all_max(*numbers) != [-number for number in all_max(*(-number for number in numbers))]:
            raise InputError(f"The processes differ in their data or settings, or do not all see {self.path}.")
        if self.devices.is_primary and shutil.disk_usage(self.path.parent).free < (
            size := 2 * self.path.stat().st_size
        ):
            raise InputError(f"{self.path.parent} needs {size / 1e6:,.1f} MB free, for checkpoints and the model.")
        return state, ended

    def is_due(self) -> bool:
        return time.monotonic() - self.saved >= self.seconds

    def save(self, state: LoopState, reason: StopReason | None = None) -> None:
        """Skip a state whose loss is not finite, since a resumed run could not roll back from it."""
        if reason not in (None, "interrupted") or is_finite(self.trainer, state).any():
            self._write(state, reason if reason in FINAL else None)

    def _write(self, state: LoopState, ended: StopReason | None) -> None:
        if self.devices.is_primary:
            totals = {name: total.tolist() for name, total in state.totals.items()}
            values = {"step": state.step, "totals": totals, "seen": state.seen, "history": state.history}
            values |= {"identity": self.identity, "ended": ended, "probe": self.probe}
            checkpoint.write(self.path, values, self.devices.local(state.train_state)._asdict() | {"best": state.best})
        self.saved = time.monotonic()

    def _read(self, like: LoopState) -> tuple[LoopState, StopReason | None]:
        saved, arrays = checkpoint.read(self.path)
        if saved["identity"].get("own_optimizer"):  # version 1 has the recipe's settings, which were not used
            saved["identity"]["recipe"] |= {"optimizer": "own", "learning_rate": None, "schedule": None}
        saved["identity"]["recipe"] = recipe = _settings(Recipe()) | saved["identity"]["recipe"]  # those added since
        if isinstance(recipe["augmentation"], dict):
            recipe["augmentation"] = asdict(Augmentation()) | recipe["augmentation"]
        if changes := checkpoint.changes_in(saved["identity"], self.identity):
            raise InputError(
                f"{self.path} is of a run with other data or settings. What changed: {'; '.join(changes)}."
            )
        check_probe(self.trainer.data.model, self.probe, saved.get("probe", []), self.path)
        if isinstance(totals := saved["totals"], list):  # as earlier versions wrote them
            totals = dict(zip(("loss", "accuracy"), totals, strict=True))
        totals, history = {name: np.array(total) for name, total in totals.items()}, saved["history"]
        best = Best.of(self.trainer.eval_params(like.train_state), history[-1]) if "best/step" in arrays else None
        trees = checkpoint.fill(like.train_state._asdict() | {"best": best}, arrays, self.path)
        best, train_state = trees.pop("best"), self.devices.replicate(TrainState(**trees), copy=True)
        return LoopState(train_state, saved["step"], totals, saved["seen"], history, best), saved["ended"]


def _settings(recipe: Recipe) -> dict[str, Any]:
    return as_json({name: value for name, value in recipe.to_json().items() if name not in ("name", "summary")})


def _identity(data: TrainingData) -> dict[str, Any]:
    """The data and the settings that decide a run's result."""
    if not data.checksums:
        raise SettingError(
            "A run on batches cannot be resumed exactly, so it takes no checkpoint. Pass arrays instead."
        )
    return {
        "recipe": _settings(data.recipe),
        "model": architecture.to_json(data.model),
        "class_names": data.class_names,
        "data": data.checksums(),
        "starting weights": zlib.crc32(b"".join(np.asarray(array).tobytes() for array in data.inherited.values())),
        "schedule's rates": zlib.crc32(data.schedule.own_shares.tobytes()),
        "steps_per_epoch": data.schedule.steps_per_epoch,
        "own_optimizer": data.recipe.learning_rate is None,
        "own_loss": data.loss is not None,
    }
