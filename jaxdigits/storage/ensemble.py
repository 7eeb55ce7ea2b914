"""Several classifiers that answer as one."""

from collections.abc import Iterable
from copy import replace
from dataclasses import dataclass, field

import numpy as np

from jaxdigits.data.dataset import Split
from jaxdigits.data.scale import BYTES, UNIT
from jaxdigits.errors import InputError
from jaxdigits.storage.classifier import Classifier, check_classifier


@dataclass(frozen=True, eq=False, kw_only=True)
class Ensemble(Classifier):
    """The mean of the members' probabilities, for `predict` and `evaluate`. Make one with `Ensemble.of`.

    Its own `model` and `params` are the first member's.
    """

    members: tuple[Classifier, ...] = field(repr=False)

    @classmethod
    def of(cls, members: Iterable[Classifier]) -> Ensemble:
        """The members must have the same classes, input shape, preprocessing and scale of pixels."""
        if not (members := tuple(members)):
            raise InputError("An ensemble needs at least one member.")
        for number, member in enumerate(members, 1):
            check_single(member)
            for what, theirs in _interface(member).items():
                if theirs != _interface(members[0])[what]:
                    raise InputError(f"Member {number} of the ensemble differs from the first in its {what}.")
        first = members[0]
        shared = first.model, first.params, first.class_names, first.preprocessing, first.training
        return cls(*shared, reading=first.reading, members=members)

    def has_met(self, split: Split) -> tuple[np.ndarray, np.ndarray]:
        trained, held_out = np.any([member.has_met(split) for member in self.members], axis=0)
        return trained, held_out & ~trained

    def probabilities(self, inputs: np.ndarray) -> np.ndarray:
        return np.mean([member.probabilities(inputs) for member in self.members], axis=0)

    def in_precision(self, precision: str) -> Ensemble:
        return replace(self, members=tuple(member.in_precision(precision) for member in self.members))


def check_single(classifier: Classifier) -> None:
    """Raise `InputError` unless it is a classifier with one network."""
    check_classifier(classifier)
    if isinstance(classifier, Ensemble):
        raise InputError("This takes one model, not an ensemble. Pass one of its members.")


def _interface(member: Classifier) -> dict[str, object]:
    scale = member.reading.scale or BYTES
    return {
        "classes": member.class_names,
        "input shape": member.model.input_shape,
        "preprocessing": member.preprocessing,
        "scale of pixels": scale[:2] if scale[:2] != UNIT[:2] else BYTES[:2],
    }
