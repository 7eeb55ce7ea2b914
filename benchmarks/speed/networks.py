"""The networks of the peers' recipes, and networks drawn at random, which nothing was tuned to."""

import math

import numpy as np

import jaxdigits as jd
from jaxdigits.nn.zoo import normalized, pooled

_MUON = [(16, True), (32, True), (32, False), (64, True), (64, False)]
PEERS = {
    "record": jd.Model(
        (28, 28, 1),
        [*pooled(jd.Conv(24, 5)), *pooled(jd.Conv(32, 3)), jd.Flatten(), jd.Dense(256), jd.ReLU(), jd.Dense(10)],
    ),
    "muon": jd.Model(
        (32, 32, 3),
        [jd.Standardize(), *(x for n, pool in _MUON for x in normalized(n, pool=pool)), jd.Flatten(), jd.Dense(10)],
    ),
}
BATCHES = ((8, 20), (20, 64), (64, 160), (160, 400), (400, 1025))
WORK = 1e10  # multiplications in the forward passes of one timed run


def drawn(seed: int) -> tuple[dict[str, jd.Model], list[dict]]:
    """Five networks by name, and their tasks: one for each range of batch sizes."""
    rng, models, tasks = np.random.default_rng(seed), {}, []
    for number, batches in enumerate(BATCHES):
        models[name := f"drawn-{number}"], words = _draw(rng)
        batch, model = int(rng.integers(*batches)), models[name]
        work = batch * sum(
            math.prod(after) * before[-1] * getattr(layer, "size", 1) ** 2
            for layer, before, after in zip(model.layers, model.shapes, model.shapes[1:], strict=False)
            if isinstance(layer, jd.Conv | jd.Dense)
        )
        title = f"{'x'.join(map(str, model.input_shape))}, {', '.join(words)}; batch {batch}"
        tasks.append({"title": title, "model": name, "batch": batch, "steps": int(np.clip(WORK / work, 10, 400))})
    return models, tasks


def _draw(rng: np.random.Generator) -> tuple[jd.Model, list[str]]:
    shape = (side := int(rng.integers(16, 97)), side, int(rng.choice([1, 3])))
    filters, norm, layers, words = int(rng.integers(6, 33)), rng.random() < 0.3, [], []
    for _ in range(rng.integers(2, 5)):
        size, pool = int(rng.choice([3, 3, 5])), side > 24 or (side > 9 and rng.random() < 0.7)
        padding = "same" if side < 10 or rng.random() < 0.5 else "valid"
        layers += [jd.Conv(filters, size, padding), *[jd.MaxPool()] * pool, *[jd.BatchNorm()] * norm, jd.ReLU()]
        words += [f"{filters}@{size}{'s' * (padding == 'same')}", *["pool"] * pool, *["norm"] * norm]
        side = (side - (size - 1) * (padding == "valid")) // (1 + pool)
        filters = min(int(filters * rng.uniform(1, 2.2)), 128)
    hidden = int(rng.choice([32, 64, 128]))
    return jd.Model(shape, [*layers, jd.Flatten(), jd.Dense(hidden), jd.ReLU(), jd.Dense(10)]), [
        *words,
        f"dense {hidden}",
    ]
