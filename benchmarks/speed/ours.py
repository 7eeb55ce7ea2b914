"""jaxdigits as a contender, and the files that all contenders read."""

import json
import os
import platform
import re
from contextlib import suppress
from importlib.metadata import distributions
from pathlib import Path

import jax
import numpy as np
from networks import FLAX, PEERS, drawn
from peer_jax import loop
from tasks import Task, Timed

import jaxdigits as jd
from jaxdigits.storage import architecture

PACKAGES = ("jax", "torch", "keras", "tensorflow", "tensorflow-cpu", "onnxruntime", "numpy")


def set_up(task: Task) -> None:
    """What a user would call first."""
    if task.keep_memory:
        jd.keep_memory()
    if task.per_core:
        jax.config.update("jax_num_cpu_devices", min(1 << ((os.process_cpu_count() or 1).bit_length() - 1), 8))


def recipe(task: Task) -> Timed:
    data = jd.load_data(task.split(), test=task.split("test"))
    return lambda seed: jd.evaluate(jd.fit(jd.get_recipe(task.data), data, seed=seed), data).accuracy


def fit(task: Task) -> Timed:
    data = jd.load_data(task.split(), test=task.split("test"))
    settings = jd.Recipe(
        model=architecture.from_json(task.network, ()),
        optimizer=jd.Optimizer(task.method, 0.9 if task.method == "adam" else 0),
        learning_rate=0.01,
        schedule="constant",
        epochs=task.steps / -(-len(data.train) // task.batch),
        batch_size=task.batch,
        precision=task.precision,
    )

    def run(seed: int) -> float | None:
        trained = jd.fit(settings, data, seed=seed)
        assert trained.training["steps"] == task.steps, trained.stop_reason
        return jd.evaluate(trained, data).accuracy if task.scored else None

    return run


def own_loop(task: Task) -> Timed:
    return loop(task, architecture.from_json(task.network, ()), jax.grad(jd.loss, argnums=1))


def manual_loop(task: Task) -> Timed:
    return loop(task, architecture.from_json(task.network, ()), jd.manual_grad)


def accelerated(task: Task) -> Timed:
    import peer_flax

    return peer_flax.train(task, jd.accelerate)


def predict(task: Task) -> Timed:
    classifier, images = _untrained(task.model).in_precision(task.precision), task.split("test")[0][: task.batch]

    def run(_: int) -> None:
        for _ in range(task.steps):
            jd.predict(classifier, images)

    return run


def prepare(task: Task) -> dict:
    """Write the networks and the data, and describe the machine."""
    folder, (models, settings) = Path(task.folder), drawn(task.draw)
    models |= PEERS | FLAX | {name: jd.get_model(name) for name in ("mlp", "lenet", "svhn-cnn", "face-cnn")}
    for name, model in models.items():
        (folder / f"{name}.json").write_text(json.dumps(architecture.to_json(model)), "utf-8")
    (folder / "drawn.json").write_text(json.dumps(settings), "utf-8")
    for name, data in {
        "mnist": jd.load_data("mnist"),
        "svhn": jd.load_data(task.svhn) if task.svhn else _noise(),
    }.items():
        for part, split in {"train": data.train, "test": data.test}.items():
            np.save(folder / f"{name}-{part}-images.npy", np.ascontiguousarray(split.images))
            np.save(folder / f"{name}-{part}-labels.npy", split.labels)
    with suppress(jd.InputError):  # without the onnx extra, ONNX Runtime is reported as missing
        jd.export(_untrained("lenet"), folder / "lenet.onnx")

    about = Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else ""
    processor = re.search(r"model name\s*: (.*)", about)
    installed = {each.name.replace("_", "-"): each.version for each in distributions()}
    return {
        "device": (device := jax.devices()[0]).platform,
        "hardware": f"{os.cpu_count()} cores of {processor[1] if processor else platform.machine()}"
        + f", {device.device_kind}" * (device.platform != "cpu"),
        "bfloat16": device.platform != "cpu" or "_bf16" in about,  # emulated, it is slower than float32
        "versions": {"Python": platform.python_version()} | {x: installed[x] for x in PACKAGES if x in installed},
    }


def _untrained(name: str) -> jd.Classifier:
    model = jd.get_model(name)
    return jd.Classifier(model, jd.init(model, jax.random.key(0)), tuple("0123456789"))


def _noise() -> jd.Dataset:
    rng = np.random.default_rng(0)
    train, test = (
        (rng.integers(256, size=(n, 32, 32, 3), dtype=np.uint8), np.arange(n) % 10) for n in (73_257, 10_000)
    )
    return jd.load_data(train, test=test)
