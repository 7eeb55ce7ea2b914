"""One float32 SGD step of each reference CNN at batch 128, in a user's own loop: one compiled call a step.

Plain JAX is the same network from `lax` convolution and pooling and `jax.random.bernoulli` dropout.
"""

import statistics
from collections.abc import Callable
from functools import partial

import jax
import numpy as np
import torch
from common import interleave, print_machine, spread
from torch_twin import REFERENCE, images_to_torch, twin, twin_loss

import jaxdigits as jd

BATCH, STEPS, REPEATS, RATE = 128, 4, 7, 0.01


class UsualDropout(jd.Layer):
    rate: float

    def forward(self, params: dict, x: jax.Array, key: jax.Array) -> jax.Array:
        return x * jax.random.bernoulli(key, 1 - self.rate, x.shape) / (1 - self.rate)


def jax_steps(model: jd.Model, params: dict, batch: tuple, tuned: bool) -> Callable[[], object]:
    @partial(jax.jit, donate_argnums=0)
    def step(params: dict, key: jax.Array, images: jax.Array, labels: jax.Array) -> tuple[dict, jax.Array]:
        key, now = jax.random.split(key)
        grads = jax.grad(jd.loss, argnums=1)(model, params, images, labels, key=now, tuned=tuned)
        return jax.tree.map(lambda p, g: p - RATE * g, params, grads), key

    state, batch = [jax.tree.map(jax.numpy.array, params), jax.random.key(0)], jax.device_put(batch)

    def run() -> None:
        for _ in range(STEPS):
            state[:] = step(*state, *batch)
        jax.block_until_ready(state)

    return run


def torch_steps(model: jd.Model, params: dict, batch: tuple) -> Callable[[], object]:
    network, images, labels = twin(model, params), images_to_torch(batch[0]), torch.tensor(batch[1])
    optimizer, weights = torch.optim.SGD(network.parameters(), RATE, fused=True), dict(network.named_parameters())

    def run() -> None:
        for _ in range(STEPS):
            optimizer.zero_grad()
            twin_loss(model, network, weights, images, labels).backward()
            optimizer.step()

    return run


print_machine("torch")
rng = np.random.default_rng(0)
for name in REFERENCE[1:]:
    model = jd.get_model(name)
    plain = jd.Model(
        model.input_shape, [UsualDropout(x.rate) if isinstance(x, jd.Dropout) else x for x in model.layers]
    )
    params = jd.init(model, jax.random.key(0))
    batch = rng.random((BATCH, *model.input_shape), np.float32), rng.integers(model.classes, size=BATCH)
    contenders = {
        "jaxdigits": jax_steps(model, params, batch, tuned=True),
        "plain JAX": jax_steps(plain, params, batch, tuned=False),
        "PyTorch": torch_steps(model, params, batch),
    }
    seconds = interleave(contenders, REPEATS)
    for contender, times in seconds.items():
        ratio = statistics.median(times) / statistics.median(seconds["jaxdigits"])
        print(f"{name}, {contender}: {spread(times, 1000 / STEPS, 1)} ms, {ratio:.2f} times ours", flush=True)
