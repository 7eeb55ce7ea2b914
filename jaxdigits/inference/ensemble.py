"""Several classifiers that answer as one."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxdigits.data.dataset import Split
from jaxdigits.data.scale import BYTES, UNIT
from jaxdigits.errors import InputError
from jaxdigits.inference.classifier import Classifier

type Predictor = Classifier | Ensemble  # what `predict` and `evaluate` take


def _shared(name: str) -> Any:
    """An attribute in which all members agree."""
    return property(lambda self: getattr(self.members[0], name))


@dataclass(frozen=True, eq=False, repr=False)
class Ensemble:
    """The mean of the members' probabilities, for `predict` and `evaluate`.

    The members must have the same classes, input shape, preprocessing and scale of pixels.

    >>> jd.Ensemble.of([classifier, classifier])
    Ensemble(2 members, 10 classes)
    """

    members: tuple[Classifier, ...]

    class_names = _shared("class_names")
    input_shape = _shared("input_shape")
    preprocessing = _shared("preprocessing")
    reading = _shared("reading")

    def __post_init__(self) -> None:
        if not self.members:
            raise InputError("An ensemble needs at least one member.")
        for number, member in enumerate(self.members, 1):
            check_single(member)
            for what, theirs in _interface(member).items():
                if theirs != _interface(self.members[0])[what]:
                    raise InputError(f"Member {number} of the ensemble differs from the first in its {what}.")

    def __repr__(self) -> str:
        return f"Ensemble({len(self.members)} members, {len(self.class_names)} classes)"

    @classmethod
    def of(cls, members: Iterable[Classifier]) -> Ensemble:
        return cls(tuple(members))

    def probabilities(self, inputs: np.ndarray) -> np.ndarray:
        """(N, classes) for `inputs` (N, H, W, C) that are in the members' form already."""
        return np.mean([member.probabilities(inputs) for member in self.members], axis=0)

    def has_met(self, split: Split) -> tuple[np.ndarray, np.ndarray]:
        """Masks (N,) of the images that any member was trained on, and of the others that one held out."""
        trained, held_out = np.any([member.has_met(split) for member in self.members], axis=0)
        return trained, held_out & ~trained


def members_of(predictor: Predictor) -> tuple[Classifier, ...]:
    """Its classifiers. Raise `InputError` for anything else, such as a `Model` without its parameters."""
    if not isinstance(predictor, Classifier | Ensemble):
        raise InputError("This takes a Run, a loaded model or Classifier(model, params, class_names).")
    return predictor.members if isinstance(predictor, Ensemble) else (predictor,)


def check_single(predictor: Predictor) -> Classifier:
    """Return it if it is one classifier, and raise `InputError` if not."""
    if isinstance(predictor, Ensemble):
        raise InputError("This takes one model, not an ensemble. Pass one of its members.")
    return members_of(predictor)[0]


def _interface(member: Classifier) -> dict[str, object]:
    scale = member.reading.scale or BYTES
    return {
        "classes": member.class_names,
        "input shape": member.input_shape,
        "preprocessing": member.preprocessing,
        "scale of pixels": scale[:2] if scale[:2] != UNIT[:2] else BYTES[:2],
    }
