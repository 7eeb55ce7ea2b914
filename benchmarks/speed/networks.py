"""The networks of the peers' recipes, and networks drawn at random, which nothing was tuned to."""

import math

import numpy as np

import jaxdigits as jd
from jaxdigits.nn.zoo import normalized, pooled, residual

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
_AVERAGED = [x for n in (32, 64) for x in (jd.Conv(n, 3, "same"), jd.ReLU(), jd.AvgPool())]
_VGG = [(64, True), (128, False), (128, True), (256, False), (256, False)]
FLAX = {
    "tutorial": jd.Model((28, 28, 1), [*_AVERAGED, jd.Flatten(), jd.Dense(256), jd.ReLU(), jd.Dense(10)]),
    "resnet": jd.get_model("resnet"),
    "vgg": jd.Model(
        (32, 32, 3),
        [*(x for n, pool in _VGG for x in [*normalized(n), *[jd.MaxPool()] * pool]), jd.GlobalAvgPool(), jd.Dense(10)],
    ),
}
BATCHES = ((8, 20), (20, 64), (64, 160), (160, 400), (400, 1025))
WORK = 1e10  # multiplications in the forward passes of one timed run


def drawn(seed: int) -> tuple[dict[str, jd.Model], list[dict]]:
    """Ten networks by name, and their tasks: two for each range of batch sizes."""
    rng, models, tasks = np.random.default_rng(seed), {}, []
    for number, batches in enumerate(2 * BATCHES):
        models[name := f"drawn-{number}"], words = _draw(rng)
        batch, model = int(rng.integers(*batches)), models[name]
        work = batch * sum(
            math.prod(node.output_shape) * node.input_shape[-1] * getattr(node.layer, "size", 1) ** 2
            for node in model.nodes()
            if isinstance(node.layer, jd.Conv | jd.Dense)
        )
        title = f"{'x'.join(map(str, model.input_shape))}, {', '.join(words)}; batch {batch}"
        tasks.append({"title": title, "model": name, "batch": batch, "steps": int(np.clip(WORK / work, 3, 400))})
    return models, tasks


def _draw(rng: np.random.Generator) -> tuple[jd.Model, list[str]]:
    """Each stage may halve the image, by a pool or by a stride. Networks with normalisation have residual blocks."""
    shape = (side := int(rng.integers(16, 97)), side, int(rng.choice([1, 3])))
    filters, norm, layers, words = int(rng.integers(6, 33)), rng.random() < 0.4, [], []
    for _ in range(rng.integers(2, 5)):
        size, halve = int(rng.choice([3, 3, 5])), side > 24 or (side > 9 and rng.random() < 0.7)
        stride = 1 + (halve and rng.random() < 0.25)
        pool, padding = halve and stride == 1, "same" if side < 10 or rng.random() < 0.5 else "valid"
        layers += [jd.Conv(filters, size, padding, stride), *[jd.MaxPool()] * pool, *[jd.BatchNorm()] * norm, jd.ReLU()]
        words += [f"{filters}@{size}{'s' * (padding == 'same')}{'/2' * (stride > 1)}", *["pool"] * pool]
        words += ["norm"] * norm
        if norm and rng.random() < 0.3:
            layers, words = [*layers, *residual(filters)], [*words, "residual"]
        side = (side - (size - 1) * (padding == "valid")) // (1 + halve)
        filters = min(int(filters * rng.uniform(1, 2.2)), 128)
    hidden = int(rng.choice([32, 64, 128]))
    head = [jd.Flatten(), jd.Dense(hidden), jd.ReLU(), jd.Dense(10)]
    return jd.Model(shape, [*layers, *head]), [*words, f"dense {hidden}"]
