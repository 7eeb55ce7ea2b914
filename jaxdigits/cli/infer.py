"""`jaxdigits infer`"""

import itertools
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from typer import Argument, Option

from jaxdigits.cli import options, process
from jaxdigits.cli.terminal import plain, print_json, progress_bar, say
from jaxdigits.data.columns import is_number
from jaxdigits.data.listings import ANSWERS
from jaxdigits.data.pictures import to_png
from jaxdigits.errors import InputError, SettingError, check_choice
from jaxdigits.inference.answers import Answer, answers, expand, numbers
from jaxdigits.storage.files import to_csv, write_atomically

FORMS = {"full": ANSWERS, "kaggle": ("ImageId", "Label")}


def command(
    inputs: Annotated[
        list[str], Argument(help="Pictures, folders or archives of them, or tables and arrays of images.")
    ],
    model: options.Models = None,
    number: Annotated[bool, Option("--number", help="Read each picture as a row of digits.")] = False,
    top: Annotated[int, Option(min=1, help="How many classes to show.")] = 3,
    out: Annotated[Path | None, Option(help="Write the answers to this CSV file.")] = None,
    form: Annotated[str, Option("--format", help="The columns of --out: full, or kaggle (ImageId,Label).")] = "full",
    save_inputs: Annotated[Path | None, Option(help="Save what the model saw as PNG files in this folder.")] = None,
    preprocess: options.Preprocess = None,
    precision: options.Precision = None,
    device: options.Device = None,
    as_json: options.Json = False,
) -> None:
    check_choice("format", form, FORMS)
    if form != "full" and not out:
        raise SettingError("--format chooses the columns of a file. Name that file with --out.")
    process.set_up(device)
    sources = expand(inputs)
    options.check_output(out, *model or (), *sources)
    classifier, name = options.read_model(model, preprocess, precision)
    say(f"Model: {name}")
    failed, blanks, rows = False, 0, [FORMS[form]]
    with progress_bar() as update:
        for count, answer in enumerate((numbers if number else answers)(classifier, sources, top, update), 1):
            failed |= answer.error is not None
            if (
                form == "kaggle" and answer.label is None and not answer.error
            ):  # a submission needs a class in every row
                answer, blanks = answer._replace(label=classifier.class_names[0]), blanks + 1
            if out:
                rows.append(tuple(_cells(answer, count, form)))
            if save_inputs and answer.seen is not None:
                _save_input(answer.seen, answer.input, save_inputs)
            if answer.error:
                say(f"Error: {answer.error}")
            if as_json:
                print_json(_record(answer, name) | ({"boxes": answer.boxes} if number else {}))
            elif not (out or answer.error):
                print(*map(plain, _lines(answer)), sep="\n")
    if failed and form == "kaggle":
        raise InputError(f"{out} is not written, since a submission needs every row.")
    if blanks:
        say(f"{blanks:,} images have no ink. In the submission, they get the label {classifier.class_names[0]}.")
    if out:
        write_atomically(out, to_csv(rows))
        say(f"Wrote {out}")
    raise typer.Exit(int(failed))


def _record(answer: Answer, model: str) -> dict[str, object]:
    record = {field: getattr(answer, field) for field in ("input", "label", "doubtful", "error")}
    return record | {"top": [{"label": label, "probability": share} for label, share in answer.top], "model": model}


def _lines(answer: Answer) -> Iterator[str]:
    ranking = ", ".join(f"{label} ({probability:.1%})" for label, probability in answer.top)
    yield f"{answer.input}: {ranking or 'No ink found'}{'  doubtful' if answer.doubtful else ''}"
    yield from ("  {label} ({probability:.1%}) in box {box}".format_map(place) for place in answer.boxes)


def _save_input(image: np.ndarray, source: str, folder: Path) -> None:
    """Never over another file: inputs of the same name get a number."""
    folder.mkdir(parents=True, exist_ok=True)
    stem = os.fsencode(Path(source).name.replace(":", "-"))[:200].decode(errors="ignore")  # names have a limit in bytes
    for attempt in itertools.count(1):
        path = folder / f"{stem}{f'-{attempt}' * (attempt > 1)}.png"
        with suppress(FileExistsError), path.open("xb") as file:
            file.write(to_png(image))
            return


def _cells(answer: Answer, number: int, form: str) -> Iterator[str]:
    """A spreadsheet would run a cell that begins like a formula, so such a cell gets a leading apostrophe."""
    probability = f"{answer.top[0][1]:.4f}" if answer.top else None
    full = answer.input, answer.label, probability, str(answer.doubtful).lower(), answer.error
    for cell in (str(number), answer.label) if form == "kaggle" else full:
        text = plain(cell or "")
        yield f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) and not is_number(text) else text
