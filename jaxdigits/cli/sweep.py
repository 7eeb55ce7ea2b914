"""`jaxdigits sweep`"""

from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from jaxdigits.cli import options, outcome, process, runs, summary
from jaxdigits.cli.job import new_job, resumed_job
from jaxdigits.cli.terminal import print_json, progress_bar, say, shell_command
from jaxdigits.errors import InputError, check_choice
from jaxdigits.inference.evaluation import evaluate, largest_share
from jaxdigits.storage.files import to_csv, write_atomically
from jaxdigits.storage.model_file import MEMBER_NAME, save
from jaxdigits.training.resume import CHECKPOINT_SECONDS
from jaxdigits.training.sweeps import MODES, Sweep, sweep

GRID = ("seeds", "lr", "l2", "dropout", "mode")


def command(
    recipe: options.RecipeName = None,
    data: options.Data = None,
    model: options.ModelToTrain = None,
    freeze: options.Freeze = None,
    hidden: options.Hidden = None,
    activation: options.Activation = None,
    init: options.Init = None,
    epochs: options.Epochs = None,
    schedule: options.Schedule = None,
    batch_size: options.BatchSize = None,
    validation: options.Validation = None,
    keep_best: options.KeepBest = None,
    patience: options.Patience = None,
    monitor: options.Monitor = None,
    class_weights: options.ClassWeights = None,
    labels: options.Labels = None,
    groups: options.Groups = None,
    precision: options.Precision = None,
    seeds: Annotated[str | None, Option(help="How many seeds (3 by default), or a list such as 3,4,5.")] = None,
    lr: Annotated[str | None, Option(help="Learning rates, such as 0.01,0.03,0.1.")] = None,
    l2: Annotated[str | None, Option(help="L2 weights, such as 0,1e-4.")] = None,
    dropout: Annotated[str | None, Option(help="Dropout rates, such as 0,0.5.")] = None,
    mode: Annotated[str | None, Option(help="auto (the default), vmap or sequence.")] = None,
    device: options.Device = None,
    out: Annotated[Path | None, Option(help="The sweep's folder. By default, a new one under runs/.")] = None,
    resume: options.Resume = None,
    checkpoint_seconds: options.CheckpointSeconds = CHECKPOINT_SECONDS,
    as_json: options.Json = False,
) -> None:
    given = dict(locals())
    for free in ("device", "out", "resume", "checkpoint_seconds", "as_json"):
        del given[free]  # the rest decide the result
    options.check_resume(resume, out)
    chosen = {name: given[name] for name in GRID} | {"seeds": seeds or "3", "mode": mode or "auto"}
    _grid(chosen)  # a bad list ends it before data is read
    device = process.set_up(device, trains=True)
    if resume:
        job = resumed_job(resume, given, "sweep")
    else:
        job = new_job({name: value for name, value in given.items() if name not in GRID})
        job = job._replace(given=job.given | chosen)
    job.announce(process.describe_devices(device))
    with (
        nullcontext(resume) if resume else runs.claim(out, f"sweep-{job.recipe.name}", runs.TABLE) as folder,
        runs.occupied(folder, job, resumed=bool(resume)),
        process.stop_on_signal() as stop,
        progress_bar() as update,
    ):
        result = sweep(
            job.recipe,
            job.data,
            **_grid(job.given),
            start=job.parent,
            checkpoints=folder,
            checkpoint_seconds=checkpoint_seconds,
            on_progress=lambda progress: update("Training", progress.step, progress.steps),
            should_stop=stop,
        )
        if result.interrupted:
            say(f"To go on: {shell_command('jaxdigits', 'sweep', '--resume', folder)}")
        if not result.settings:
            say("Interrupted before any run had finished.")
            raise typer.Exit(stop.status)
        _write(result, folder)
    say(f"Split: {outcome.describe_split(result.settings[0].runs[0], job.data)}")
    say(f"Trained by {result.mode}{', until interrupted' * result.interrupted}. Wrote {folder}")
    best = result.settings[0].finished and result.best
    test = evaluate(best, job.data) if best and job.data.test else None  # after the ranking, which never sees it
    validation_images = result.settings[0].runs[0].validation
    assert validation_images is not None
    share = largest_share((test.split if test else validation_images).labels)
    if as_json:
        values = {"settings": _rows(result), "test_accuracy": test and test.accuracy, "baseline_accuracy": share}
        print_json(values | {"mode": result.mode, "folder": str(folder)})
    else:
        print(result, *[f"Test accuracy of rank 1, as an ensemble: {test}"] * bool(test), sep="\n")
    for line in summary.caveats(test) if test else [summary.baseline(result.settings[0].mean, share)]:
        say(line)
    if not best:
        raise InputError("Every run diverged. Try a lower --lr.")
    say(f"Try it: {shell_command('jaxdigits', 'infer', '--model', folder / 'rank-1', 'IMAGE')}")
    raise typer.Exit(stop.status if result.interrupted else 0)


def _grid(given: dict[str, Any]) -> dict[str, Any]:
    """`sweep`'s arguments, from the options in `GRID`."""
    check_choice("mode", given["mode"], MODES)
    seeds = options.numbers("seeds", given["seeds"], int) or []
    grid = {"seeds": seeds if "," in given["seeds"] or len(seeds) != 1 else seeds[0], "mode": given["mode"]}
    lists = {"learning_rates": "lr", "l2": "l2", "dropout": "dropout"}
    return grid | {name: options.numbers(option, given[option]) for name, option in lists.items()}


def _rows(result: Sweep) -> list[dict[str, Any]]:
    return [{"rank": rank} | setting.row() for rank, setting in enumerate(result.settings, 1)]


def _write(result: Sweep, folder: Path) -> None:
    from jaxdigits.reports.plots import render, sweep_chart  # matplotlib takes half a second to import

    for earlier in folder.glob(f"{runs.RANKS}/{MEMBER_NAME.format('*')}"):  # ranked before the sweep was resumed
        earlier.unlink()
    for rank, setting in enumerate(result.settings, 1):
        for run in setting.finished:
            save(run, folder / f"rank-{rank}" / MEMBER_NAME.format(run.seed))
    members = [
        {name: row[name] for name in ("rank", "learning_rate", "l2", "dropout")}
        | {name: getattr(run, name) for name in ("seed", "validation_accuracy", "validation_loss", "stop_reason")}
        for row, setting in zip(_rows(result), result.settings, strict=True)
        for run in setting.runs
    ]
    for name, rows in ((runs.TABLE, _rows(result)), (runs.MEMBERS, members)):
        write_atomically(folder / name, to_csv([rows[0], *(row.values() for row in rows)]))
    write_atomically(folder / runs.CHART, render(sweep_chart(result), "png"))
