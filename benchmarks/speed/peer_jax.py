"""Plain JAX: `lax` convolution and pooling, `jax.random.bernoulli` dropout, and one compiled call for each step."""

from collections.abc import Callable
from functools import partial

import jax
import numpy as np
import optax
from tasks import SCORING_BATCH, Task, Timed

import jaxdigits as jd
from jaxdigits.storage import architecture


class UsualDropout(jd.Layer):
    rate: float

    def forward(self, params: dict, x: jax.Array, key: jax.Array | None) -> jax.Array:
        return x if key is None else x * jax.random.bernoulli(key, 1 - self.rate, x.shape) / (1 - self.rate)


def train(task: Task) -> Timed:
    model = architecture.from_json(task.network, ())
    layers = [UsualDropout(layer.rate) if isinstance(layer, jd.Dropout) else layer for layer in model.layers]
    return loop(task, jd.Model(model.input_shape, layers), jax.grad(partial(jd.loss, tuned=False), argnums=1))


def loop(task: Task, model: jd.Model, gradient: Callable) -> Timed:
    """A user's own loop, with optax."""
    (mean, spread), data, rates = task.moments, jax.device_put(task.split()), jax.device_put(task.rates())
    optimizer = optax.sgd(0.01) if task.method == "sgd" else optax.adam(lambda step: rates[step], *task.betas)
    test = task.split("test") if task.scored else None

    @partial(jax.jit, donate_argnums=0)
    def step(state: tuple, data: tuple, index: jax.Array) -> tuple:
        params, moments, (key, now) = *state[:2], jax.random.split(state[2])
        grads = gradient(model, params, (data[0][index].astype(float) - mean) / spread, data[1][index], key=now)
        updates, moments = optimizer.update(grads, moments)
        return optax.apply_updates(params, updates), moments, key

    def run(seed: int) -> float | None:
        params = jd.init(model, key := jax.random.key(seed), "glorot")
        state = params, optimizer.init(params), key
        for index in task.batches(len(data[1]), seed):
            state = step(state, data, index)
        params = jax.block_until_ready(state)[0]
        if not test:
            return None
        images = np.split((test[0].astype(np.float32) - mean) / spread, len(test[0]) // SCORING_BATCH)
        return float(
            np.mean(np.concatenate([jd.apply(model, params, x, tuned=False) for x in images]).argmax(1) == test[1])
        )

    return run
