"""What a run trains on and what it holds out: from a `Dataset`, or from a user's batches."""

import zlib
from collections.abc import Callable, Iterable, Sequence, Sized
from copy import replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from jaxdigits.data import splits
from jaxdigits.data.batches import Batches
from jaxdigits.data.copies import count_copies
from jaxdigits.data.dataset import Dataset, Reading, Split
from jaxdigits.data.found import log
from jaxdigits.data.load import is_known, load_data
from jaxdigits.data.mnist_form import looks_like_mnist
from jaxdigits.errors import InputError, SettingError
from jaxdigits.nn.edits import with_classes
from jaxdigits.recognition.inputs import through_ink
from jaxdigits.storage.classifier import Classifier
from jaxdigits.storage.exposure import Exposure
from jaxdigits.training.auto import adapt, budgeted
from jaxdigits.training.feeds import Drawn, Feed, array_feed
from jaxdigits.training.recipe import Recipe
from jaxdigits.training.team import Team
from jaxdigits.training.timetable import Timetable

DEFAULT_SHARE, MOST_HELD_OUT = 0.2, 5000
CALIBRATION_SHARE, CALIBRATION_IMAGES, FEWEST_TO_SPARE = 0.05, 1000, 1000


class Material(NamedTuple):
    """`recipe` has every setting filled in. `unseen` is what calibrates, and `record` goes into the model file."""

    recipe: Recipe
    class_names: tuple[str, ...]
    preprocessing: str
    validation: Split | None
    unseen: Split | None
    record: dict[str, Any]
    reading: Reading
    exposure: Callable[[], Exposure]  # once training has ended
    feed: Callable[[Sequence[int], Team], Feed]  # for some seeds
    digest: Callable[[], dict[str, int]] | None  # None if the data cannot be read again


def is_pair(data: object) -> bool:
    """Whether it is (images, labels), as opposed to two batches."""
    return isinstance(data, tuple) and len(data) == 2 and hasattr(data[0], "shape")


def prepared(recipe: Recipe, data: Any) -> tuple[Recipe, Dataset]:
    """The recipe with nothing left to choose, and a `Dataset` or a pair of arrays as its model will see it."""
    data = as_seen(recipe, data)
    return adapt(recipe, data), data


def as_seen(recipe: Recipe, data: Any) -> Dataset:
    """A `Dataset` or a pair of arrays, checked, and through the ink path if the recipe takes it."""
    data = load_data(data) if is_pair(data) else data
    if not isinstance(recipe, Recipe) or not isinstance(data, Dataset):
        raise InputError("Training takes a Recipe and a Dataset, as in fit(get_recipe('mnist'), load_data('mnist')).")
    data.check()
    return through_ink(data) if recipe.preprocessing == "ink" else data


def from_dataset(
    recipe: Recipe,
    data: Dataset,
    exclude: np.ndarray | None = None,
    start: Classifier | None = None,
    ranked: bool = False,
    copies_apart: bool = True,
) -> Material:
    """`data.test` is never read. `ranked` runs must have validation images.

    With `copies_apart`, no image is held out that the run or its `start` trains on, under any name.
    """
    recipe, data = prepared(recipe, data)
    if len(data.class_names) < 2:
        raise InputError(f"{data.name} has only the class {data.class_names[0]!r}. Training needs two or more.")
    assert recipe.model is not None
    shape, train, ranked = recipe.model.input_shape, data.train, ranked or recipe.target_on == "validation"
    members, validation = np.arange(len(train), dtype=np.int32), data.validation
    if exclude is not None:
        if np.shape(exclude) != members.shape or np.all(exclude):
            raise SettingError(f"exclude must be a mask of shape {members.shape} that leaves some images.")
        members = members[np.logical_not(exclude)]
    pool, parent = splits.Pool.of(train, copies_apart), start if copies_apart else None
    inherited = parent.has_met(train)[0] if parent else np.zeros(len(train), bool)
    if validation and copies_apart:
        validation = _unseen(validation, train.fingerprints()[members], parent)
    if recipe.validation is None:
        needed = not validation and (ranked or not (data.test or exclude is not None))
        recipe = replace(recipe, validation=min(DEFAULT_SHARE, MOST_HELD_OUT / len(train)) if needed else 0.0)
    if recipe.validation and not validation:
        members, validation = _set_aside(train, pool, inherited, members, recipe.validation, recipe.split_seed)
        if not validation:
            few = "the share is too small, or each class has only one distinct image or group"
            log.info(
                "No images are held out: %s.", "the saved model has trained on too many" if inherited.any() else few
            )
    if ranked and not validation:
        raise InputError("A sweep, or a target on validation accuracy, needs validation images. None are held out.")
    unseen = validation = validation and validation.fitted(shape)
    if recipe.calibrate and not validation and exclude is None and len(members) >= FEWEST_TO_SPARE:
        share = min(CALIBRATION_SHARE, CALIBRATION_IMAGES / len(members))
        members, unseen = _set_aside(train, pool, inherited, members, share, recipe.split_seed)

    record: dict[str, Any] = {"data": data.name if is_known(data.name) else None, "images": len(members)}  # no path
    record["copies"] = count_copies(train.fingerprints())

    def exposure() -> Exposure:
        trained = [train.fingerprints()[members], train.fingerprints()[inherited], *_parents(start)]
        return Exposure.of(trained, [unseen.fingerprints()] if unseen else [])

    def feed(seeds: Sequence[int], team: Team) -> Feed:
        return array_feed([Timetable(recipe, members, seed) for seed in seeds], train, shape, team)

    def digest() -> dict[str, int]:
        arrays = {"images": train.images, "labels": train.labels.astype(np.int32, copy=False), "split": members}
        if validation:
            arrays |= {"validation images": validation.images, "validation labels": validation.labels.astype(np.int32)}
        return {name: zlib.crc32(np.ascontiguousarray(array).data) for name, array in arrays.items()}

    unseen = unseen and unseen.fitted(shape)
    preprocessing = _preprocessing(recipe, train)
    return Material(
        recipe, data.class_names, preprocessing, validation, unseen, record, data.reading, exposure, feed, digest
    )


def from_batches(
    recipe: Recipe,
    loader: Iterable[Any],
    per_epoch: int | None,
    held: Any,
    names: Sequence[str] | None,
    start: Classifier | None,
) -> Material:
    """The loader decides the batches and their order. `held` is a batch or batches to validate on, or None."""
    if not isinstance(recipe, Recipe) or not isinstance(loader, Iterable) or isinstance(loader, str | np.ndarray):
        raise InputError("fit takes a Recipe, and then a Dataset, a pair of arrays or an iterable of batches.")
    if (model := recipe.model) is None:
        raise SettingError("Training on batches needs a recipe with a model, whose outputs are the classes.")
    names = tuple(map(str, names or (start.class_names if start else range(model.classes))))
    recipe = replace(recipe, model=(model := with_classes(model, len(names))))
    try:
        per_epoch = len(loader) if per_epoch is None and isinstance(loader, Sized) else per_epoch
    except TypeError:  # PyTorch's and TensorFlow's loaders have __len__ even where the length is unknown
        per_epoch = None
    if not isinstance(per_epoch, int | np.integer) or per_epoch < 1:
        raise SettingError("The schedule needs the number of batches in an epoch. Pass steps_per_epoch, above 0.")
    if held is None and (recipe.validation or recipe.target_on == "validation"):
        raise SettingError("Nothing can be held out of batches. Pass validation=(images, labels).")
    converter, trained = Batches(model.input_shape, model.classes), list[np.ndarray]()

    def noted(batch: Split) -> Split:
        trained.append(batch.fingerprints())
        if len(trained) > 2 * per_epoch:  # later epochs mostly repeat the first
            trained[:] = [Exposure.of(trained, []).trained]
        return batch

    batches = map(noted, converter.endlessly(loader))
    if (first := next(batches, None)) is None:
        raise InputError("The iterable gave no batches.")
    if recipe.preprocessing == "ink" and not looks_like_mnist(first.images):
        raise InputError("A model that takes the ink path needs batches in MNIST's form. Pass a Dataset instead.")
    count = per_epoch * len(first)
    recipe = budgeted(replace(recipe, batch_size=len(first), validation=0.0), count)
    validation = None if held is None else converter.gathered([held] if is_pair(held) else held)

    def feed(_: Sequence[int], team: Team) -> Feed:
        places = np.broadcast_to(0, count)  # only their number matters
        return Drawn(Timetable(recipe, places, 0), chain([first], batches), first, model.input_shape, team)

    def exposure() -> Exposure:
        return Exposure.of([*trained, *_parents(start)], [])

    record, reading = {"data": None, "images": int(count)}, Reading(converter.scale)
    return Material(
        recipe, names, _preprocessing(recipe, first), validation, validation, record, reading, exposure, feed, None
    )


def _preprocessing(recipe: Recipe, split: Split) -> str:
    return recipe.preprocessing or ("ink" if looks_like_mnist(split.images) else "fit")


def _parents(start: Classifier | None) -> list[np.ndarray]:
    return [start.exposure.trained] if start else []


def _unseen(validation: Split, trained: np.ndarray, start: Classifier | None) -> Split | None:
    """A source's own validation images, without those that are trained on."""
    seen = np.isin(validation.fingerprints(), trained) | (start.has_met(validation)[0] if start else False)
    if not seen.any():
        return validation
    log.info("%d of %d validation images are trained on too, so they are not scored.", seen.sum(), len(seen))
    return None if seen.all() else validation.take(~seen)


def _set_aside(
    split: Split, pool: splits.Pool, inherited: np.ndarray, members: np.ndarray, share: float, seed: int
) -> tuple[np.ndarray, Split | None]:
    """The members that stay, and the images of the others. Those come from units with no `inherited` image."""
    free = members[pool.clear_of(inherited)[members]] if inherited.any() else members
    if not len(free):
        return members, None
    # Of few free images, which are the new ones, at least half are trained on.
    held = free[splits.hold_out(pool.take(free), min(share * (len(members) / len(free)), max(share, 0.5)), seed)]
    return np.setdiff1d(members, held, assume_unique=True), split.take(held) if len(held) else None
