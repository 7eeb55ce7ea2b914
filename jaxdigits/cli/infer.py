"""`jaxdigits infer`"""

import csv
import io
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from jaxdigits.cli import options, process
from jaxdigits.cli.terminal import plain, print_json, progress_bar, say
from jaxdigits.data.columns import is_number
from jaxdigits.errors import check_choice
from jaxdigits.recognition.answers import Answer, answers, expand
from jaxdigits.storage.files import write_atomically
from jaxdigits.storage.model_file import load

FORMS = ("full", "kaggle")


def command(
    inputs: Annotated[list[str], Argument(help="Pictures, folders of them, or tables and arrays of images.")],
    model: options.ModelFile,
    top: Annotated[int, Option(min=1, help="How many classes to show.")] = 3,
    out: Annotated[Path | None, Option(help="Write the answers to this CSV file.")] = None,
    form: Annotated[str, Option("--format", help="The columns of --out: full, or kaggle (ImageId,Label).")] = "full",
    device: options.Device = None,
    as_json: options.Json = False,
) -> None:
    check_choice("format", form, FORMS)
    process.set_up(device)
    sources = expand(inputs)
    options.check_output(out, model, *sources)
    classifier, failed, table = load(model), False, io.StringIO()
    writer = csv.writer(table, lineterminator="\n")
    writer.writerow(
        ["ImageId", "Label"] if form == "kaggle" else ["input", "label", "probability", "doubtful", "error"]
    )
    with progress_bar() as update:
        for number, answer in enumerate(answers(classifier, sources, top, update), 1):
            failed |= answer.error is not None
            if out:
                writer.writerow(_cells(answer, number, form))
            if answer.error:
                say(f"Error: {answer.error}")
            if as_json:
                ranking = [{"label": label, "probability": probability} for label, probability in answer.top]
                print_json(answer._asdict() | {"top": ranking, "model": str(model)})
            elif not (out or answer.error):
                print(plain(_line(answer)))
    if out:
        write_atomically(out, table.getvalue().encode(errors="replace"))
        say(f"Wrote {out}")
    raise typer.Exit(int(failed))


def _line(answer: Answer) -> str:
    ranking = ", ".join(f"{label} ({probability:.1%})" for label, probability in answer.top)
    return f"{answer.input}: {ranking or 'No ink found'}{'  doubtful' if answer.doubtful else ''}"


def _cells(answer: Answer, number: int, form: str) -> Iterator[str]:
    """A spreadsheet would run a cell that begins like a formula, so such a cell gets a leading apostrophe."""
    probability = f"{answer.top[0][1]:.4f}" if answer.top else None
    full = answer.input, answer.label, probability, str(answer.doubtful).lower(), answer.error
    for cell in (str(number), answer.label) if form == "kaggle" else full:
        text = plain(cell or "")
        yield f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) and not is_number(text) else text
