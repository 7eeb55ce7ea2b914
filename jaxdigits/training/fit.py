"""`fit`, in four steps: `prepare` the data, `build` the trainer, `loop`, and `finish`."""

import time
from collections.abc import Callable, Iterable, Sequence
from copy import replace
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax

from jaxdigits.data.batches import is_pair
from jaxdigits.data.dataset import Dataset, Split
from jaxdigits.data.load import Pair, load_data
from jaxdigits.errors import SettingError
from jaxdigits.inference.calibration import temperature
from jaxdigits.inference.classifier import Classifier
from jaxdigits.inference.scores import score
from jaxdigits.nn.params import Params
from jaxdigits.storage.checkpoint import keeps_copies_apart
from jaxdigits.training.build import build
from jaxdigits.training.devices import Devices
from jaxdigits.training.loop import Callbacks, LoopState, Progress, Record, StopReason, final_params, loop, precompile
from jaxdigits.training.prepare import TrainingData, prepare, prepare_batches
from jaxdigits.training.recipe import Recipe, check_seed
from jaxdigits.training.resume import CHECKPOINT_SECONDS, Checkpoints
from jaxdigits.training.step import Loss


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Run(Classifier):
    """A trained classifier, with how it came about. `recipe` has every setting filled in."""

    recipe: Recipe
    seed: int
    history: list[Record]
    stop_reason: StopReason
    validation: Split | None
    validation_loss: float | None
    validation_accuracy: float | None
    train_seconds: float = 0.0
    compile_seconds: float = 0.0

    @property
    def best_step(self) -> int | None:
        """The step of the record whose parameters these are, if the run kept its best."""
        return self.training.get("best_step")

    def __repr__(self) -> str:
        return f"Run({self.recipe.name!r}, seed={self.seed}, {self.stop_reason} after {self.training['steps']:,} steps)"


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

    Labels may be soft, as rows (N, classes), and arrays and batches may have weights (N,) as a third entry.
    Images are fitted to the model's input, and its last layer to the classes. `data.test` is never read.

    An optax `optimizer` replaces the recipe's, with its rate and schedule; `loss` is as in `train_step`.
    `start` is a classifier to fine-tune. Arrays and batches take `validation` and `class_names`. An epoch is one pass
    over the data, or `steps_per_epoch` batches. `exclude` (N,) masks images of a `Dataset`. The file `checkpoint`
    is written as the run goes, and resumed if it exists. The callbacks run about once a second.

    >>> jd.fit(jd.get_recipe("mlp", epochs=3), (images, labels))
    Run('mlp', seed=0, completed after 3 steps)
    """
    check_seed(seed)
    recipe, copies_apart = replace(recipe, optimizer=optimizer) if optimizer else recipe, keeps_copies_apart(checkpoint)
    if is_pair(data):
        data = load_data(data, validation=validation, class_names=class_names)  # type: ignore[arg-type]
    elif isinstance(data, Dataset) and (validation is not None or class_names):
        raise SettingError("A Dataset carries its own validation images and class names. Pass them to load_data.")
    elif not isinstance(data, Dataset) and exclude is not None:
        raise SettingError("`exclude` masks a Dataset or arrays. With batches, leave those images out yourself.")

    if isinstance(data, Dataset):
        prepared = prepare(recipe, data, start, exclude, copies_apart, steps_per_epoch=steps_per_epoch)
    else:
        prepared = prepare_batches(recipe, data, start, validation, class_names, steps_per_epoch)
    prepared = prepared._replace(loss=loss)

    began = time.perf_counter()
    trainer, train_state = build(prepared, seed, Devices(devices))
    state, callbacks = LoopState(precompile(trainer, train_state)), Callbacks(on_progress, should_stop)

    compiled = time.perf_counter()
    if checkpoint:
        identity = {"seed": seed, "copies_apart": copies_apart}
        state, reason = Checkpoints(Path(checkpoint), checkpoint_seconds, trainer, identity).loop(state, callbacks)
    else:
        state, reason = loop(trainer, state, callbacks)

    params = final_params(trainer, state)
    run = finish(prepared, seed, params, trainer.held_out_logits(params), state, reason)
    return replace(run, train_seconds=time.perf_counter() - compiled, compile_seconds=compiled - began)


def finish(data: TrainingData, seed: int, params: Params, logits: Any, state: LoopState, reason: StopReason) -> Run:
    """The last step of `fit`: validate and calibrate, from the `logits` of the held-out images."""
    held_out, smoothing = data.calibration, data.recipe.label_smoothing
    scores = score(lambda _: logits, [data.validation.batch], smoothing) if data.validation else [None, None]
    record = data.record | {"recipe": data.recipe.to_json(), "seed": int(seed), "steps": state.step}
    record |= {"own_loss": True} if data.loss else {}
    record |= {"best_step": int(state.best.step)} if state.best else {}
    return Run(
        data.model,
        jax.block_until_ready(jax.device_put(params)),
        data.class_names,
        data.preprocessing,
        training=record,
        temperature=temperature(logits, held_out.labels) if held_out else 1.0,
        reading=data.reading,
        exposure=data.exposure(),
        recipe=data.recipe,
        seed=seed,
        history=state.history,
        stop_reason=reason,
        validation=data.validation,
        validation_loss=scores[0],
        validation_accuracy=scores[1],
    )
