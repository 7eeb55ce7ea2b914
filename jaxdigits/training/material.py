"""What a run trains on and what it holds out: from a `Dataset`, or from a user's batches."""

import zlib
from collections.abc import Callable, Iterable, Sequence, Sized
from copy import replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from jaxdigits.data import splits
from jaxdigits.data.batches import endlessly, gathered
from jaxdigits.data.dataset import Dataset, Split
from jaxdigits.data.found import log
from jaxdigits.data.load import is_known, load_data
from jaxdigits.data.mnist_form import looks_like_mnist
from jaxdigits.errors import InputError, SettingError
from jaxdigits.nn.edits import with_classes
from jaxdigits.recognition.inputs import through_ink
from jaxdigits.training.auto import adapt, budgeted
from jaxdigits.training.feeds import Drawn, Feed, array_feed
from jaxdigits.training.recipe import Recipe
from jaxdigits.training.team import Team
from jaxdigits.training.timetable import Timetable

DEFAULT_SHARE, MOST_HELD_OUT = 0.2, 5000
CALIBRATION_SHARE, CALIBRATION_IMAGES, FEWEST_TO_SPARE = 0.05, 1000, 1000
MOST_CANDIDATES = 200_000  # a few images are held out from among this many, whatever the size of the data
FINGERPRINTS = 100


class Material(NamedTuple):
    """`recipe` has every setting filled in. `unseen` is what calibrates, and `record` goes into the model file."""

    recipe: Recipe
    class_names: tuple[str, ...]
    preprocessing: str
    validation: Split | None
    unseen: Split | None
    record: dict[str, Any]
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


def from_dataset(recipe: Recipe, data: Dataset, exclude: np.ndarray | None = None, ranked: bool = False) -> Material:
    """`ranked` runs must have validation images. `data.test` is never read."""
    recipe, data = prepared(recipe, data)
    if len(data.class_names) < 2:
        raise InputError(f"{data.name} has only the class {data.class_names[0]!r}. Training needs two or more.")
    assert recipe.model is not None
    shape, train, ranked = recipe.model.input_shape, data.train, ranked or recipe.target_on == "validation"
    if recipe.validation is None:
        needed = not data.validation and (ranked or not (data.test or exclude is not None))
        recipe = replace(recipe, validation=min(DEFAULT_SHARE, MOST_HELD_OUT / len(train)) if needed else 0.0)
    members, validation = np.arange(len(train), dtype=np.int32), data.validation
    if exclude is not None:
        if np.shape(exclude) != members.shape or np.all(exclude):
            raise SettingError(f"exclude must be a mask of shape {members.shape} that leaves some images.")
        members = members[np.logical_not(exclude)]
    if recipe.validation and not validation:
        members, validation = _set_aside(train, members, recipe.validation, recipe.split_seed)
        if not validation:
            log.info("No images are held out: the share is too small, or each class has only one image or group.")
    if ranked and not validation:
        raise InputError("A sweep, or a target on validation accuracy, needs validation images. None are held out.")
    unseen = validation = validation and validation.fitted(shape)
    if recipe.calibrate and not validation and exclude is None and len(members) >= FEWEST_TO_SPARE:
        share = min(CALIBRATION_SHARE, CALIBRATION_IMAGES / len(members))
        members, unseen = _set_aside(train, members, share, recipe.split_seed)

    record: dict[str, Any] = {"data": data.name if is_known(data.name) else None, "images": len(members)}  # no path
    if not (data.test or data.validation):  # lets `evaluate` tell these images from unseen ones
        trained = train.take(members[:: -(-len(members) // FINGERPRINTS)]).fingerprints()
        record["pool"] = {"trained": trained.tolist(), "held_out": unseen.fingerprints().tolist() if unseen else []}

    def feed(seeds: Sequence[int], team: Team) -> Feed:
        return array_feed([Timetable(recipe, members, seed) for seed in seeds], train, shape, team)

    def digest() -> dict[str, int]:
        arrays = {"images": train.images, "labels": train.labels.astype(np.int32, copy=False), "split": members}
        if validation:
            arrays |= {"validation images": validation.images, "validation labels": validation.labels.astype(np.int32)}
        return {name: zlib.crc32(np.ascontiguousarray(array).data) for name, array in arrays.items()}

    unseen = unseen and unseen.fitted(shape)
    return Material(recipe, data.class_names, _preprocessing(recipe, train), validation, unseen, record, feed, digest)


def from_batches(
    recipe: Recipe, loader: Iterable[Any], per_epoch: int | None, held: Any, names: Sequence[str] | None
) -> Material:
    """The loader decides the batches and their order. `held` is a batch or batches to validate on, or None."""
    if not isinstance(recipe, Recipe) or not isinstance(loader, Iterable) or isinstance(loader, str | np.ndarray):
        raise InputError("fit takes a Recipe, and then a Dataset, a pair of arrays or an iterable of batches.")
    if (model := recipe.model) is None:
        raise SettingError("Training on batches needs a recipe with a model, whose outputs are the classes.")
    names = tuple(map(str, names or range(model.classes)))
    recipe = replace(recipe, model=(model := with_classes(model, len(names))))
    try:
        per_epoch = len(loader) if per_epoch is None and isinstance(loader, Sized) else per_epoch
    except TypeError:  # PyTorch's and TensorFlow's loaders have __len__ even where the length is unknown
        per_epoch = None
    if not isinstance(per_epoch, int | np.integer) or per_epoch < 1:
        raise SettingError("The schedule needs the number of batches in an epoch. Pass steps_per_epoch, above 0.")
    if held is None and (recipe.validation or recipe.target_on == "validation"):
        raise SettingError("Nothing can be held out of batches. Pass validation=(images, labels).")
    batches = endlessly(loader, model.input_shape, model.classes)
    if (first := next(batches, None)) is None:
        raise InputError("The iterable gave no batches.")
    if recipe.preprocessing == "ink" and not looks_like_mnist(first.images):
        raise InputError("A model that takes the ink path needs batches in MNIST's form. Pass a Dataset instead.")
    count = per_epoch * len(first)
    recipe = budgeted(replace(recipe, batch_size=len(first), validation=0.0), count)
    validation = None if held is None else gathered([held] if is_pair(held) else held, model.input_shape, model.classes)

    def feed(_: Sequence[int], team: Team) -> Feed:
        places = np.broadcast_to(0, count)  # only their number matters
        return Drawn(Timetable(recipe, places, 0), chain([first], batches), first, model.input_shape, team)

    record = {"data": None, "images": int(count)}
    return Material(recipe, names, _preprocessing(recipe, first), validation, validation, record, feed, None)


def _preprocessing(recipe: Recipe, split: Split) -> str:
    return recipe.preprocessing or ("ink" if looks_like_mnist(split.images) else "fit")


def _set_aside(split: Split, members: np.ndarray, share: float, seed: int) -> tuple[np.ndarray, Split | None]:
    """The members that stay, and the images of the others."""
    few = split.groups is None and len(members) > MOST_CANDIDATES > 10 * share * len(members)
    rng = np.random.default_rng(seed)
    pool = np.unique(rng.integers(len(members), size=MOST_CANDIDATES)) if few else np.arange(len(members))
    groups = None if split.groups is None else split.groups[members]
    labelled = Split(split.images[:0], split.labels[members[pool]], groups)
    held = pool[splits.hold_out(labelled, share * (len(members) / len(pool)), seed)]
    return np.delete(members, held), split.take(members[held]) if len(held) else None
