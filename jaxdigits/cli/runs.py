"""A run's folder and the files in it."""

import itertools
import json
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from jaxdigits.cli.terminal import say
from jaxdigits.errors import InputError, reading
from jaxdigits.reports.metrics import Evaluation
from jaxdigits.storage.classifier import Classifier
from jaxdigits.storage.files import to_json, write_atomically
from jaxdigits.storage.model_file import FILE_NAME

METRICS = "metrics.jsonl"


@contextmanager
def claim(out: Path | None, name: str) -> Iterator[Path]:
    """A writable folder that no other run has. Creating the metrics file is what claims it."""
    stem = f"{name}-{time.strftime('%Y%m%d-%H%M%S')}"
    for attempt in itertools.count(1):
        folder = out or Path("runs", stem if attempt == 1 else f"{stem}-{attempt}")
        if folder.is_file():
            raise InputError(f"{folder} is a file. --out names a folder for the run.")
        new = not folder.exists()
        folder.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):
            if not (folder / FILE_NAME).exists():
                (folder / METRICS).touch(exist_ok=False)
                break
        if out:
            raise InputError(f"{out} holds another run. Choose a new folder with --out.")
    try:
        yield folder
    finally:
        if not (folder / FILE_NAME).exists():
            with suppress(OSError):
                (folder / METRICS).unlink()
                if new:
                    folder.rmdir()


def write_history(folder: Path, history: list[Any]) -> None:
    write_atomically(folder / METRICS, "".join(f"{to_json(record)}\n" for record in history).encode())


def write_report(path: Path, model_path: Path, classifier: Classifier, result: Evaluation) -> None:
    """The curves come from the metrics file beside the model, if there is one."""
    from jaxdigits.reports.page import html_report  # matplotlib takes half a second to import

    metrics = (model_path if model_path.is_dir() else model_path.parent) / METRICS
    with reading(metrics, "a run's metrics"):
        history = list(map(json.loads, metrics.read_text("utf-8").splitlines())) if metrics.exists() else []
    record, recipe = classifier.training, classifier.training.get("recipe", {})
    facts = {
        "Recipe": recipe.get("name"),
        "Training images": record.get("images"),
        "Steps": record.get("steps"),
        "Batch size": recipe.get("batch_size"),
        "Learning rate": recipe.get("learning_rate"),
        "Seed": record.get("seed"),
        "Input": "x".join(map(str, classifier.model.input_shape)),
    }
    page = html_report(
        str(model_path), {name: fact for name, fact in facts.items() if fact is not None}, history, result
    )
    write_atomically(path, page.encode(errors="replace"))
    say(f"Wrote {path}")
