"""A run's folder and the files in it."""

import itertools
import json
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import jax
from filelock import FileLock, Timeout

from jaxdigits.cli import cluster
from jaxdigits.cli.job import JOB, START, Job, has_checkpoint
from jaxdigits.cli.terminal import dimensions, say
from jaxdigits.errors import InputError, needing, reading
from jaxdigits.inference.ensemble import Predictor, members_of
from jaxdigits.inference.evaluation import Evaluation
from jaxdigits.storage.files import remove_leftovers, to_json, write_atomically
from jaxdigits.storage.model_file import CHECKPOINTS, FILE_NAME
from jaxdigits.training.loop import RECORDED, Progress

METRICS, BOARD, TABLE = "metrics.jsonl", "tensorboard", "sweep.csv"
REPORT, MEMBERS, CHART, LOCK = "report.html", "runs.csv", "sweep.png", ".lock"
RANKS, SETTINGS = "rank-[0-9]*", "setting-[0-9]*"
WRITTEN = (FILE_NAME, METRICS, CHECKPOINTS, JOB, START, BOARD, REPORT, TABLE, MEMBERS, CHART, RANKS, SETTINGS, LOCK)


@contextmanager
def claim(out: Path | None, name: str, marker: str = METRICS) -> Iterator[Path]:
    """A folder with none of the `WRITTEN` files. Creating `marker` claims it. A run that saved nothing frees it."""
    stem = f"{name}-{time.strftime('%Y%m%d-%H%M%S')}"
    for attempt in itertools.count(1):
        folder = out or Path("runs", stem if attempt == 1 else f"{stem}-{attempt}")
        if folder.is_file():
            raise InputError(f"{folder} is a file. --out names a folder for the run.")
        new = not folder.exists()
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"Cannot make {folder}: {error.strerror}. Choose another folder with --out.") from None
        with suppress(FileExistsError):
            if not (taken := [path for pattern in WRITTEN for path in folder.glob(pattern, case_sensitive=False)]):
                (folder / marker).touch(exist_ok=False)
                break
        if out and taken and not any((out / file).exists() for file in (FILE_NAME, METRICS, JOB, TABLE)):
            raise InputError(
                f"{out} holds {taken[0].name}, which a run would overwrite. Choose a new folder with --out."
            )
        if out:
            resume = f", or go on with {'sweep' if (out / TABLE).exists() else 'train'} --resume" * (out / JOB).exists()
            raise InputError(f"{out} holds another run. Choose a new folder with --out{resume}.")
    try:
        yield folder
    finally:
        with suppress(OSError):
            if not (has_checkpoint(folder) or (folder / marker).stat().st_size):
                for file in (marker, JOB, START, LOCK):
                    (folder / file).unlink(missing_ok=True)
                if new:
                    folder.rmdir()


@contextmanager
def folder_for(
    job: Job, out: Path | None, resume: Path | None, board: bool
) -> Iterator[tuple[Path, Callable[[Progress], None]]]:
    """The run's folder, and a callback that logs its records. Of several processes, only the first writes."""
    if jax.process_index():
        if not (name := cluster.from_first("")):
            raise InputError("Process 0 could not begin the run. Its message says why.")
        yield Path(name), lambda _: None
        return
    with ExitStack() as stack:
        name = ""
        try:
            folder, writer = _open(job, out, resume, board, stack)
            name = str(folder)
        finally:
            cluster.from_first(name)
        yield folder, _logger(folder, writer)


def _open(job: Job, out: Path | None, resume: Path | None, board: bool, stack: ExitStack) -> tuple[Path, Any]:
    if board:
        with needing("tensorboardX", "--tensorboard"):
            from tensorboardX import SummaryWriter
    folder = resume or stack.enter_context(claim(out, job.recipe.name))
    stack.enter_context(occupied(folder, job, resumed=bool(resume)))
    return folder, stack.enter_context(SummaryWriter(str(folder / BOARD), purge_step=0)) if board else None


@contextmanager
def occupied(folder: Path, job: Job, resumed: bool) -> Iterator[None]:
    """Lock the folder, and write the job into it."""
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(folder / LOCK, timeout=0))
        except Timeout:
            raise InputError(f"The run in {folder} is still going. Stop it before you resume it.") from None
        if resumed:
            remove_leftovers(folder)
            stack.enter_context(_undone_if_refused(folder / JOB))
        job.write(folder)  # on resuming too, since the data may have moved
        yield


@contextmanager
def _undone_if_refused(path: Path) -> Iterator[None]:
    content = path.read_bytes()
    try:
        yield
    except InputError:
        write_atomically(path, content)
        raise


def _logger(folder: Path, board: Any) -> Callable[[Progress], None]:
    """A resumed run begins its log anew from the checkpoint's history, which drops whatever came after that."""
    written = 0

    def log(progress: Progress) -> None:
        nonlocal written
        if not (records := progress.history[written:]):
            return
        with (folder / METRICS).open("a" if written else "w", encoding="utf-8") as file:
            file.writelines(f"{to_json(record)}\n" for record in records)
        written += len(records)
        for record in records if board else ():
            for name, value in record.items():
                if name not in ("step", "epoch") and value is not None:
                    board.add_scalar(name, value, record["step"])

    return log


def write_history(folder: Path, history: list[Any]) -> None:
    """The whole metrics file."""
    write_atomically(folder / METRICS, "".join(f"{to_json(record)}\n" for record in history).encode())


def read_history(model: Path) -> list[Any]:
    """The records in the metrics file beside a model, if there is one."""
    metrics = (model if model.is_dir() else model.parent) / METRICS
    with reading(metrics, "a run's metrics"):
        records = map(json.loads, metrics.read_text("utf-8").splitlines() if metrics.exists() else ())
        return [record | {name: record[name] for name in RECORDED} for record in records]


def write_report(path: Path, title: str, history: list[Any], classifier: Predictor, result: Evaluation) -> None:
    """The HTML report, with what the model's file says of its training."""
    from jaxdigits.reports.page import html_report  # matplotlib takes half a second to import

    record = members_of(classifier)[0].training
    recipe = record.get("recipe", {})
    facts = {
        "Recipe": recipe.get("name"),
        "Training images": record.get("images"),
        "Steps": record.get("steps"),
        "Batch size": recipe.get("batch_size"),
        "Learning rate": recipe.get("learning_rate"),
        "Seed": record.get("seed"),
        "Input": dimensions(classifier.input_shape),
    }
    page = html_report(title, {name: fact for name, fact in facts.items() if fact is not None}, history, result)
    write_atomically(path, page.encode(errors="replace"))
    say(f"Wrote {path}")
