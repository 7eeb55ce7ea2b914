"""`jaxdigits train`"""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import jax
import typer
from typer import Option

from jaxdigits.cli import cluster, options, outcome, process, runs
from jaxdigits.cli.job import Job, new_job, resumed_job
from jaxdigits.cli.terminal import progress_bar, say
from jaxdigits.data import splits
from jaxdigits.storage.model_file import FILE_NAME, save
from jaxdigits.training.fit import Run, fit
from jaxdigits.training.folds import CHECKPOINT, CrossValidation, cross_validate
from jaxdigits.training.loop import Progress
from jaxdigits.training.resume import CHECKPOINT_SECONDS

HOSTS = "Several hosts (found by themselves under SLURM and on a TPU pod)"


def command(
    recipe: options.RecipeName = None,
    data: options.Data = None,
    model: options.ModelToTrain = None,
    freeze: options.Freeze = None,
    hidden: options.Hidden = None,
    activation: options.Activation = None,
    init: options.Init = None,
    l2: Annotated[float | None, Option(min=0, help="The weight of the kernels' squared sum in the loss.")] = None,
    epochs: options.Epochs = None,
    lr: Annotated[float | None, Option(help="The peak learning rate.")] = None,
    schedule: options.Schedule = None,
    batch_size: options.BatchSize = None,
    target_accuracy: Annotated[
        float | None, Option(help="Stop at this accuracy. Without --epochs, try up to 63 times the recipe's epochs.")
    ] = None,
    target_on: Annotated[str | None, Option(help="train (the default) or validation.")] = None,
    validation: options.Validation = None,
    keep_best: options.KeepBest = None,
    patience: options.Patience = None,
    monitor: options.Monitor = None,
    class_weights: options.ClassWeights = None,
    labels: options.Labels = None,
    groups: options.Groups = None,
    folds: Annotated[int | None, Option(min=2, help="Cross-validate first, then train on everything.")] = None,
    gradients: Annotated[str | None, Option(help="auto (jax.grad) or manual (the hand-derived formulas).")] = None,
    seed: Annotated[int | None, Option(min=0, max=2**32 - 1, help="Of weights, order and noise; 0 by default.")] = None,
    precision: options.Precision = None,
    preprocess: options.Preprocess = None,
    device: options.Device = None,
    out: Annotated[Path | None, Option(help="The run's folder. By default, a new one under runs/.")] = None,
    resume: options.Resume = None,
    checkpoint_seconds: options.CheckpointSeconds = CHECKPOINT_SECONDS,
    tensorboard: Annotated[bool, Option("--tensorboard", help="Also write the metrics for TensorBoard.")] = False,
    report: Annotated[bool, Option("--report", help="Also write report.html.")] = False,
    as_json: options.Json = False,
    coordinator: Annotated[str | None, Option(help="HOST:PORT of process 0.", rich_help_panel=HOSTS)] = None,
    processes: Annotated[int | None, Option(min=1, help="How many there are.", rich_help_panel=HOSTS)] = None,
    process_id: Annotated[int | None, Option(min=0, help="This one's number, from 0.", rich_help_panel=HOSTS)] = None,
) -> None:
    given = dict(locals())
    for free in ("device", "out", "resume", "checkpoint_seconds", "tensorboard", "report", "as_json", *cluster.OPTIONS):
        del given[free]  # the rest decide the result
    options.check_resume(resume, out)
    with cluster.joined(coordinator, processes, process_id, device):
        device = process.set_up(device, trains=True)
        job = resumed_job(resume, given) if resume else new_job(given)
        job.announce(process.describe_devices(device))
        board = tensorboard or bool(resume and (resume / runs.BOARD).is_dir())
        with runs.folder_for(job, out, resume, board) as (folder, log), process.stop_on_signal() as stop:
            run, crossed = _train(job, folder, log, checkpoint_seconds=checkpoint_seconds, should_stop=stop)
            if jax.process_index() == 0:
                save(run, folder / FILE_NAME)
                runs.write_history(folder, run.history)
        if jax.process_index() == 0:
            outcome.tell(job, folder, run, crossed, device, report, as_json)
    raise typer.Exit(stop.status if run.stop_reason == "interrupted" else outcome.OUTCOMES[run.stop_reason][0])


def _train(job: Job, folder: Path, log: Callable[[Progress], None], **more: Any) -> tuple[Run, CrossValidation | None]:
    recipe, data, folds = job.recipe, job.data, job.given.get("folds")
    with progress_bar() as update:

        def show(progress: Progress) -> None:
            fold = "" if progress.fold is None else f"fold {progress.fold + 1}/{folds}  "
            update(f"{fold}loss {progress.loss:.3f}  accuracy {progress.accuracy:.1%}", progress.step, progress.steps)
            if progress.fold is None:
                log(progress)

        more |= {"seed": job.given.get("seed", 0), "start": job.parent, "on_progress": show}
        if not folds:
            return fit(recipe, data, checkpoint=folder / CHECKPOINT, **more), None
        say(f"Split: {folds} folds of the training images, {splits.describe(data.train)}")
        crossed = cross_validate(recipe, data, folds, refit=True, checkpoints=folder, **more)
        return crossed.final or crossed.runs[-1], crossed
