"""The runs that one compiled call advances together: a single run, or a stack of seeds and settings."""

from collections.abc import Iterable, Sequence
from copy import replace
from functools import partial
from typing import Any

import jax
import numpy as np

from jaxdigits.data.dataset import Split
from jaxdigits.nn import batched
from jaxdigits.nn.forward import apply
from jaxdigits.nn.layer import Params
from jaxdigits.nn.model import Model
from jaxdigits.nn.statistics import update_statistics
from jaxdigits.training.calls import ROWS, Agenda, Method, advance, advance_stack, as_key, compiled, start
from jaxdigits.training.feeds import Feed
from jaxdigits.training.recipe import Recipe
from jaxdigits.training.step import TrainState


class Cohort:
    """Member m has seed m // len(recipes) and recipe m % len(recipes). Recipes differ only in traced settings.

    `given` parameters take the place of fresh ones.
    """

    def __init__(
        self, recipes: Sequence[Recipe], seeds: Sequence[int], feed: Feed, method: Method, given: Params
    ) -> None:
        self.feed, self.method, self.team = feed, method, feed.team
        self.size, self.grid = len(seeds) * len(recipes), (len(seeds), len(recipes))
        self.model = _model(recipes[0])
        models = [replace(_model(recipe), precision=recipe.precision) for recipe in recipes]
        rates: np.ndarray = np.array([recipe.learning_rate for recipe in recipes])
        words: np.ndarray = np.array([np.random.SeedSequence(seed).generate_state(4).reshape(2, 2) for seed in seeds])
        begin = compiled(start, self.team.device.platform)
        states = [begin((method, recipes[0].init), self.model, each[0], given) for each in words]
        if self.size == 1:
            self.models, self.rates, words, state = models[0], rates[0], words[0], states[0]
        else:
            self.models, self.rates = _stacked(models), rates[:, None]
            state = replace(_stacked([_stacked([each] * len(recipes)) for each in states]), step=np.int32(0))
        self.keys, self.state = as_key(self.team.put(words[..., 1, :])), self.team.put(state)

    def advance(self, state: TrainState, first: int, count: int) -> tuple[TrainState, np.ndarray, list[int]]:
        """Up to `count` steps from step `first`: the new state, their sums (steps, members, 2) and image counts."""
        images, labels, batches, fresh = self.feed.portion(first, count)
        count = len(fresh)
        factors = np.array([self.feed.table.factor(step) for step in range(first, first + count)])
        rates = _filled((self.rates * factors).astype(np.float32), -1)
        if batches is not None:
            batches = _filled(batches[0] if self.size == 1 else batches, -2)
        agenda = Agenda(count, batches, _filled(np.array(fresh, np.int32), -1), rates)
        call = compiled(advance if self.size == 1 else advance_stack, self.team.device.platform)
        state, sums = call(self.method, self.models, state, images, labels, self.keys, agenda)
        return state, np.asarray(self.team.own(sums)).reshape(self.size, ROWS, 2).swapaxes(0, 1)[:count], fresh

    def params(self, state: TrainState) -> list[Params]:
        """Each member's parameters, ready to evaluate with."""
        params = self.team.own(state.params)
        each = [params] if self.size == 1 else [_member(params, index) for index in np.ndindex(self.grid)]
        if not self.model.normalizes:
            return each
        sample = self.feed.sample()
        return [update_statistics(self.model, one, sample) for one in each]

    def logits(self, params: Sequence[Params], images: np.ndarray) -> np.ndarray:
        """(members, N, classes) in evaluation mode."""
        if len(params) == 1:
            return batched.logits(self.model, params[0], images)[None]
        stack = jax.device_put(_stacked(params))
        return batched.in_batches(self.model, partial(_apply_stack, self.model, stack), images).swapaxes(0, 1)

    def scores(self, params: Sequence[Params], splits: Iterable[Split]) -> list[list[float]]:
        """Each member's loss, without L2 terms, and its accuracy."""
        totals, count = np.zeros((len(params), 2)), 0
        for split in splits:
            totals += self.totals(self.logits(params, split.images), split.labels)
            count += len(split)
        return (totals / count).tolist()

    def totals(self, logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """(members, 2): the summed loss and the right answers, from `logits` (members, N, classes)."""
        logits, smoothing = np.moveaxis(logits, 2, 0).copy(), self.method.label_smoothing  # sums run along rows
        with np.errstate(invalid="ignore"):
            logits -= logits.max(axis=0)
            own = np.take_along_axis(logits, labels[None, None], axis=0)[0]
            losses = np.log(np.exp(logits).sum(axis=0)) - (1 - smoothing) * own - smoothing * logits.mean(axis=0)
        earlier = np.arange(len(logits))[:, None, None] < labels  # of equal logits, the first is the answer
        right = (own == 0) & ~((logits == 0) & earlier).any(axis=0)
        return np.stack([losses, right]).sum(axis=2, dtype=np.float64).T


@jax.jit
def _apply_stack(model: Model, params: Params, images: jax.Array) -> jax.Array:
    return jax.vmap(lambda each: apply(model, each, images), out_axes=1)(params)


def _model(recipe: Recipe) -> Model:
    assert recipe.model is not None
    return recipe.model


def _filled(array: np.ndarray, axis: int) -> np.ndarray:
    """With zeros after the steps, up to `ROWS`."""
    shape = list(array.shape)
    shape[axis] = ROWS - shape[axis]
    return np.concatenate([array, np.zeros(shape, array.dtype)], axis)


def _stacked(trees: Sequence[Any]) -> Any:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def _member(params: Params, index: tuple[int, ...]) -> Params:
    return jax.tree.map(lambda array: np.asarray(array)[index], params)
