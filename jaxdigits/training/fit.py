"""`fit`: from a recipe and data to a trained classifier."""

import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import replace
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax

from jaxdigits.data.dataset import Dataset, Split
from jaxdigits.data.load import Pair, load_data
from jaxdigits.errors import SettingError
from jaxdigits.nn.layer import Params
from jaxdigits.storage import architecture
from jaxdigits.storage.classifier import Classifier
from jaxdigits.training.calibration import temperature
from jaxdigits.training.calls import Method
from jaxdigits.training.cohort import Cohort
from jaxdigits.training.loop import Hooks, Loop, Progress, Record, StopReason
from jaxdigits.training.material import Material, from_batches, from_dataset, is_pair
from jaxdigits.training.recipe import Recipe, check_seed
from jaxdigits.training.resume import Checkpoints, keeps_copies_apart
from jaxdigits.training.step import Loss
from jaxdigits.training.team import Team
from jaxdigits.training.transfer import beginning_from, inherited

CHECKPOINT_SECONDS = 10.0


@dataclass(frozen=True, eq=False, kw_only=True)
class Run(Classifier):
    """A trained classifier, with how it came about. `recipe` has every setting filled in."""

    recipe: Recipe = field(repr=False)
    seed: int
    history: list[Record] = field(repr=False)
    stop_reason: StopReason
    validation: Split | None = field(repr=False)
    validation_loss: float | None
    validation_accuracy: float | None
    train_seconds: float
    compile_seconds: float


def fit(
    recipe: Recipe,
    data: Dataset | Pair | Iterable[Any],
    *,
    seed: int = 0,
    optimizer: optax.GradientTransformation | None = None,
    loss: Loss | None = None,
    start: Classifier | None = None,
    validation: Pair | Iterable[Any] | None = None,
    class_names: Sequence[str] | None = None,
    steps_per_epoch: int | None = None,
    exclude: np.ndarray | None = None,
    checkpoint: str | PathLike[str] | None = None,
    checkpoint_seconds: float = CHECKPOINT_SECONDS,
    devices: Sequence[Any] | None = None,
    on_progress: Callable[[Progress], None] = lambda _: None,
    should_stop: Callable[[], bool] = lambda: False,
) -> Run:
    """Train on a `Dataset`, on arrays (images (N, H, W, C), labels (N,)), or on an iterable of such batches.

    Images are fitted to the model's input, and its last layer to the classes. `data.test` is never read.

    An optax `optimizer` replaces the recipe's, with its rate and schedule; `loss` is as in `train_step`.
    `start` is a classifier to fine-tune. Arrays and batches take `validation` and `class_names`, and batches
    `steps_per_epoch` if they have no length. `exclude` (N,) masks images of a `Dataset`. The file `checkpoint`
    is written as the run goes, and resumed if it exists. The callbacks run about twice a second.
    """
    check_seed(seed)
    recipe = beginning_from(start, recipe)
    if is_pair(data):
        data = load_data(data, validation=validation, class_names=class_names)  # type: ignore[arg-type]
    elif isinstance(data, Dataset) and (validation is not None or class_names):
        raise SettingError("A Dataset carries its own validation images and class names. Pass them to load_data.")
    copies_apart = keeps_copies_apart(checkpoint)
    if isinstance(data, Dataset):
        material = from_dataset(recipe, data, exclude, start, copies_apart=copies_apart)
    else:
        material = from_batches(recipe, data, steps_per_epoch, validation, class_names, start)
    if checkpoint and not material.digest:
        raise SettingError(
            "A run on batches cannot be resumed exactly, so it takes no checkpoint. Pass arrays instead."
        )
    own = {"own_optimizer": optimizer is not None, "own_loss": loss is not None}
    material = material._replace(record=material.record | {name: True for name in own if own[name]})

    began, given = time.perf_counter(), inherited(start, material.class_names) if start else {}
    loop = make_loop(material, [material.recipe], [seed], Team(devices), given, optimizer, loss)
    hooks, keeper, reason = Hooks(on_progress, should_stop), None, None
    if checkpoint:
        identity = _identity(material, seed, given) | own | {"copies_apart": copies_apart}
        keeper = Checkpoints(Path(checkpoint), checkpoint_seconds, identity, loop)
        hooks, reason = hooks._replace(should_save=keeper.due, save=keeper.save), keeper.begin()
    compiled = time.perf_counter()
    reason = reason or loop.run(hooks)
    if keeper:
        keeper.save(reason)
    (run,) = make_runs(material, loop, [(seed, material.recipe)], reason)
    return replace(run, train_seconds=time.perf_counter() - compiled, compile_seconds=compiled - began)


def make_loop(
    material: Material,
    recipes: Sequence[Recipe],
    seeds: Sequence[int],
    team: Team,
    given: Params,
    optimizer: optax.GradientTransformation | None = None,
    loss: Loss | None = None,
) -> Loop:
    recipe = material.recipe
    assert recipe.augmentation != "auto"
    manual = recipe.gradients == "manual"
    method = Method(optimizer or recipe.optimizer, recipe.augmentation, recipe.label_smoothing, manual, loss, team.mesh)
    return Loop(Cohort(recipes, seeds, material.feed(seeds, team), method, given), material.validation, material.unseen)


def make_runs(
    material: Material, loop: Loop, members: Iterable[tuple[int, Recipe]], reason: StopReason
) -> Iterator[Run]:
    """The runs of a loop that has ended, given each one's seed and recipe. They have no times yet."""
    unseen, validation, params = material.unseen, material.validation, loop.params()
    logits: np.ndarray = loop.cohort.logits(params, unseen.images) if unseen else np.empty(0)
    scores = (loop.cohort.totals(logits, validation.labels) / len(validation)).tolist() if validation else None
    exposure = material.exposure()
    for member, (seed, recipe) in enumerate(members):
        assert recipe.model is not None
        yield Run(
            recipe.model,
            jax.block_until_ready(jax.device_put(params[member])),
            material.class_names,
            material.preprocessing,
            material.record | {"recipe": recipe.to_json(), "seed": int(seed), "steps": loop.at.step},
            temperature(logits[member], unseen.labels) if unseen else 1.0,
            material.reading,
            exposure,
            recipe=recipe,
            seed=seed,
            history=loop.at.histories[member],
            stop_reason=reason,
            validation=validation,
            validation_loss=scores[member][0] if scores else None,
            validation_accuracy=scores[member][1] if scores else None,
            train_seconds=0.0,
            compile_seconds=0.0,
        )


def _identity(material: Material, seed: int, given: Params) -> dict[str, Any]:
    assert material.recipe.model is not None
    assert material.digest is not None
    settings = {name: value for name, value in material.recipe.to_json().items() if name not in ("name", "summary")}
    model = architecture.to_json(material.recipe.model)
    start = zlib.crc32(b"".join(np.asarray(array).tobytes() for array in jax.tree.leaves(given)))
    identity = {"recipe": settings, "model": model, "seed": seed, "class_names": material.class_names}
    return identity | {"data": material.digest(), "starting weights": start}
