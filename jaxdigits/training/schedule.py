"""A run's steps: how many there are, the learning rate at each, and when a record is made."""

import math

import numpy as np
import optax
from jax import Array, lax

from jaxdigits.training.recipe import Recipe, ScheduleName

MIN_RECORDS, MAX_RECORDS = 10, 100

# The share of the peak rate. All but "inverse-time" count in thousandths of a round, so they suit a run of any length.
SCHEDULES: dict[ScheduleName, optax.Schedule] = {
    "constant": optax.linear_schedule(1, 1, 1000),
    "linear": optax.join_schedules([optax.linear_schedule(0, 1, 100), optax.linear_schedule(1, 0, 900)], [100]),
    "steps": optax.piecewise_constant_schedule(1.0, {600: 0.1, 850: 0.1}),
    "inverse-time": lambda step: 1 / (1 + 1e-6 * step),
}


def rate_shares(schedule: Array, progress: Array) -> Array:
    """The schedule of that index in `SCHEDULES`, at `progress` (steps,). Any of them shares one compilation."""
    return lax.select_n(schedule, *(each(progress).astype(progress.dtype) for each in SCHEDULES.values()))


class Schedule:
    """The steps of a settled `recipe` over `num_images`. Each round is twice as long as the one before."""

    def __init__(self, recipe: Recipe, num_images: int) -> None:
        assert recipe.epochs is not None
        self.name, self.num_images = recipe.schedule or "constant", num_images
        self.batch_size = num_images if recipe.batch_size == "full" else min(int(recipe.batch_size), num_images)
        self.steps_per_epoch = -(-num_images // self.batch_size)
        self.first_round = max(1, math.ceil(round(recipe.epochs * self.steps_per_epoch, 6)))
        self.steps = self.first_round * (2**recipe.rounds - 1)

    def round(self, step: int) -> tuple[int, int]:
        """The first step and the length of the round that holds `step`."""
        length = self.first_round << ((step // self.first_round + 1).bit_length() - 1)
        return length - self.first_round, length

    def progress(self, step: int) -> float:
        """What the run's entry in `SCHEDULES` takes for this step."""
        start, length = self.round(step)
        return step if self.name == "inverse-time" else 1000 * (step - start + 0.5) / length

    def num_valid(self, steps: range) -> np.ndarray:
        """How many images of each step count in the metrics. An epoch's last batch is filled up with repeats."""
        return np.minimum(self.batch_size, self.num_images - np.array(steps) % self.steps_per_epoch * self.batch_size)

    def next_record(self, step: int) -> int:
        """The step count at the next record. Records fall on whole epochs if a round has ten or more."""
        (start, length), epoch = self.round(step), self.steps_per_epoch
        if length >= MIN_RECORDS * epoch:
            every = epoch * math.ceil(length / epoch / MAX_RECORDS)
        else:
            every = min(epoch, math.ceil(length / MIN_RECORDS))
        return min((step // every + 1) * every, start + length)
