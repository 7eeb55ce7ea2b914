"""A run's steps: how many there are, the learning rate at each, and when a record is made."""

import math
from copy import replace
from functools import cached_property

import jax
import numpy as np
import optax
from jax import Array, lax

from jaxdigits.errors import SettingError
from jaxdigits.training.recipe import Recipe, Shares

MIN_RECORDS, MAX_RECORDS = 10, 100

# The share of the peak rate. The first four count in thousandths of a round, so they suit a run of any length.
SCHEDULES: dict[str, optax.Schedule] = {
    "constant": optax.linear_schedule(1, 1, 1000),
    "linear": optax.join_schedules([optax.linear_schedule(0, 1, 100), optax.linear_schedule(1, 0, 900)], [100]),
    "cosine": optax.cosine_decay_schedule(1.0, 1000),
    "steps": optax.piecewise_constant_schedule(1.0, {600: 0.1, 850: 0.1}),
    "inverse-time": lambda step: 1 / (1 + 1e-6 * step),
    "own": lambda share: share,  # a user's schedule is worked out beforehand
}


def rate_shares(schedule: Array, progress: Array) -> Array:
    """The schedule of that index in `SCHEDULES`, at `progress` (steps,). Any of them shares one compilation."""
    return lax.select_n(schedule, *(each(progress).astype(progress.dtype) for each in SCHEDULES.values()))


def with_peak_rate(recipe: Recipe, steps: int) -> Recipe:
    """The recipe with any optax schedule split into its peak over so many `steps`, and the shares of that."""
    if not callable(recipe.schedule) or isinstance(recipe.schedule, Shares):
        return recipe
    peak = float(str(_rates(recipe.schedule, steps).max()))  # 0.01, and not its float32 neighbour
    return replace(recipe, learning_rate=peak, schedule=Shares(recipe.schedule, peak or 1))


def _rates(schedule: optax.Schedule, steps: int) -> np.ndarray:
    try:
        rates = np.asarray(jax.vmap(schedule)(np.arange(steps, dtype=np.int32)), np.float32)
    except jax.errors.JAXTypeError, jax.errors.TracerIntegerConversionError:  # it is plain Python, with an `if`, say
        rates = np.array([*map(schedule, range(steps))], np.float32)
    if rates.shape != (steps,):
        raise SettingError("A schedule must give one number, the learning rate, for a step.")
    if len(bad := np.flatnonzero(~((rates >= 0) & np.isfinite(rates)))):
        raise SettingError(f"The schedule gives {rates[bad[0]]:g} at step {bad[0]}. A learning rate is zero or more.")
    return rates


class Schedule:
    """The steps of a settled `recipe` over `num_images`. Each round is twice as long as the one before.

    One pass over the images takes `num_batches` steps. So does an epoch, unless `steps_per_epoch` is given.
    """

    def __init__(self, recipe: Recipe, num_images: int, steps_per_epoch: int | None = None) -> None:
        assert recipe.epochs is not None
        self.recipe, self.num_images = recipe, num_images
        self.name = "own" if callable(recipe.schedule) else recipe.schedule or "constant"
        self.batch_size = num_images if recipe.batch_size == "full" else min(int(recipe.batch_size), num_images)
        self.num_batches = -(-num_images // self.batch_size)
        self.steps_per_epoch = steps_per_epoch or self.num_batches
        self.first_round = max(1, math.ceil(round(recipe.epochs * self.steps_per_epoch, 6)))
        self.steps = self.first_round * (2**recipe.rounds - 1)
        self.patience = round((recipe.patience or math.inf) * self.steps_per_epoch, 6)  # in steps

    @cached_property
    def own_shares(self) -> np.ndarray:
        """What a user's schedule gives at each step. It is empty for a named one."""
        return _rates(self.recipe.schedule, self.steps) if callable(self.recipe.schedule) else np.zeros(0, np.float32)

    def round(self, step: int) -> tuple[int, int]:
        """The first step and the length of the round that holds `step`."""
        length = self.first_round << ((step // self.first_round + 1).bit_length() - 1)
        return length - self.first_round, length

    def progress(self, step: int) -> float:
        """What the run's entry in `SCHEDULES` takes for this step."""
        if self.name == "own":
            return self.own_shares[step]
        start, length = self.round(step)
        return step if self.name == "inverse-time" else 1000 * (step - start + 0.5) / length

    def num_valid(self, steps: range) -> np.ndarray:
        """How many images of each step count in the metrics. The last batch of a pass is filled up with repeats."""
        return np.minimum(self.batch_size, self.num_images - np.array(steps) % self.num_batches * self.batch_size)

    def next_record(self, step: int) -> int:
        """The step count at the next record. Records fall on whole epochs if a round has ten or more.

        A run that keeps its best parameters skips no epoch.
        """
        (start, length), epoch = self.round(step), self.steps_per_epoch
        if length >= MIN_RECORDS * epoch:
            every = epoch if self.recipe.keeps_best else epoch * math.ceil(length / epoch / MAX_RECORDS)
        else:
            every = min(epoch, math.ceil(length / MIN_RECORDS))
        return min((step // every + 1) * every, start + length)
