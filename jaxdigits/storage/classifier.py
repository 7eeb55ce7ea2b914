"""A trained model with all that is needed to use it."""

from dataclasses import dataclass, field
from typing import Any

from jaxdigits.errors import InputError
from jaxdigits.nn.layer import Params
from jaxdigits.nn.model import Model

PREPROCESSING = ("fit", "ink")


@dataclass(frozen=True, eq=False)
class Classifier:
    """What `save` writes, `load` returns and `predict` and `evaluate` take.

    `preprocessing` says how a picture becomes an input: "fit" stretches it to the model's size, and
    "ink" finds the writing and centres it as MNIST does. `training` is a JSON record of the run.
    """

    model: Model
    params: Params = field(repr=False)
    class_names: tuple[str, ...]
    preprocessing: str = "fit"
    training: dict[str, Any] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        if len(self.class_names) != self.model.classes:
            raise InputError(f"The model has {self.model.classes} outputs but {len(self.class_names)} class names.")
        if self.preprocessing not in PREPROCESSING:
            raise InputError(f"Unknown preprocessing {self.preprocessing!r}. Choose from: {', '.join(PREPROCESSING)}.")
