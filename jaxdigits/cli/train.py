"""`jaxdigits train`"""

import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from jaxdigits.cli import options, process, runs
from jaxdigits.cli.terminal import plain, print_json, progress_bar, say, shell_command
from jaxdigits.data import splits
from jaxdigits.data.dataset import Dataset
from jaxdigits.errors import SettingError, check_choice
from jaxdigits.nn import edits
from jaxdigits.nn.model import count_params
from jaxdigits.nn.zoo import NETWORKS, get_model
from jaxdigits.reports.metrics import Evaluation, evaluate
from jaxdigits.storage.classifier import softmax
from jaxdigits.storage.model_file import FILE_NAME, save
from jaxdigits.training.auto import adapt, input_shape
from jaxdigits.training.fit import Run, fit
from jaxdigits.training.folds import CrossValidation, cross_validate
from jaxdigits.training.loop import Progress
from jaxdigits.training.recipe import Recipe
from jaxdigits.training.recipes import get_recipe, recipe_for

OUTCOMES = {
    "completed": (0, ""),
    "target_reached": (0, "The target accuracy was reached."),
    "target_missed": (1, "The target accuracy was not reached. Try more --epochs or a larger model."),
    "non_finite_loss": (1, "The loss stopped being finite. The last good model is kept. Try a lower --lr."),
    "interrupted": (130, "Interrupted. The model so far is kept."),
}


def command(
    recipe: Annotated[str | None, Option(help="See jaxdigits list. By default, the one that suits the data.")] = None,
    data: options.Data = None,
    model: Annotated[str | None, Option(help="A network to use instead, adapted to the data's shape.")] = None,
    hidden: Annotated[str | None, Option(help="The sizes of the hidden dense layers, such as 128,64.")] = None,
    activation: Annotated[str | None, Option(help="relu, sigmoid or tanh.")] = None,
    init: Annotated[str | None, Option(help="he, glorot or uniform:LOW,HIGH.")] = None,
    l2: Annotated[float | None, Option(min=0, help="The weight of the kernels' squared sum in the loss.")] = None,
    epochs: Annotated[float | None, Option(help="Passes over the data. Fractions are allowed.")] = None,
    lr: Annotated[float | None, Option(help="The peak learning rate.")] = None,
    batch_size: Annotated[str | None, Option(help="Images in each step, or full.")] = None,
    target_accuracy: Annotated[
        float | None, Option(help="Stop at this accuracy. Without --epochs, try up to 63 times the recipe's epochs.")
    ] = None,
    target_on: Annotated[str | None, Option(help="train (the default) or validation.")] = None,
    validation: Annotated[float | None, Option(help="The share of the training images to hold out.")] = None,
    groups: options.Groups = None,
    folds: Annotated[int | None, Option(min=2, help="Cross-validate first, then train on everything.")] = None,
    gradients: Annotated[str | None, Option(help="auto (jax.grad) or manual (the hand-derived formulas).")] = None,
    seed: options.Seed = 0,
    device: options.Device = None,
    out: Annotated[Path | None, Option(help="The run's folder. By default, a new one under runs/.")] = None,
    report: Annotated[bool, Option("--report", help="Also write report.html.")] = False,
    as_json: options.Json = False,
) -> None:
    given = {
        "init": init,
        "epochs": epochs,
        "learning_rate": lr,
        "batch_size": int(batch_size) if batch_size and batch_size.isdecimal() else batch_size,
        "target_accuracy": target_accuracy,
        "target_on": target_on,
        "validation": validation,
        "gradients": gradients,
    }
    settings = {name: value for name, value in given.items() if value is not None}
    sizes, device = _sizes(hidden), process.set_up(device)
    chosen, dataset = _choose(recipe, settings, model, data, groups)
    assert chosen.model is not None
    network = edits.with_l2(edits.with_activation(edits.with_hidden(chosen.model, sizes), activation), l2)
    chosen = adapt(replace(chosen, model=network), dataset)
    say(
        f"Recipe {chosen.name} on {dataset.name}: {len(dataset.train):,} images, {len(dataset.class_names)} classes, "
        f"input {'x'.join(map(str, network.input_shape))}, {count_params(network):,} parameters, on {device}"
    )

    with runs.claim(out, chosen.name) as folder:
        with process.stop_on_interrupt() as should_stop:
            run, crossed = _train(chosen, dataset, folds, seed, should_stop)
            save(run, path := folder / FILE_NAME)
        runs.write_history(folder, run.history)
    test = _test(run, dataset, crossed)
    if report and run.stop_reason != "non_finite_loss":
        runs.write_report(folder / "report.html", path, run, test or evaluate(run, dataset))

    every = [run, *(other for other in (crossed.runs if crossed else []) if other is not run)]
    summary = {
        "test_accuracy": test.accuracy if test else None,
        "validation_accuracy": run.validation_accuracy,
        "train_seconds": sum(each.train_seconds for each in every),
        "compile_seconds": sum(each.compile_seconds for each in every),
        "device": device,
        "stop_reason": run.stop_reason,
        "model_path": str(path),
        **({"fold_accuracies": crossed.fold_accuracies} if crossed else {}),
    }
    status, message = OUTCOMES[run.stop_reason]
    if message:
        say(message)
    _print(summary, run, test, as_json)
    raise typer.Exit(status)


def _sizes(hidden: str | None) -> list[int] | None:
    words = (hidden or "").replace(",", " ").split()
    if not all(word.isdecimal() and int(word) for word in words):
        raise SettingError(f"--hidden takes positive whole numbers such as 128,64, not {hidden!r}.")
    return None if hidden is None else list(map(int, words))


def _choose(
    name: str | None, settings: dict[str, Any], model: str | None, data: str | None, groups: str | None
) -> tuple[Recipe, Dataset]:
    """The recipe, with its model, and the data. Each implies the other."""
    recipe = get_recipe(name or "mnist", **settings)  # refuses bad settings before any data is read
    if model:
        check_choice("model", model, NETWORKS)
    if not (source := data or recipe.data):
        raise SettingError(f"The recipe {recipe.name} has no data of its own. Give some with --data.")
    own_shape = recipe.model.input_shape if name and recipe.model and not model else None
    dataset = options.read_data(source, own_shape, groups)
    recipe = get_recipe(name or recipe_for(dataset, model), **settings)
    if model:
        recipe = replace(recipe, model=get_model(model, input_shape=input_shape(dataset)))
    return adapt(recipe, dataset), dataset


def _train(
    recipe: Recipe, data: Dataset, folds: int | None, seed: int, should_stop: Callable[[], bool]
) -> tuple[Run, CrossValidation | None]:
    with progress_bar() as update:

        def show(progress: Progress) -> None:
            fold = "" if progress.fold is None else f"fold {progress.fold + 1}/{folds}  "
            update(f"{fold}loss {progress.loss:.3f}  accuracy {progress.accuracy:.1%}", progress.step, progress.steps)

        crossed = None
        if folds:
            say(f"Split: {folds} folds of the training images, {splits.describe(data.train)}")
            crossed = cross_validate(recipe, data, folds, seed=seed, on_progress=show, should_stop=should_stop)
            if crossed.accuracy is None:
                return crossed.runs[-1], crossed
            recipe = replace(
                recipe, validation=recipe.validation or (None if recipe.target_on == "validation" else 0.0)
            )
        run = fit(recipe, data, seed=seed, on_progress=show, should_stop=should_stop)
    if not folds:
        say(f"Split: {_split(run, data)}")
    return run, crossed


def _split(run: Run, data: Dataset) -> str:
    parts = [f"{run.training['images']:,} for training"]
    if run.validation:
        how = "the data's own" if data.validation else f"{splits.describe(data.train)}, seed {run.training['seed']}"
        parts.append(f"{len(run.validation):,} for validation ({how})")
    if data.test:
        parts.append(f"{len(data.test):,} for testing (the data's own)")
    return ", ".join(parts)


def _test(run: Run, data: Dataset, crossed: CrossValidation | None) -> Evaluation | None:
    if run.stop_reason == "non_finite_loss" or (crossed and crossed.accuracy is None):
        return None
    if crossed:
        return Evaluation(data.class_names, data.train, softmax(crossed.logits), "images, each held out in one fold")
    return evaluate(run, data) if data.test else None


def _print(summary: dict[str, Any], run: Run, test: Evaluation | None, as_json: bool) -> None:
    program = ("python", "infer.py") if Path(sys.argv[0]).name == "train.py" else ("jaxdigits", "infer")
    hint = f"Try it: {shell_command(*program, '--model', summary['model_path'], 'IMAGE')}"
    if as_json:
        say(hint)
        return print_json(summary)
    print(f"Trained in {summary['train_seconds']:.1f} s, after {summary['compile_seconds']:.1f} s of compilation")
    if run.history:
        print(f"Training accuracy over the last steps: {run.history[-1]['accuracy']:.2%}")
    if run.validation_accuracy is not None:
        print(f"Validation accuracy: {run.validation_accuracy:.2%}")
    if summary.get("fold_accuracies"):
        print(f"Folds: {' '.join(f'{accuracy:.1%}' for accuracy in summary['fold_accuracies'])}")
    if test:
        print(f"Test accuracy: {test}")
    print(f"Saved {plain(summary['model_path'])}\n{hint}")
