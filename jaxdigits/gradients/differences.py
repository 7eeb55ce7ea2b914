"""Central differences that tell a wrong slope from a kink."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

STEP = 1e-6
ROUNDING = 1e-14  # a generous bound on a float64 loss's error, relative to its scale


class Probe(NamedTuple):
    """The slope along one direction, and how far it may be off for want of smoothness."""

    slope: float
    roughness: float = 0.0


class Prober:
    """Slopes of `function` near `point`, one array among its arguments. `scale` is the size of its value."""

    def __init__(self, function: Callable[[np.ndarray], float], point: np.ndarray, value: float, scale: float) -> None:
        self.function, self.point, self.value = function, point, value
        self.step = STEP * max(1.0, float(np.sqrt(np.mean(point**2))))
        self.noise = ROUNDING * scale / self.step

    def probe(self, direction: np.ndarray, expected: float, allowed: float) -> Probe:
        """Two evaluations, and only if their slope is not the expected one, two more to look for a kink.

        A smooth function has the same slope over both steps, and four times the bend over twice the step.
        """
        slope, bend = self._central(direction, self.step)
        if abs(slope - expected) < allowed:
            return Probe(slope)
        wide_slope, wide_bend = self._central(direction, 2 * self.step)
        return Probe(slope, abs(wide_slope - slope) + abs(wide_bend - 4 * bend) / self.step)

    def _central(self, direction: np.ndarray, step: float) -> tuple[float, float]:
        above, below = (self.function(self.point + side * step * direction) for side in (1, -1))
        return (above - below) / (2 * step), above + below - 2 * self.value


def directions(shape: tuple[int, ...], entries: Iterable[int], rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Unit vectors along the given flat entries, then a random one that moves every entry."""
    size = math.prod(shape)
    for entry in entries:
        yield np.eye(1, size, entry).reshape(shape)
    yield rng.choice((-1, 1), shape) / math.sqrt(size)
