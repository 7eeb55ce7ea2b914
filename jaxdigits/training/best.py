"""Early stopping: the parameters that scored best on the validation images, and when the patience runs out.

For stacked runs, each array has the stack's axes first, and each run is judged by itself.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxdigits.nn.params import Params


class Best(NamedTuple):
    """The best `params` so far, with their statistics, and their record's `step`, validation `accuracy` and `loss`."""

    params: Params
    step: np.ndarray
    accuracy: np.ndarray
    loss: np.ndarray

    @classmethod
    def of(cls, params: Params, record: Mapping[str, Any]) -> Best:
        """The parameters of one record. With a loss that is not finite, any others are better."""
        accuracy, loss = np.array(record["validation_accuracy"]), np.array(record["validation_loss"])
        finite, step = np.isfinite(loss), np.full(loss.shape, record["step"])
        return cls(params, step, np.where(finite, accuracy, -1), np.where(finite, loss, np.inf))

    def updated(self, new: Best, monitor: str, stopped: np.ndarray) -> Best:
        """`new` for the runs that have improved and not `stopped`. Of two equal accuracies, the lower loss wins."""
        improved = new.loss < self.loss
        if monitor == "accuracy":
            improved = np.where(new.accuracy == self.accuracy, improved, new.accuracy > self.accuracy)
        improved &= ~stopped

        def choose(newer: np.ndarray, older: np.ndarray) -> np.ndarray:
            return np.where(improved.reshape(improved.shape + (1,) * (newer.ndim - improved.ndim)), newer, older)

        return jax.tree.map(choose, new, self)

    def has_stalled(self, step: int, patience: float) -> np.ndarray:
        """Whether, at the record of `step`, `patience` steps have brought no improvement."""
        return step - self.step >= patience
