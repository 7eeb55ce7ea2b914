"""A trained model with all that is needed to use it."""

import math
from copy import replace
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np

from jaxdigits.data.dataset import Reading, Split
from jaxdigits.errors import InputError, check_choice
from jaxdigits.inference import batched
from jaxdigits.inference.exposure import Exposure, masks
from jaxdigits.nn.layer import Shape
from jaxdigits.nn.model import Model
from jaxdigits.nn.params import Params

PREPROCESSING = ("fit", "ink")


@dataclass(frozen=True, eq=False, repr=False)
class Classifier:
    """What `save` writes, `load` returns and `predict` and `evaluate` take.

    `preprocessing` says how a picture becomes an input: "fit" stretches it to the model's size, and
    "ink" finds the writing and centres it as MNIST does. `training` is a JSON record of the run.
    Probabilities are softmax(logits / `temperature`). `reading` says how its data was read, and `exposure`
    which images it has met.
    """

    model: Model
    params: Params
    class_names: tuple[str, ...]
    preprocessing: str = "fit"
    temperature: float = 1.0
    _: KW_ONLY
    training: dict[str, Any] = field(default_factory=dict)
    reading: Reading = Reading()
    exposure: Exposure = Exposure()

    def __post_init__(self) -> None:
        vars(self).update(class_names=tuple(map(str, self.class_names)))
        if len(self.class_names) != self.model.classes:
            raise InputError(f"The model has {self.model.classes} outputs but {len(self.class_names)} class names.")
        check_choice("preprocessing", self.preprocessing, PREPROCESSING)
        if not 0 < self.temperature < math.inf:
            raise InputError(f"The temperature must be above 0, not {self.temperature}.")

    def __repr__(self) -> str:
        return f"Classifier({self.model!r}, preprocessing={self.preprocessing!r})"

    @property
    def input_shape(self) -> Shape:
        """(height, width, channels)"""
        return self.model.input_shape

    def probabilities(self, inputs: np.ndarray) -> np.ndarray:
        """(N, classes) for `inputs` (N, H, W, C) that are in the model's form already."""
        logits = batched.logits(self.model, self.params, inputs)
        if not np.isfinite(logits).all():
            raise InputError("The model's outputs are not finite, so its training diverged. Train at a lower rate.")
        return softmax(logits / self.temperature)

    def has_met(self, split: Split) -> tuple[np.ndarray, np.ndarray]:
        """Masks (N,) of the images that it was trained on, and of those that it held out."""
        return masks(self.exposure, self.training, split)

    def in_precision(self, precision: str) -> Classifier:
        """The same classifier, computing in "float32" or "bfloat16"."""
        return replace(self, model=replace(self.model, precision=precision))


def softmax(logits: np.ndarray) -> np.ndarray:
    """Of each row of (N, classes)."""
    weights = np.exp(logits - logits.max(axis=1, keepdims=True))
    return weights / weights.sum(axis=1, keepdims=True)
