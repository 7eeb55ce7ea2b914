"""The options that several commands share."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Option

from jaxdigits.cli.terminal import progress_bar
from jaxdigits.data.dataset import Dataset
from jaxdigits.data.fitting import Shape
from jaxdigits.data.load import load_data
from jaxdigits.errors import SettingError
from jaxdigits.storage.classifier import Classifier
from jaxdigits.storage.model_file import READY_MADE, load

Data = Annotated[str | None, Option(help="mnist, fashion-mnist, kmnist, svhn, tfds:NAME, or a file or folder.")]
Groups = Annotated[
    str | None,
    Option(help="Keep related images on one side of a split: a column's name, a pattern for file names, or none."),
]
Device = Annotated[str | None, Option(help="cpu, gpu or tpu. By default, the fastest that JAX finds.")]
Seed = Annotated[int, Option(min=0, max=2**32 - 1, help="The source of all randomness.")]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
ModelOrReadyMade = Annotated[
    Path | None, Option(help="A model file, or a run's folder. By default, the ready-made digit model.")
]
Preprocess = Annotated[
    str | None, Option(help="ink (find the writing) or fit (stretch the picture), instead of what suits the model.")
]
ModelNameOrFile = Annotated[str, Option(help="A network's name (see jaxdigits list), or a model file.")]


def read_model(path: Path | None, preprocess: str | None = None) -> tuple[Classifier, str]:
    """The model, and the name to report it by."""
    classifier = load(path or READY_MADE)
    return replace(classifier, preprocessing=preprocess or classifier.preprocessing), str(path or "ready-made digits")


def read_data(source: str, shape: Shape | None = None, groups: str | None = None) -> Dataset:
    if source == "ck+":
        raise SettingError("CK+ may not be passed on, so it cannot be downloaded. Give its folder: --data PATH.")
    with progress_bar() as update:
        return load_data(source, shape=shape, groups=groups, on_progress=update)


def check_output(out: Path | None, *inputs: str | Path | None) -> None:
    """Refuse to write over an input, or over any model file."""
    if not (out and out.exists()):
        return
    if out.suffix == ".safetensors" or any(name and Path(name).exists() and out.samefile(name) for name in inputs):
        raise SettingError(f"Writing {out} would destroy an input or a model. Choose another name.")


def data_of(classifier: Classifier) -> str:
    """The data that a saved model was trained on, if that has a known name."""
    if not (name := classifier.training.get("data")):
        raise SettingError("Say which data to use with this model: --data PATH.")
    return name
