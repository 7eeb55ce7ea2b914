"""`fit`: from a recipe and data to a trained classifier."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import jax
import numpy as np

from jaxdigits.data import splits
from jaxdigits.data.dataset import Dataset, Split
from jaxdigits.data.downloads import REMOTES
from jaxdigits.data.found import log
from jaxdigits.data.mnist_form import looks_like_mnist
from jaxdigits.errors import InputError, SettingError
from jaxdigits.nn import batched
from jaxdigits.nn.model import init
from jaxdigits.storage.classifier import Classifier
from jaxdigits.training.auto import adapt
from jaxdigits.training.calibration import temperature
from jaxdigits.training.loop import Loop, Progress, Record, StopReason
from jaxdigits.training.recipe import Recipe
from jaxdigits.training.timetable import Timetable

DEFAULT_SHARE = 0.2
MOST_HELD_OUT = 5000
FINGERPRINTS = 100
CALIBRATION_IMAGES, FEWEST_TO_SPARE = 1000, 1000


@dataclass(frozen=True, eq=False, kw_only=True)
class Run(Classifier):
    """A trained classifier, with how it came about. `recipe` has every setting filled in."""

    recipe: Recipe = field(repr=False)
    history: list[Record] = field(repr=False)
    stop_reason: StopReason
    validation: Split | None = field(repr=False)
    validation_accuracy: float | None
    train_seconds: float
    compile_seconds: float


def fit(
    recipe: Recipe,
    data: Dataset,
    *,
    seed: int = 0,
    on_progress: Callable[[Progress], None] = lambda _: None,
    should_stop: Callable[[], bool] = lambda: False,
    exclude: np.ndarray | None = None,
) -> Run:
    """Train on `data.train`, less the validation share and any images under the mask `exclude` (N,).

    Images are fitted to the model's input, and its last layer to the classes. `data.test` is never
    read. The callbacks run about twice a second.
    """
    if not isinstance(seed, int | np.integer) or not 0 <= seed < 2**32:
        raise SettingError(f"The seed must be a whole number from 0 to {2**32 - 1}, not {seed}.")
    recipe = adapt(recipe, data)
    if len(data.class_names) < 2:
        raise InputError(f"{data.name} has only the class {data.class_names[0]!r}. Training needs two or more.")
    model = recipe.model
    assert model is not None
    if recipe.validation is None:
        needed = not data.validation and (recipe.target_on == "validation" or not (data.test or exclude is not None))
        recipe = replace(recipe, validation=min(DEFAULT_SHARE, MOST_HELD_OUT / len(data.train)) if needed else 0.0)
    preprocessing = "ink" if looks_like_mnist(data.train.images) else "fit"
    fitted = replace(data, test=None).fitted(model.input_shape)
    members, validation = _divide(fitted, recipe, seed, exclude)
    unseen = validation
    if recipe.calibrate and not validation and exclude is None and len(members) >= FEWEST_TO_SPARE:
        members, unseen = _set_aside(fitted.train, members, min(0.05, CALIBRATION_IMAGES / len(members)), seed)
    known = data.name if data.name in ("mnist", *REMOTES) or data.name.startswith("tfds:") else None  # never a path
    record = {"data": known, "recipe": recipe.to_json(), "seed": int(seed), "images": len(members)}
    if not (data.test or data.validation):  # lets `evaluate` tell these images from unseen ones
        trained = fitted.train.take(members[:: -(-len(members) // FINGERPRINTS)]).fingerprints()
        record["pool"] = {
            "trained": trained.tolist(),
            "held_out": validation.fingerprints().tolist() if validation else [],
        }

    began = time.perf_counter()
    init_key, train_key = (  # split on the host, which spares a compilation
        jax.random.wrap_key_data(jax.device_put(words), impl="threefry2x32")
        for words in np.random.SeedSequence(seed).generate_state(4).reshape(2, 2)
    )
    params = init(model, init_key, recipe.init)
    if not params:
        raise InputError("The model has no parameters to train.")
    table = Timetable(recipe, members, seed)
    loop = Loop(table, fitted.train, validation, params, train_key)
    compiled = time.perf_counter()
    stop_reason = loop.run(on_progress, should_stop)
    params = jax.block_until_ready(loop.params())
    return Run(
        model,
        params,
        data.class_names,
        preprocessing,
        record | {"steps": loop.step},
        temperature(batched.logits(model, params, unseen.images), unseen.labels) if unseen else 1.0,
        recipe=recipe,
        history=loop.history,
        stop_reason=stop_reason,
        validation=validation,
        validation_accuracy=loop.score(validation)[1] if validation else None,
        train_seconds=time.perf_counter() - compiled,
        compile_seconds=compiled - began,
    )


def _divide(data: Dataset, recipe: Recipe, seed: int, exclude: np.ndarray | None) -> tuple[np.ndarray, Split | None]:
    """The numbers of the images to train on, and the validation split."""
    members = np.arange(len(data.train)) if exclude is None else np.flatnonzero(np.logical_not(exclude))
    validation = data.validation
    if recipe.validation and not validation:
        members, validation = _set_aside(data.train, members, recipe.validation, seed)
        if not validation:
            log.info("No images are held out: the share is too small, or each group is alone in its class.")
    if recipe.target_on == "validation" and not validation:
        raise InputError("A target on validation accuracy needs validation images, and none are held out.")
    return members, validation


def _set_aside(split: Split, members: np.ndarray, share: float, seed: int) -> tuple[np.ndarray, Split | None]:
    labelled = Split(split.images[:0], split.labels[members], None if split.groups is None else split.groups[members])
    held = splits.hold_out(labelled, share, seed)
    return members[~held], split.take(members[held]) if held.any() else None
