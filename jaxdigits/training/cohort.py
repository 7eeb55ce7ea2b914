"""The runs that one compiled call advances together: a single run, or a stack of seeds and settings."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jaxdigits.data.dataset import Split
from jaxdigits.errors import InputError
from jaxdigits.nn import batched
from jaxdigits.nn.layer import Params
from jaxdigits.nn.model import Model, init
from jaxdigits.nn.statistics import update_statistics
from jaxdigits.training.calls import ROWS, Agenda, Method, advance, advance_stack, start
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
        rates = np.array([recipe.learning_rate for recipe in recipes])
        words = np.array([np.random.SeedSequence(seed).generate_state(4).reshape(2, 2) for seed in seeds])
        params = [init(self.model, _keys(jax.device_put(each[0])), recipes[0].init) | given for each in words]
        if not params[0]:
            raise InputError("The model has no parameters to train.")
        states = [start(method, self.model, each) for each in params]
        if self.size == 1:
            self.models, self.rates, words, state = models[0], rates[0], words[0], states[0]
        else:
            self.models, self.rates = _stacked(models), rates[:, None]
            state = _stacked([_stacked([each] * len(recipes)) for each in states])._replace(step=np.int32(0))
        self.keys, self.state = _keys(self.team.put(words[..., 1, :])), self.team.put(state)

    def advance(self, state: TrainState, first: int, count: int) -> tuple[TrainState, np.ndarray, list[int]]:
        """Up to `count` steps from step `first`: the new state, their sums (steps, members, 2) and image counts."""
        images, labels, batches, fresh = self.feed.portion(first, count)
        count = len(fresh)
        factors = np.array([self.feed.table.factor(step) for step in range(first, first + count)])
        rates = _filled((self.rates * factors).astype(np.float32), -1)
        if batches is not None:
            batches = _filled(batches[0] if self.size == 1 else batches, -2)
        agenda = Agenda(count, batches, _filled(np.array(fresh, np.int32), -1), rates)
        call = advance if self.size == 1 else advance_stack
        state, sums = call(self.method, self.models, state, images, labels, self.keys, agenda)
        return state, np.asarray(self.team.own(sums)).reshape(self.size, ROWS, 2).swapaxes(0, 1)[:count], fresh

    def params(self, state: TrainState) -> list[Params]:
        """Each member's parameters, ready to evaluate with."""
        params, sample = self.team.own(state.params), self.feed.sample
        each = [params] if self.size == 1 else [_member(params, index) for index in np.ndindex(self.grid)]
        return [update_statistics(self.model, one, sample()) for one in each] if self.model.normalizes else each

    def score(self, params: Params, splits: Iterable[Split]) -> tuple[float, float]:
        """The loss, without L2 terms, and the accuracy in evaluation mode."""
        loss, right, count, smoothing = 0.0, 0, 0, self.method.label_smoothing
        for split in splits:
            logits = batched.logits(self.model, params, split.images).astype(np.float64)
            with np.errstate(invalid="ignore"):
                shifted = logits - logits.max(axis=1, keepdims=True)
                wanted = (1 - smoothing) * shifted[np.arange(len(split)), split.labels] + smoothing * shifted.mean(
                    axis=1
                )
                loss += float(np.sum(np.log(np.exp(shifted).sum(axis=1)) - wanted))
            right, count = right + int(np.sum(logits.argmax(axis=1) == split.labels)), count + len(split)
        return loss / count, right / count


def _model(recipe: Recipe) -> Model:
    assert recipe.model is not None
    return recipe.model


def _keys(words: jax.Array) -> jax.Array:
    """Keys from words that the host drew, which spares a compilation."""
    return jax.random.wrap_key_data(words, impl="threefry2x32")


def _filled(array: np.ndarray, axis: int) -> np.ndarray:
    """With zeros after the steps, up to `ROWS`."""
    shape = list(array.shape)
    shape[axis] = ROWS - shape[axis]
    return np.concatenate([array, np.zeros(shape, array.dtype)], axis)


def _stacked(trees: Sequence[Any]) -> Any:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def _member(params: Params, index: tuple[int, ...]) -> Params:
    return jax.device_put(jax.tree.map(lambda array: array[index], jax.device_get(params)))
