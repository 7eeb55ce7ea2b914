"""`jaxdigits evaluate`"""

from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Option

from jaxdigits.cli import options, process, runs, summary
from jaxdigits.cli.terminal import plain, print_json, print_table, say
from jaxdigits.inference.evaluation import Evaluation, evaluate

MAX_MATRIX = 20


def command(
    model: options.Models = None,
    data: options.Data = None,
    labels: options.Labels = None,
    groups: options.Groups = None,
    preprocess: options.Preprocess = None,
    report: Annotated[Path | None, Option(help="Also write an HTML report to this file.")] = None,
    precision: options.Precision = None,
    device: options.Device = None,
    as_json: options.Json = False,
) -> None:
    options.check_output(report, *model or (), data)
    process.set_up(device)
    classifier, name = options.read_model(model, preprocess, precision)
    dataset = options.read_data_for(classifier, data or options.data_of(classifier), labels, groups)
    result = evaluate(classifier, dataset)
    say(summary.describe_data(dataset))
    if report:
        history = runs.read_history(model[0]) if model and len(model) == 1 else []
        runs.write_report(report, name, history, classifier, result)
    say(f"Scored {result.count:,} {result.subject} with the model {name}")
    if not as_json:
        return _print(result)
    arrays = {name: getattr(result, name).tolist() for name in ("confusion", "precision", "recall")}
    for line in summary.caveats(result):
        say(line)
    names, apart = ("accuracy", "baseline_accuracy", "count", "interval", "class_names"), summary.apart(result)
    if result.trained_on:
        apart["trained_on"]["images"] = summary.trained_images(result.trained_on)
    print_json({name: getattr(result, name) for name in names} | arrays | apart)


def _print(result: Evaluation) -> None:
    print(f"Accuracy: {result}", *map(plain, summary.caveats(result)), "", sep="\n")
    names, matrix = result.class_names, len(result.class_names) <= MAX_MATRIX
    rows: list[list[object]] = [["class", "images", "precision", "recall", *(("| read as:", *names) if matrix else ())]]
    for name, counts, *shares in zip(names, result.confusion, result.precision, result.recall, strict=True):
        scores = ["-" if np.isnan(share) else f"{share:.1%}" for share in shares]
        rows.append(
            [name, counts.sum(), *scores, *(("|" + " " * 9, *(count or "." for count in counts)) if matrix else ())]
        )
    print_table(rows, left=1)
    if not matrix:
        say("The confusion matrix is too wide to print. Use --report or --json.")
