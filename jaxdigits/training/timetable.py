"""What each step of a run does: its images, its learning rate, and whether a record follows it.

All of it follows from the seed and the step number, on the host, so no setting here causes a compilation.
"""

import math
from functools import lru_cache

import numpy as np

from jaxdigits.training.recipe import Recipe

WARMUP = 0.1
INVERSE_TIME_DECAY = 1e-6
FEWEST_RECORDS, MOST_RECORDS = 10, 100


class Timetable:
    """The steps of `recipe` over the images numbered `members`."""

    def __init__(self, recipe: Recipe, members: np.ndarray, seed: int) -> None:
        assert recipe.epochs is not None
        self.recipe, self.members = recipe, members
        self.batch_size = len(members) if recipe.batch_size == "full" else min(int(recipe.batch_size), len(members))
        self.per_epoch = -(-len(members) // self.batch_size)
        self.first_round = max(1, math.ceil(round(recipe.epochs * self.per_epoch, 6)))
        self.steps = self.first_round * (2**recipe.rounds - 1)
        self._order = lru_cache(1)(lambda epoch: np.random.default_rng([seed, epoch]).permutation(members))

    def batch(self, step: int) -> np.ndarray:
        """The images of a step. An epoch's last batch is filled up with the images that began the epoch."""
        epoch, turn = divmod(step, self.per_epoch)
        return self._order(epoch).take(turn * self.batch_size + np.arange(self.batch_size), mode="wrap")

    def fresh(self, step: int) -> int:
        """How many of the step's images are new in this epoch. Only they count in the metrics."""
        return min(self.batch_size, len(self.members) - step % self.per_epoch * self.batch_size)

    def round(self, step: int) -> tuple[int, int]:
        """The first step and the length of the round that holds `step`."""
        length = self.first_round << ((step // self.first_round + 1).bit_length() - 1)
        return length - self.first_round, length

    def factor(self, step: int) -> float:
        """The step's share of the peak learning rate."""
        start, length = self.round(step)
        done = (step - start + 0.5) / length
        factors = {
            "constant": 1.0,
            "linear": min(done / WARMUP, (1 - done) / (1 - WARMUP)),
            "steps": 0.1 ** ((done > 0.6) + (done > 0.85)),
            "inverse-time": 1 / (1 + INVERSE_TIME_DECAY * step),
        }
        return factors[self.recipe.schedule]

    def next_record(self, step: int) -> int:
        """The step count at the next record. Records fall on whole epochs if a round has ten or more."""
        start, length = self.round(step)
        if length >= FEWEST_RECORDS * self.per_epoch:
            every = self.per_epoch * math.ceil(length / self.per_epoch / MOST_RECORDS)
        else:
            every = min(self.per_epoch, math.ceil(length / FEWEST_RECORDS))
        return min((step // every + 1) * every, start + length)
