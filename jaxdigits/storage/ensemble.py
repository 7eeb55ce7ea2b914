"""Several classifiers that answer as one."""

from collections.abc import Iterable
from copy import replace
from dataclasses import dataclass, field

import numpy as np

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
        """The members must have the same classes, input shape and preprocessing."""
        if not (members := tuple(members)):
            raise InputError("An ensemble needs at least one member.")
        for number, member in enumerate(members, 1):
            check_single(member)
            for what, theirs in _interface(member).items():
                if theirs != _interface(members[0])[what]:
                    raise InputError(f"Member {number} of the ensemble differs from the first in its {what}.")
        first = members[0]
        record = dict(first.training)
        if pools := [member.training["pool"] for member in members if "pool" in member.training]:
            unseen = set.intersection(*(set(pool["held_out"]) for pool in pools))  # by every member
            record["pool"] = {"trained": pools[0]["trained"], "held_out": sorted(unseen)}
        return cls(first.model, first.params, first.class_names, first.preprocessing, record, members=members)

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
    return {
        "classes": member.class_names,
        "input shape": member.model.input_shape,
        "preprocessing": member.preprocessing,
    }
