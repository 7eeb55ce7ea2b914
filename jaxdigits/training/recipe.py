"""A recipe is data: a model, an optimiser, a schedule, augmentation and a budget."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from numbers import Integral, Real
from typing import Any, Literal, get_args

import numpy as np
import optax

from jaxdigits.data.weights import ClassWeights
from jaxdigits.errors import SettingError, check_choice
from jaxdigits.inference.classifier import PREPROCESSING
from jaxdigits.nn.freezing import Names
from jaxdigits.nn.initializers import kernel_range
from jaxdigits.nn.model import PRECISIONS, Model
from jaxdigits.training.augmentation import Augmentation
from jaxdigits.training.optimizers import Optimizer

type ScheduleName = Literal["constant", "linear", "cosine", "steps", "inverse-time"]
MAX_EPOCHS = 1_000_000
MAX_ROUNDS = 10


@dataclass(frozen=True)
class Shares:
    """An optax `schedule` as shares of its `peak`, so that a learning rate scales it as it does a named one."""

    schedule: optax.Schedule
    peak: float

    def __call__(self, step: Any) -> Any:
        return self.schedule(step) / self.peak


@dataclass(frozen=True, repr=False)
class Recipe:
    """Everything about a training run but its data and seed.

    `model=None`, `epochs=None` and any "auto" are chosen to suit the data.
    An optax transformation as the `optimizer` has its own rate, so `learning_rate` and `schedule` become None.
    An optax schedule, given as either of those two, is the rate at each step, and replaces both.
    `keep_best` ends with the parameters whose validation `monitor` was best. So does a `patience`, which also stops
    the run after so many epochs without an improvement.
    `class_weights` is a number for each class, a dict by class, or "balanced". The layers named in `freeze` stay as
    they are, with their statistics.
    `validation=None` holds out a share only if the data has no other held-out images.
    Each of the `rounds` runs the schedule anew, for twice as long as the one before.
    Probabilities are calibrated on the validation images. If there are none, `calibrate` sets a few images aside.
    `split_seed` decides which are held out, so that runs of different seeds are scored on the same images.
    `preprocessing="ink"` puts the data through the ink path. None means "ink" for data in MNIST's form, else "fit".
    """

    name: str = "custom"
    summary: str = ""
    data: str | None = None
    model: Model | None = None
    init: str = "he"
    optimizer: Optimizer | optax.GradientTransformation = Optimizer("adam", momentum=0.9)
    learning_rate: float | None = 0.003
    schedule: ScheduleName | optax.Schedule | None = "linear"
    epochs: float | None = None
    batch_size: int | Literal["full", "auto"] = 128
    label_smoothing: float = 0.0
    augmentation: Augmentation | Literal["auto"] | None = None
    validation: float | None = None
    target_accuracy: float | None = None
    target_on: Literal["train", "validation"] = "train"
    rounds: int = 1
    calibrate: bool = False
    gradients: Literal["auto", "manual"] = "auto"
    precision: Literal["float32", "bfloat16"] = "float32"
    split_seed: int = 0
    preprocessing: Literal["fit", "ink"] | None = None
    keep_best: bool = False
    patience: float | None = None
    monitor: Literal["accuracy", "loss"] = "accuracy"
    class_weights: ClassWeights | None = field(default=None, hash=False)
    freeze: Names = ()

    def __post_init__(self) -> None:
        if not isinstance(self.model, Model | None):
            raise SettingError(f"The model must be a Model, from get_model, from_flax or the like, not {self.model!r}.")
        kernel_range(self.init)
        if callable(self.learning_rate):
            vars(self).update(schedule=self.learning_rate)
        if own := isinstance(self.optimizer, optax.GradientTransformation):
            vars(self).update(learning_rate=None, schedule=None)
        elif has_rate := callable(self.schedule) and not isinstance(self.schedule, Shares):
            vars(self).update(learning_rate=None)
        elif not callable(self.schedule):
            check_choice("schedule", str(self.schedule), get_args(ScheduleName.__value__))
        rate = -1 if self.learning_rate is None else self.learning_rate
        check_choice("monitor", self.monitor, ("accuracy", "loss"))
        if self.monitor != "accuracy" and not self.keeps_best:
            raise SettingError("The setting monitor says which parameters are best. Set keep_best or a patience too.")
        check_choice("target_on", self.target_on, ("train", "validation"))
        check_choice("gradients", self.gradients, ("auto", "manual"))
        check_choice("precision", self.precision, PRECISIONS)
        check_choice("preprocessing", self.preprocessing or "fit", PREPROCESSING)
        check_seed(self.split_seed)
        several = isinstance(self.freeze, Iterable | None) and not isinstance(self.freeze, str)
        names = tuple(map(str, self.freeze or ())) if several else (str(self.freeze),)
        vars(self).update(freeze=names, class_weights=_plain_weights(self.class_weights))
        rules = {
            "learning_rate": (own or has_rate or 0 <= rate < 1e38, "zero or more, and under 1e38"),
            "optimizer": (own or isinstance(self.optimizer, Optimizer), "an Optimizer, such as Optimizer('adam', 0.9)"),
            "augmentation": (
                isinstance(self.augmentation, Augmentation | None) or self.augmentation == "auto",
                "an Augmentation, 'auto' or None",
            ),
            "epochs": (self.epochs is None or 0 < self.epochs <= MAX_EPOCHS, f"above 0, up to {MAX_EPOCHS:,}"),
            "batch_size": (
                self.batch_size in ("full", "auto")
                or (isinstance(self.batch_size, Integral) and int(self.batch_size) > 0),
                "1 or more, 'full' or 'auto'",
            ),
            "label_smoothing": (0 <= self.label_smoothing < 1, "at least 0 and under 1"),
            "validation": (0 <= (self.validation or 0) < 1, "a fraction under 1, such as 0.1"),
            "target_accuracy": (
                self.target_accuracy is None or 0 < self.target_accuracy <= 1,
                "a fraction up to 1, such as 0.95",
            ),
            "rounds": (self.rounds in range(1, MAX_ROUNDS + 1), f"from 1 to {MAX_ROUNDS}"),
            "keep_best": (self.keep_best in (True, False), "True or False"),
            "patience": (
                self.patience is None or (isinstance(self.patience, Real) and 0 < float(self.patience) < math.inf),
                "a number of epochs above 0",
            ),
        }
        for name, (holds, expected) in rules.items():
            if not holds:
                raise SettingError(f"The setting {name} must be {expected}, not {getattr(self, name)}.")

    @property
    def keeps_best(self) -> bool:
        return self.keep_best or self.patience is not None

    @property
    def needs_validation(self) -> bool:
        """Whether validation images decide when the run stops, or what it keeps."""
        return self.keeps_best or self.target_on == "validation"

    def __repr__(self) -> str:
        optimizer = self.optimizer.kind if isinstance(self.optimizer, Optimizer) else "own"
        budget = f"learning_rate={self.learning_rate}, epochs={self.epochs}, batch_size={self.batch_size!r}"
        return f"Recipe({self.name!r}, optimizer={optimizer!r}, {budget})"

    def to_json(self) -> dict[str, Any]:
        """The settings as plain values. A model file holds the model beside them."""
        own = {} if isinstance(self.optimizer, Optimizer) else {"optimizer": "own"}
        own |= {"schedule": "own"} if callable(self.schedule) else {}
        settings = {name: value for name, value in (vars(self) | own).items() if name != "model"}
        return {name: asdict(x) if isinstance(x, Optimizer | Augmentation) else x for name, x in settings.items()}

    @classmethod
    def from_json(cls, settings: dict[str, Any], model: Model) -> Recipe:
        parts: dict[str, Any] = {"model": model, "optimizer": Optimizer(**settings["optimizer"])}
        if isinstance(settings["augmentation"], dict):
            parts["augmentation"] = Augmentation(**settings["augmentation"])
        return cls(**settings | parts)


def _plain_weights(given: Any) -> ClassWeights | None:
    """Class weights, checked, as Python's own numbers."""
    if given is None or (isinstance(given, str) and given == "balanced"):
        return given
    values = np.asarray([*given.values()] if isinstance(given, Mapping) else given)
    if values.ndim != 1 or values.dtype.kind not in "iuf" or not ((values >= 0) & np.isfinite(values)).all():
        raise SettingError(f"class_weights must be 'balanced', or a list or a dict of numbers from 0, not {given!r}.")
    numbers = values.astype(float).tolist()
    if isinstance(given, Mapping):
        return {np.asarray(key).item(): number for key, number in zip(given, numbers, strict=True)}
    return tuple(numbers)


def check_seed(seed: object) -> None:
    if not isinstance(seed, Integral) or not 0 <= int(seed) < 2**32:
        raise SettingError(f"A seed must be a whole number from 0 to {2**32 - 1}, not {seed}.")
