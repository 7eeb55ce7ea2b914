"""The options that several commands share."""

import os
from contextlib import suppress
from copy import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from jaxdigits.cli.terminal import progress_bar
from jaxdigits.data.dataset import Dataset
from jaxdigits.data.load import is_known, load_data
from jaxdigits.errors import InputError, SettingError
from jaxdigits.inference.ensemble import Ensemble, Predictor, members_of
from jaxdigits.nn.zoo import NETWORKS
from jaxdigits.storage.model_file import READY_MADE, load_together

Data = Annotated[str | None, Option(help="A name from jaxdigits list, or a file, a folder or an archive.")]
Labels = Annotated[
    str | None,
    Option(help="Where the labels are: a column's name, a pattern for file names such as '^(\\w+)_', or folders."),
]
Groups = Annotated[
    str | None,
    Option(help="Keep related images on one side of a split: a column's name, a pattern for file names, or none."),
]
Device = Annotated[
    str | None, Option(help="cpu, gpu or tpu. By default, the fastest that JAX finds. Training uses all of the kind.")
]
Seed = Annotated[int, Option(min=0, max=2**32 - 1, help="The source of all randomness.")]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
ModelOrReadyMade = Annotated[
    Path | None, Option(help="A model file, or a run's folder. By default, the ready-made digit model.")
]
Models = Annotated[
    list[Path] | None,
    Option(
        help="A model file, or a run's folder. Several, or a sweep's folder, make an ensemble. "
        "By default, the ready-made digit model."
    ),
]
Precision = Annotated[str | None, Option(help="float32 (the default) or bfloat16.")]
RecipeName = Annotated[str | None, Option(help="See jaxdigits list. By default, the one that suits the data.")]
Hidden = Annotated[str | None, Option(help="The sizes of the hidden dense layers, such as 128,64.")]
Activation = Annotated[str | None, Option(help="relu, sigmoid, tanh or gelu.")]
Init = Annotated[str | None, Option(help="he, glorot or uniform:LOW,HIGH.")]
Epochs = Annotated[float | None, Option(help="Passes over the data. Fractions are allowed.")]
BatchSize = Annotated[str | None, Option(help="Images in each step, or full.")]
Validation = Annotated[float | None, Option(help="The share of the training images to hold out.")]
Schedule = Annotated[str | None, Option(help="constant, linear, cosine, steps or inverse-time.")]
KeepBest = Annotated[bool | None, Option("--keep-best", help="End with the parameters that validated best.")]
Patience = Annotated[
    float | None, Option(help="Keep the best parameters, and stop after so many epochs without better ones.")
]
Monitor = Annotated[
    str | None, Option(help="What best means on the validation images: accuracy (the default) or loss.")
]
ClassWeights = Annotated[
    str | None, Option(help="balanced, or how much each class counts in the loss, in their order, such as 1,1,5.")
]
Freeze = Annotated[str | None, Option(help="Layers to leave as they are when fine-tuning, such as conv1,norm1.")]
ModelToTrain = Annotated[
    str | None, Option(help="A network to use instead, adapted to the data; or a saved model to fine-tune.")
]
Resume = Annotated[Path | None, Option(help="Go on from what is in this folder. No other option is needed.")]
CheckpointSeconds = Annotated[float, Option(min=0, help="The time between checkpoints.")]
Preprocess = Annotated[
    str | None, Option(help="ink (find the writing) or fit (stretch the picture), instead of what suits the model.")
]
ModelNameOrFile = Annotated[str, Option(help="A network's name (see jaxdigits list), or a model file.")]


def read_model(
    paths: list[Path] | None, preprocess: str | None = None, precision: str | None = None
) -> tuple[Predictor, str]:
    """The model or the ensemble, and the name to report it by."""
    members = [
        replace(member.in_precision(precision or "float32"), preprocessing=preprocess or member.preprocessing)
        for member in members_of(load_together(paths or [READY_MADE]))
    ]
    name = " + ".join(map(str, paths or ())) or "ready-made digits"
    return (Ensemble.of(members), f"{name} (an ensemble of {len(members)})") if members[1:] else (members[0], name)


def numbers(option: str, text: str | None, kind: type = float) -> list[Any] | None:
    """The values of an option that takes a list."""
    try:
        return None if text is None else list(map(kind, text.replace(",", " ").split()))
    except ValueError:
        what = "whole numbers" if kind is int else "numbers"
        raise SettingError(f"--{option} takes {what} with commas between them, not {text!r}.") from None


def check_model(model: str) -> None:
    """Raise `SettingError` unless it is a network's name or a path."""
    if model not in NETWORKS and not Path(model).exists():
        raise SettingError(f"{model!r} is neither a file nor a network. The networks are: {', '.join(NETWORKS)}.")


def check_resume(resume: Path | None, out: Path | None) -> None:
    if resume and out and out.resolve() != resume.resolve():
        raise SettingError("A resumed run stays in its folder. Leave out --out.")


def read_data(source: str, **options: Any) -> Dataset:
    """`load_data`, with a progress bar."""
    if source == "ck+":
        raise SettingError("CK+ may not be passed on, so it cannot be downloaded. Give its folder: --data PATH.")
    with progress_bar() as update:
        return load_data(source, on_progress=update, **options)


def read_data_for(classifier: Predictor, source: str, labels: str | None = None, groups: str | None = None) -> Dataset:
    """Data that is read as the classifier's own was: by its column or pattern too, if that gives its classes."""
    if not labels and (recorded := classifier.reading.labels):
        with suppress(InputError):
            data = read_data(source, labels=recorded, groups=groups, like=classifier.reading)
            if set(data.class_names) & set(classifier.class_names):
                return data
    return read_data(source, labels=labels, groups=groups, like=classifier.reading)


def check_output(out: Path | None, *inputs: str | Path | None) -> None:
    """Before any work: refuse a file that cannot be written, an input, and any part of a run."""
    if not out or out.is_fifo() or out.is_char_device():
        return
    if out.is_dir():
        raise InputError(f"Cannot write {out}: it is a folder.")
    folder = next(each for each in out.absolute().parents if each.exists())
    if not folder.is_dir():
        raise InputError(f"Cannot write {out}: {folder} is not a folder.")
    if not os.access(folder, os.W_OK):
        raise InputError(f"Cannot write {out}: {folder} is read-only.")
    if not out.exists():
        return
    if (
        out.suffix == ".safetensors"
        or out.name in ("metrics.jsonl", "run.json")
        or any(name and Path(name).exists() and out.samefile(name) for name in inputs)
    ):
        raise SettingError(f"Writing {out} would destroy an input or part of a run. Choose another name.")


def data_of(classifier: Predictor) -> str:
    """The data that a saved model was trained on, if that has a known name."""
    if not is_known(name := members_of(classifier)[0].training.get("data") or ""):
        raise SettingError("Say which data to use with this model: --data PATH.")
    return name
