"""The page's training run. It has a process of its own, so that drawing never waits for it."""

import multiprocessing
import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from jaxdigits.app.store import ModelStore
from jaxdigits.data.load import load_data
from jaxdigits.errors import InputError, check_choice
from jaxdigits.inference.evaluation import evaluate
from jaxdigits.storage.model_file import to_bytes
from jaxdigits.training.fit import fit
from jaxdigits.training.recipe import Recipe
from jaxdigits.training.recipes import RECIPES, get_recipe

OFFERED = {name: recipe for name, recipe in RECIPES.items() if recipe.data == "mnist"}
LIMITS = {"epochs": 1000, "learning_rate": 10, "target_accuracy": 1}
VALIDATION = 1000 / 60_000


def chosen_recipe(form: Any) -> Recipe:
    """The recipe for the page's settings. One that is left out or null keeps the recipe's own."""
    if not isinstance(form, dict):
        raise InputError("The settings must be a JSON object.")
    check_choice("recipe", name := str(form.get("recipe")), OFFERED)
    settings = {setting: value for setting, value in form.items() if setting != "recipe" and value is not None}
    for setting, value in settings.items():
        check_choice("setting", setting, LIMITS)
        if type(value) not in (int, float) or not 0 < value <= LIMITS[setting]:
            raise InputError(f"The setting {setting} must be a number above 0, up to {LIMITS[setting]:,}.")
    return get_recipe(name, validation=VALIDATION, **settings)


class Trainer:
    """One run at a time. `state` is JSON, and is replaced whole. `prepare` runs first in the new process."""

    def __init__(self, store: ModelStore, prepare: Callable[[], object] | None) -> None:
        self.store, self.prepare = store, prepare
        self.state: dict[str, Any] = {"running": False, "number": 0, "history": []}
        self._lock, self._stopping = threading.Lock(), threading.Event()

    def start(self, form: Any) -> None:
        """Begin a run with the page's settings."""
        recipe, context = chosen_recipe(form), multiprocessing.get_context("spawn")
        with self._lock:
            if self.state["running"]:
                raise InputError("A run is in progress. Stop it first.")
            self.store.check_room()
            ours, theirs = context.Pipe()
            worker = context.Process(target=_work, args=(self.prepare, recipe, theirs), daemon=True)
            worker.start()
            theirs.close()
            self._stopping.clear()
            self.state = {"running": True, "number": self.state["number"] + 1, "settings": form, "history": []}
        threading.Thread(target=self._follow, args=(ours, recipe.name), daemon=True).start()

    def stop(self) -> None:
        """Ask the run to end with the model so far."""
        self._stopping.set()

    def _follow(self, worker: Connection, name: str) -> None:
        """Answer each report with whether to stop, until the model file or an error comes."""
        ending = {"error": "Training ended unexpectedly. The server's terminal may say why."}
        try:
            while "step" in (report := worker.recv()):
                self._update(report)
                worker.send(self._stopping.is_set())
            if content := report.pop("file", None):
                report["model"] = self.store.add(f"{name}, run {self.state['number']}", content)
            ending = report
        except InputError as error:
            ending = {"error": str(error)}
        except EOFError, OSError:
            pass
        finally:
            self._update(ending | {"running": False})

    def _update(self, changes: dict[str, Any]) -> None:
        with self._lock:
            self.state = self.state | changes


def _work(prepare: Callable[[], object] | None, recipe: Recipe, server: Any) -> None:
    if prepare:
        prepare()
    data, stopping = load_data("mnist"), threading.Event()

    def report(progress: Any) -> None:
        server.send({name: getattr(progress, name) for name in ("step", "steps", "loss", "accuracy", "history")})
        if server.recv():
            stopping.set()

    with suppress(EOFError, ConnectionError):  # the server has gone
        run = fit(recipe, data, on_progress=report, should_stop=stopping.is_set)
        outcome = {"stop_reason": run.stop_reason, "seconds": run.train_seconds}
        if run.stop_reason != "non_finite_loss":
            outcome["test_accuracy"] = evaluate(run, data).accuracy
        server.send(outcome | {"file": to_bytes(run)})
