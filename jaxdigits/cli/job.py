"""From the options of `train` and `sweep` to a recipe and its data; and `run.json`, which lets a run resume."""

import json
from contextlib import suppress
from copy import replace
from pathlib import Path
from typing import Any, NamedTuple

from jaxdigits.cli import options
from jaxdigits.cli.summary import describe_data
from jaxdigits.cli.terminal import dimensions, say
from jaxdigits.data.dataset import Dataset, Reading
from jaxdigits.data.load import is_known
from jaxdigits.data.sources import exists
from jaxdigits.errors import InputError, SettingError, reading
from jaxdigits.inference.classifier import Classifier
from jaxdigits.nn import edits
from jaxdigits.nn.model import count_params
from jaxdigits.nn.zoo import NETWORKS, auto_model, get_model
from jaxdigits.storage import architecture
from jaxdigits.storage.envelope import FORMAT_VERSION, as_json
from jaxdigits.storage.files import write_atomically
from jaxdigits.storage.model_file import CHECKPOINTS, FILE_NAME, load, save
from jaxdigits.training.auto import input_shape, settle
from jaxdigits.training.prepare import as_seen, starting_from
from jaxdigits.training.recipe import Recipe
from jaxdigits.training.recipes import get_recipe, recipe_for

JOB, START = "run.json", "start.safetensors"
SETTINGS = {"lr": "learning_rate", "preprocess": "preprocessing"} | {
    name: name
    for name in (
        *("init", "epochs", "batch_size", "schedule", "validation", "gradients", "precision"),
        *("target_accuracy", "target_on", "keep_best", "patience", "monitor", "class_weights", "freeze"),
    )
}


class Job(NamedTuple):
    """`given` holds the options that were given. `source` and `shape` say how the data was read.

    A run that began in format version 1 has no `scale_chosen`: it goes on with the usual scales.
    """

    given: dict[str, Any]
    recipe: Recipe
    data: Dataset
    source: str
    shape: tuple[int, ...] | None
    start: Classifier | None = None
    scale_chosen: bool = True

    @property
    def parent(self) -> Classifier | None:
        """The classifier to fine-tune, with what the options changed in its network."""
        assert self.recipe.model is not None
        return self.start and replace(self.start, model=edits.with_classes(self.recipe.model, self.start.model.classes))

    def announce(self, device: str) -> None:
        """Say what is about to be trained."""
        model = self.recipe.model
        assert model is not None
        shape, count = dimensions(model.input_shape), count_params(model)
        say(f"Recipe {self.recipe.name}: input {shape}, {count:,} parameters, on {device}")

    def write(self, folder: Path) -> None:
        """Save what `resumed_job` reads."""
        assert self.recipe.model is not None
        if self.start:
            save(self.start, folder / START)
        described = {"version": FORMAT_VERSION, "given": self.given, "source": self.source, "shape": self.shape}
        described |= {"scale_chosen": self.scale_chosen}
        described |= {"recipe": self.recipe.to_json(), "model": architecture.to_json(self.recipe.model)}
        write_atomically(folder / JOB, json.dumps(as_json(described), indent=1).encode())


def new_job(given: dict[str, Any]) -> Job:
    """A recipe names its data, and known data selects its recipe."""
    given = _tidied(given)
    name, model, sizes = given.get("recipe"), given.get("model"), options.numbers("hidden", given.get("hidden"), int)
    if min(sizes or [1]) < 1:
        raise SettingError(f"--hidden takes positive whole numbers such as 128,64, not {given['hidden']!r}.")
    settings = {field: given[option] for option, field in SETTINGS.items() if option in given}
    start = load(model) if model and model not in NETWORKS else None
    recipe = starting_from(start, get_recipe(name or "mnist", **settings))  # bad settings end it before data is read
    if start and sizes is not None:
        raise SettingError("--hidden would change the shapes of the saved model's weights. Leave it out to fine-tune.")
    if not (source := given.get("data") or (options.data_of(start) if start and not name else recipe.data)):
        raise SettingError(f"The recipe {recipe.name} has no data of its own. Give some with --data.")
    fixed = (start or (name and not model)) and recipe.preprocessing != "ink"  # ink needs the images at their own size
    shape = recipe.model.input_shape if fixed and recipe.model else None
    data = options.read_data(source, shape=shape, labels=given.get("labels"), groups=given.get("groups"))
    read, data = describe_data(data), as_seen(recipe, data)
    recipe = starting_from(start, get_recipe(name or recipe_for(data, model), **settings))
    if model in NETWORKS:
        recipe = replace(recipe, model=get_model(model, input_shape=input_shape(data.shape)))
    chosen = recipe.model or auto_model(input_shape(data.shape))
    chosen = edits.with_l2(
        edits.with_activation(edits.with_hidden(chosen, sizes), given.get("activation")), given.get("l2")
    )
    recipe = settle(replace(recipe, model=chosen), data.shape, len(data.class_names), len(data.train))
    say(read)
    return Job(given, recipe, data, _absolute(source), shape, start)


def resumed_job(folder: Path, given: dict[str, Any], command: str = "train") -> Job:
    """The job as it was settled. Options may repeat it, and `--data` may say where its data has moved to."""
    if not (path := folder / JOB).is_file():
        raise InputError(f"{folder} holds no run to resume: it has no {JOB}.")
    if (folder / FILE_NAME).exists() and not has_checkpoint(folder):
        raise InputError(f"{folder} has a model but no checkpoint to go on from. To fine-tune it, pass it as --model.")
    with reading(path, "the description of a run"):
        saved = json.loads(path.read_bytes())
        if saved["version"] > FORMAT_VERSION:
            raise InputError(f"{path} is from a newer jaxdigits. Upgrade to resume it.")
        recipe = Recipe.from_json(saved["recipe"], architecture.from_json(saved["model"], ()))
        hash(recipe)  # compiling will, and an edit may have put a list in place of a number
        scale_chosen = saved.get("scale_chosen", False)
        first, source = dict(saved["given"]), _absolute(given.get("data") or saved["source"])
        shape, tuned = saved["shape"] and tuple(saved["shape"]), first.get("model", "mlp") not in NETWORKS
    if command != (began := "sweep" if "seeds" in first else "train"):
        raise InputError(f"{folder} was written by `jaxdigits {began}`. Go on with `jaxdigits {began} --resume`.")
    settled = {"seed": 0, "recipe": recipe.name} | {
        option: getattr(recipe, field) for option, field in SETTINGS.items()
    }
    for option, value in _tidied(given).items():
        if option != "data" and value != (old := (settled | first).get(option)):
            flag, was = f"--{option.replace('_', '-')}", "not set" if old is None else old
            raise InputError(f"{flag} was {was} in this run, and cannot change to {value}. Leave it out to resume.")
    if not (given.get("data") or is_known(source) or exists(Path(source))):
        raise InputError(f"The run's data is no longer at {source}. Say where it has moved to with --data.")
    like = None if scale_chosen else Reading()
    data = options.read_data(source, shape=shape, labels=first.get("labels"), groups=first.get("groups"), like=like)
    say(describe_data(data))
    return Job(first, recipe, data, source, shape, load(folder / START) if tuned else None, scale_chosen)


def has_checkpoint(folder: Path) -> bool:
    """Of the run itself, or of one of its folds."""
    return any(folder.glob(CHECKPOINTS))


def _absolute(source: str) -> str:
    with reading(source, "data"):
        return source if is_known(source) else str(Path(source).expanduser().resolve())


def _tidied(given: dict[str, Any]) -> dict[str, Any]:
    given = {option: value for option, value in given.items() if value is not None}
    with suppress(KeyError, ValueError):  # the recipe refuses any word but its own
        given["batch_size"] = int(given["batch_size"])
    if "freeze" in given:
        given["freeze"] = given["freeze"].replace(",", " ").split()
    if given.get("class_weights", "balanced") != "balanced":
        given["class_weights"] = options.numbers("class-weights", given["class_weights"])
    if "model" in given and given["model"] not in NETWORKS:
        options.check_model(given["model"])
        given["model"] = str(Path(given["model"]).resolve())
    return given
