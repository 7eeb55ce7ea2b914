"""What `train` says and writes once a run has ended."""

import sys
from pathlib import Path

import numpy as np

from jaxdigits.cli import runs, summary
from jaxdigits.cli.job import Job
from jaxdigits.cli.terminal import plain, print_json, say, shell_command
from jaxdigits.data import splits
from jaxdigits.data.dataset import Dataset
from jaxdigits.inference.classifier import softmax
from jaxdigits.inference.evaluation import Evaluation, evaluate, largest_share, scored
from jaxdigits.storage.model_file import FILE_NAME
from jaxdigits.training.fit import Run
from jaxdigits.training.folds import CrossValidation

OUTCOMES = {
    "completed": (0, ""),
    "stopped_early": (0, "Stopped early: the validation score no longer improved."),
    "target_reached": (0, "The target accuracy was reached."),
    "target_missed": (1, "The target accuracy was not reached. Try more --epochs or a larger model."),
    "non_finite_loss": (1, "The loss stopped being finite. The last good model is kept. Try a lower --lr."),
    "interrupted": (130, "Interrupted. The model so far is kept."),
}


def tell(
    job: Job, folder: Path, run: Run, crossed: CrossValidation | None, device: str, report: bool, as_json: bool
) -> None:
    """Score the run, write its report if asked, and print the result."""
    data, path = job.data, folder / FILE_NAME
    if not crossed:
        say(f"Split: {describe_split(run, data)}")
    if message := OUTCOMES[run.stop_reason][1]:
        say(message)
    if run.best_step:
        say(f"Kept the parameters of step {run.best_step:,} of {run.training['steps']:,}, which validated best.")
    if run.stop_reason == "interrupted":
        say(f"To go on: {shell_command(*_program('train'), '--resume', folder)}")
    test = _test(run, data, crossed)
    if report and run.stop_reason != "non_finite_loss":
        runs.write_report(folder / runs.REPORT, str(path), run.history, run, test or evaluate(run, data))

    every = [run, *(other for other in (crossed.runs if crossed else []) if other is not run)]
    seconds, compiling = (sum(getattr(each, part) for each in every) for part in ("train_seconds", "compile_seconds"))
    split = test.split if test else run.validation
    share, accuracy = largest_share(split.labels) if split else None, test.accuracy if test else run.validation_accuracy
    verdict = list(summary.caveats(test)) if test else [summary.baseline(accuracy or 0, share)] if share else []
    hint = f"Try it: {shell_command(*_program('infer'), '--model', path, 'IMAGE')}"
    if as_json:
        for line in (*verdict, hint):
            say(line)
        values = {
            "test_accuracy": test.accuracy if test else None,
            "validation_accuracy": run.validation_accuracy,
            "baseline_accuracy": share,
            "copies": run.training["copies"],
            "train_seconds": seconds,
            "compile_seconds": compiling,
            "device": device,
            "stop_reason": run.stop_reason,
            "best_step": run.best_step,
            "model_path": str(path),
        }
        return print_json(
            values | summary.apart(test) | ({"fold_accuracies": crossed.fold_accuracies} if crossed else {})
        )
    print(f"Trained in {seconds:.1f} s, after {compiling:.1f} s of compilation")
    if run.history:
        print(f"Training accuracy over the last steps: {run.history[-1]['accuracy']:.2%}")
    if run.validation_accuracy is not None:
        print(f"Validation accuracy: {run.validation_accuracy:.2%}")
    if crossed and crossed.fold_accuracies:
        print(f"Folds: {' '.join(f'{accuracy:.1%}' for accuracy in crossed.fold_accuracies)}")
    if test:
        print(f"{'Cross-validation' if crossed else 'Test'} accuracy: {test}")
    for line in verdict:
        print(plain(line))
    print(f"Saved {plain(path)}\n{hint}")


def describe_split(run: Run, data: Dataset) -> str:
    """How many images served which purpose."""
    parts = [f"{run.training['images']:,} for training"]
    if run.validation:
        own = data.validation and np.isin(run.validation.fingerprints(), data.validation.fingerprints()).all()
        how = "the data's own" if own else splits.describe(data.train)
        parts.append(f"{len(run.validation):,} for validation ({how})")
    elif spared := len(data.train) - run.training["images"]:
        parts.append(f"{spared:,} to calibrate probabilities")
    if data.test:
        parts.append(f"{len(data.test):,} for testing (the data's own)")
    copies = run.training["copies"]
    return ", ".join(parts) + f"; {copies:,} copies stay with their originals" * bool(copies)


def _program(command: str) -> tuple[str, str]:
    return ("python", f"{command}.py") if Path(sys.argv[0]).name == "train.py" else ("jaxdigits", command)


def _test(run: Run, data: Dataset, crossed: CrossValidation | None) -> Evaluation | None:
    if run.stop_reason == "non_finite_loss" or (crossed and crossed.accuracy is None):
        return None
    if crossed:
        split, logits = data.train.take(crossed.scored), crossed.logits[crossed.scored]
        return scored(data.class_names, split, softmax(logits), "images, each held out in one fold")
    return evaluate(run, data) if data.test else None
