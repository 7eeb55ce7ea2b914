"""The first step of `fit`: from a recipe and a source to the settled recipe, the classes and the splits."""

import zlib
from collections.abc import Callable, Iterable, Sequence
from copy import replace
from functools import cache, partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from jaxdigits.data.batches import Batches, check_epoch_length, epoch_length, is_pair
from jaxdigits.data.copies import count_copies
from jaxdigits.data.dataset import Batch, Dataset, Reading, Split
from jaxdigits.data.holdout import divide
from jaxdigits.data.load import is_known, load_data
from jaxdigits.data.mnist_form import looks_like_mnist
from jaxdigits.data.weights import class_totals, class_weights
from jaxdigits.errors import InputError, SettingError
from jaxdigits.inference.classifier import Classifier
from jaxdigits.inference.ensemble import check_single
from jaxdigits.inference.exposure import Exposure
from jaxdigits.inference.inputs import through_ink
from jaxdigits.nn.edits import output_layer
from jaxdigits.nn.linear import Dense
from jaxdigits.nn.model import Model
from jaxdigits.nn.params import flatten, is_within
from jaxdigits.training.auto import settle
from jaxdigits.training.devices import Devices
from jaxdigits.training.loaders import BatchLoader, Loader, array_loader
from jaxdigits.training.recipe import Recipe
from jaxdigits.training.schedule import Schedule, with_peak_rate
from jaxdigits.training.step import Loss

USAGE = "Training takes a Recipe and a Dataset, as in fit(get_recipe('mnist'), load_data('mnist'))."


class TrainingData(NamedTuple):
    """Data and settings, ready to train on. `calibration` sets the temperature, and `record` goes into the file."""

    recipe: Recipe
    schedule: Schedule
    preprocessing: str
    class_names: tuple[str, ...]
    class_weights: np.ndarray | None
    validation: Split | None
    calibration: Split | None
    record: dict[str, Any]
    reading: Reading
    inherited: dict[str, Any]  # the arrays that take the place of fresh ones, by name
    loader: Callable[[Any, Devices], Loader]  # for a seed
    exposure: Callable[[], Exposure]  # once training has ended
    checksums: Callable[[], dict[str, int]] | None  # None if the data cannot be read again
    loss: Loss | None = None  # a user's own

    @property
    def model(self) -> Model:
        assert self.recipe.model is not None
        return self.recipe.model


def prepare(
    recipe: Recipe,
    data: Any,
    start: Classifier | None = None,
    exclude: np.ndarray | None = None,
    copies_apart: bool = True,
    ranked: bool = False,
    steps_per_epoch: int | None = None,
) -> TrainingData:
    """From a `Dataset`, whose test split is never read. The arguments are those of `fit` and of `divide`."""
    data = as_seen(recipe := starting_from(start, recipe), data)
    if len(names := data.class_names) < 2:
        raise InputError(f"{data.name} has only the class {names[0]!r}. Training needs two or more.")
    train, recipe = data.train, settle(recipe, data.shape, len(names), len(data.train))
    members, seen, validation, calibration, share = divide(
        data,
        recipe.validation,
        recipe.split_seed,
        calibrate=recipe.calibrate,
        ranked=ranked or recipe.needs_validation,
        exclude=exclude,
        seen_before=(lambda split: start.has_met(split)[0]) if start else None,
        copies_apart=copies_apart,
    )
    per_epoch = None if steps_per_epoch is None else check_epoch_length(steps_per_epoch)
    recipe, schedule = _scheduled(replace(recipe, validation=share), len(members), per_epoch)
    assert recipe.model is not None
    shape, ids = recipe.model.input_shape, train.fingerprints()
    calibration = calibration and calibration.fitted(shape)
    validation = validation and calibration

    def checksums() -> dict[str, int]:
        arrays = {"images": train.images, "labels": train.labels.astype(np.int32, copy=False), "split": members}
        if validation:
            arrays |= {"validation images": validation.images, "validation labels": validation.labels.astype(np.int32)}
        for prefix, split in (("", train), ("validation ", validation)):
            further = {"weights": split.weights, "soft labels": split.soft_labels} if split else {}
            arrays |= {prefix + name: np.asarray(x, np.float32) for name, x in further.items() if x is not None}
        return {name: zlib.crc32(np.ascontiguousarray(array).data) for name, array in arrays.items()}

    held_out = [calibration.fingerprints()] if calibration else []
    return TrainingData(
        recipe,
        schedule,
        _preprocessing(recipe, train.images),
        names,
        _class_weights(recipe, names, train.batch, members),
        validation,
        calibration,
        {"data": data.name if is_known(data.name) else None, "images": len(members), "copies": count_copies(ids)},
        data.reading,
        _inherited(start, names, recipe),
        partial(array_loader, schedule, train.batch, members, shape),
        cache(lambda: Exposure.of([ids[members], ids[seen], *_trained_before(start)], held_out)),
        checksums,
    )


def prepare_batches(
    recipe: Recipe, source: Any, start: Classifier | None, held: Any, names: Sequence[str] | None, per_epoch: int | None
) -> TrainingData:
    """From a source that decides the batches and their order. `held` is a batch or batches to validate on, or None."""
    if not isinstance(source, Iterable) or isinstance(source, str | np.ndarray):
        raise InputError("fit takes a Recipe, and then a Dataset, a pair of arrays or an iterable of batches.")
    if (recipe := starting_from(start, recipe)).model is None:
        raise SettingError("Training on batches needs a recipe with a model, whose outputs are the classes.")
    if held is None and (recipe.validation or recipe.needs_validation):
        raise SettingError("Nothing can be held out of batches. Pass validation=(images, labels).")
    names = tuple(map(str, names or (start.class_names if start else range(recipe.model.classes))))
    converter, per_epoch = Batches(recipe.model.input_shape, len(names)), epoch_length(source, per_epoch)
    if (first := next(batches := converter.endlessly(source), None)) is None:
        raise InputError("The iterable gave no batches.")
    if recipe.preprocessing == "ink" and not looks_like_mnist(first.images):
        raise InputError("A model that takes the ink path needs batches in MNIST's form. Pass a Dataset instead.")
    count, validation = per_epoch * (size := len(first.images)), None if held is None else converter.gathered(held)
    recipe = settle(replace(recipe, batch_size=size, validation=0.0), converter.shape, len(names), count)
    recipe, schedule = _scheduled(recipe, count, per_epoch)

    def exposure() -> Exposure:
        return Exposure.of([*converter.fingerprints, *_trained_before(start)], [])

    return TrainingData(
        recipe,
        schedule,
        _preprocessing(recipe, first.images),
        names,
        _class_weights(recipe, names),
        validation,
        validation,
        {"data": None, "images": count},
        Reading(converter.scale),
        _inherited(start, names, recipe),
        partial(BatchLoader, schedule, first, chain([first], batches)),
        exposure,
        None,
    )


def starting_from(start: Classifier | None, recipe: Recipe) -> Recipe:
    """The recipe with the network of any classifier to fine-tune, and its preprocessing unless the recipe has one."""
    if not isinstance(recipe, Recipe):
        raise InputError(USAGE)
    if start is None:
        return recipe
    return replace(recipe, model=check_single(start).model, preprocessing=recipe.preprocessing or start.preprocessing)  # type: ignore[arg-type]


def as_seen(recipe: Recipe, data: Any) -> Dataset:
    """A `Dataset` or a pair of arrays, checked, and through the ink path if the recipe takes it."""
    if not isinstance(data := load_data(data) if is_pair(data) else data, Dataset):
        raise InputError(USAGE)
    data.check()
    return through_ink(data) if recipe.preprocessing == "ink" else data


def _scheduled(recipe: Recipe, images: int, per_epoch: int | None) -> tuple[Recipe, Schedule]:
    recipe = with_peak_rate(recipe, Schedule(recipe, images, per_epoch).steps)
    return recipe, Schedule(recipe, images, per_epoch)


def _preprocessing(recipe: Recipe, images: np.ndarray) -> str:
    return recipe.preprocessing or ("ink" if looks_like_mnist(images) else "fit")


def _class_weights(
    recipe: Recipe, names: tuple[str, ...], data: Batch | None = None, members: np.ndarray | None = None
) -> np.ndarray | None:
    """The classes are balanced among the `members` of `data`, which are the images that are trained on."""
    if recipe.class_weights is None:
        return None
    if data is None:
        return class_weights(recipe.class_weights, names, None)
    weights = None if data.weights is None else data.weights[members]
    return class_weights(recipe.class_weights, names, class_totals(data.labels[members], weights, len(names)))


def _inherited(start: Classifier | None, class_names: tuple[str, ...], recipe: Recipe) -> dict[str, Any]:
    """The output layer's arrays are kept only if the classes are the same, in the same order."""
    if start is None or start.class_names == class_names:
        return flatten(start.params) if start else {}
    if not isinstance((head := output_layer(start.model)).layer, Dense):
        raise InputError("Fine-tuning for other classes needs a model that ends in a Dense layer.")
    if is_within(head.name, recipe.freeze):
        raise SettingError(f"The classes have changed, so {head.name} begins anew and cannot be frozen.")
    return {name: array for name, array in flatten(start.params).items() if not name.startswith(f"{head.name}/")}


def _trained_before(start: Classifier | None) -> list[np.ndarray]:
    return [start.exposure.trained] if start else []
