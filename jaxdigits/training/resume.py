"""A run's checkpoint: when it is written, and whether it belongs to this run."""

import json
import shutil
import time
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from jaxdigits.errors import InputError
from jaxdigits.storage import checkpoint
from jaxdigits.storage.envelope import as_json
from jaxdigits.training.loop import Loop, Position, StopReason

FINAL = ("target_reached", "non_finite_loss")  # the loop would go on from these, and must not


class Checkpoints:
    """`identity` holds whatever decides the run's result. Of several processes, only the first writes."""

    def __init__(self, path: Path, seconds: float, identity: dict[str, Any], loop: Loop) -> None:
        self.path, self.seconds, self.loop, self.team = path, seconds, loop, loop.cohort.team
        self.identity, self.saved = as_json(identity), time.monotonic()

    def begin(self) -> StopReason | None:
        """Go to the saved position, or else prove that saving works. Returns why the run ended, if it has."""
        ended = self._restore() if (found := self.team.largest(self.team.leads and self.path.exists())[0]) else None
        if not found:
            self._write(None)
        words = self.loop.at.step, checkpoint.fingerprint(self.identity)
        if self.team.largest(*words) != [-word for word in self.team.largest(*(-word for word in words))]:
            raise InputError(f"The processes differ in their data or settings, or do not all see {self.path}.")
        if self.team.leads and shutil.disk_usage(self.path.parent).free < 2 * (size := self.path.stat().st_size):
            raise InputError(f"{self.path.parent} needs {2 * size / 1e6:,.1f} MB free, for checkpoints and the model.")
        return ended

    def due(self) -> bool:
        return time.monotonic() - self.saved >= self.seconds

    def save(self, reason: StopReason | None = None) -> None:
        """Never at a step whose loss is not finite, since the run must be able to retreat from that."""
        if reason not in (None, "interrupted") or self.loop.sound().all():
            self._write(reason if reason in FINAL else None)

    def _write(self, ended: StopReason | None) -> None:
        at = self.loop.at
        if self.team.leads:
            position = {"step": at.step, "totals": at.totals[0].tolist(), "seen": at.seen, "history": at.histories[0]}
            checkpoint.write(self.path, {"identity": self.identity, "ended": ended} | position, self.team.own(at.state))
        self.saved = time.monotonic()

    def _restore(self) -> StopReason | None:
        saved, arrays = checkpoint.read(self.path)
        if changes := _changes(saved["identity"], self.identity):
            raise InputError(
                f"{self.path} is of a run with other data or settings. What changed: {'; '.join(changes)}."
            )
        state = checkpoint.fill(self.loop.at.state, arrays, self.path)
        totals = np.array([saved["totals"]])
        self.loop.at = Position(saved["step"], self.team.put(state), totals, saved["seen"], [saved["history"]])
        return saved["ended"]


def keeps_copies_apart(path: str | PathLike[str] | None) -> bool:
    """False for the checkpoint of a run that began in format version 1, which must go on with the split that it has."""
    return not (path and Path(path).exists()) or checkpoint.read(Path(path))[0]["identity"].get("copies_apart", False)


def _changes(before: dict[str, Any], now: dict[str, Any]) -> list[str]:
    """A setting that a later version has added is not a change."""
    changes = []
    for name, old in before.items():
        if isinstance(old, dict) and name in ("data", "recipe"):
            within = _changes(old, now[name])
            changes += [f"the data's {each.partition(' was ')[0]}" for each in within] if name == "data" else within
        elif old != now.get(name):
            long = name in ("model", "class_names", "starting weights")
            changes.append(f"the {name}" if long else f"{name} was {json.dumps(old)}, not {json.dumps(now.get(name))}")
    return changes
