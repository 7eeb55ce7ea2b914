"""`jaxdigits gradcheck`"""

from dataclasses import asdict
from typing import Annotated

import jax
import typer
from typer import Option

from jaxdigits.cli import options, process
from jaxdigits.cli.subject import subject
from jaxdigits.cli.terminal import print_json, say
from jaxdigits.errors import check_choice
from jaxdigits.gradients.check import check_gradients


def command(
    model: options.ModelNameOrFile = "lenet",
    data: options.Data = None,
    images: Annotated[int, Option(min=1, max=256, help="How many images make the batch.")] = 4,
    mode: Annotated[str, Option(help="training (with dropout and batch moments) or evaluation.")] = "training",
    seed: options.Seed = 0,
    device: options.Device = None,
    as_json: options.Json = False,
) -> None:
    check_choice("mode", mode, ("training", "evaluation"))
    process.set_up(device)
    classifier, batch = subject(model, data, images, seed)
    say(f"Checking {model} on {len(batch)} images, in {mode} mode and float64. Errors are relative.")
    key = jax.random.key(seed) if mode == "training" else None
    report = check_gradients(classifier.model, classifier.params, batch.images, batch.labels, key=key)
    if as_json:
        print_json({"ok": report.ok, **asdict(report)})
    else:
        print(report)
    raise typer.Exit(0 if report.ok else 1)
