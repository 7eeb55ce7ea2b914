"""Gradients of the four reference networks on real digits.

oracle   logits and gradients against PyTorch, in float64 on the same weights
float32  jax.grad on the tuned path against the manual gradient, over fresh seeds
alarms   false alarms of check_gradients over seeds, fresh and trained
speed    `jaxdigits gradcheck` beside torch.autograd.gradcheck in both of its modes
"""

import argparse
import statistics
import tempfile
import time
from functools import partial

import jax
import numpy as np
import torch
from common import print_machine, run_python, spread
from torch_twin import REFERENCE, images_to_torch, to_torch, twin, twin_loss

import jaxdigits as jd
from jaxdigits.gradients.diagnosis import relative_error

PARTS = {"kernel": "weight", "bias": "bias"}
PROBED_SECONDS = 3


def digits(model: jd.Model, count: int = 2000) -> jd.Dataset:
    train = jd.load_data("mnist").train
    return jd.load_data((train.images[:count], train.labels[:count] % model.classes), shape=model.input_shape)


def in_torch(model: jd.Model, count: int) -> tuple:
    """float64 parameters and a batch, then the PyTorch network and its loss as a function of its weights."""
    params, train = jax.tree.map(np.float64, jd.init(model, jax.random.key(0))), digits(model).train
    images, labels, network = train.images[:count] / 255, train.labels[:count], twin(model, params).eval()
    loss = partial(twin_loss, model, network, images=images_to_torch(images), labels=torch.tensor(labels).long())
    return params, images, labels, network, loss


def oracle(model: jd.Model, _: str) -> str:
    params, images, labels, network, loss = in_torch(model, 8)
    loss(weights := dict(network.named_parameters())).backward()
    with jax.enable_x64(True):
        logits, grads = np.asarray(jd.apply(model, params, images)), jd.manual_grad(model, params, images, labels)
    worst = max(
        relative_error(to_torch(grads[name][ours]).numpy(), weights[f"{name}.{theirs}"].grad.numpy())
        for name in params
        for ours, theirs in PARTS.items()
    )
    return (
        f"logits {relative_error(logits, network(images_to_torch(images)).detach().numpy()):.0e}, gradients {worst:.0e}"
    )


def float32(model: jd.Model, _: str) -> str:
    train, auto, worst = digits(model).train, jax.jit(jax.grad(jd.loss, argnums=1)), []
    for seed in range(arguments.seeds):
        batch = train.take(np.random.default_rng(seed).permutation(len(train))[:32])
        given = model, jd.init(model, jax.random.key(seed)), batch.images, batch.labels
        pair = jax.device_get((auto(*given), jd.manual_grad(*given)))
        worst.append(max(jax.tree.leaves(jax.tree.map(relative_error, *pair))))
    over = sum(error >= 1e-3 for error in worst)
    return f"worst array: median {statistics.median(worst):.0e}, largest {max(worst):.0e}, {over} over 1e-3"


def alarms(model: jd.Model, _: str) -> str:
    """The trained network is one run. Each seed draws its images and dropout masks, and the fresh parameters."""
    data, found = digits(model), {"fresh": 0, "trained": 0}
    run = jd.fit(jd.Recipe(model=model, epochs=3, batch_size=64), data)
    for seed in range(arguments.seeds):
        batch, key = data.train.take(np.random.default_rng(seed).permutation(len(data.train))[:2]), jax.random.key(seed)
        for state, params in (("fresh", jd.init(model, key)), ("trained", run.params)):
            found[state] += not jd.check_gradients(model, params, batch.images, batch.labels, key=key).ok
    return f"{found} in {arguments.seeds} seeds each; trained to {run.validation_accuracy:.0%}"


def speed(model: jd.Model, name: str) -> str:
    ours = []
    for _ in range(3):
        with tempfile.TemporaryDirectory() as cache:
            ours.append(
                run_python("-m", "jaxdigits", "gradcheck", "--model", name, "--json", JAXDIGITS_CACHE=cache).seconds
            )
    *_, network, loss = in_torch(model, 4)
    weights = {key: weight.detach().contiguous().requires_grad_() for key, weight in network.named_parameters()}
    began = time.perf_counter()
    passed = torch.autograd.gradcheck(
        lambda *each: loss(dict(zip(weights, each, strict=True))),
        tuple(weights.values()),
        fast_mode=True,
        raise_exception=False,
    )
    fast, calls, began = time.perf_counter() - began, 0, time.perf_counter()
    with torch.no_grad():  # the default mode evaluates the loss twice for every parameter
        while time.perf_counter() - began < PROBED_SECONDS:
            loss(weights)
            calls += 1
    slow = (time.perf_counter() - began) / calls * 2 * sum(weight.numel() for weight in weights.values())
    theirs = f"fast mode {fast:.2f} s (passed: {passed}), default mode {slow:,.0f} s (extrapolated)"
    return f"ours {spread(ours, digits=1)} s; PyTorch {theirs}"


MEASURES = {measure.__name__: measure for measure in (oracle, float32, alarms, speed)}
parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("measure", choices=MEASURES)
parser.add_argument("--seeds", type=int, default=100)
parser.add_argument("--models", nargs="+", default=REFERENCE)
arguments = parser.parse_args()
print_machine("torch")
for name in arguments.models:
    print(f"{name}: {MEASURES[arguments.measure](jd.get_model(name), name)}", flush=True)
