"""Several devices, several processes, and data that stays on disk."""

import json
import os
import socket
import struct
import subprocess
import sys
import time
from pathlib import Path

import chex
import jax
import numpy as np
import pytest
from helpers import TINY, quick, worst_error

import jaxdigits as jd
from jaxdigits.cli import cluster
from jaxdigits.data import arrays, idx
from jaxdigits.training import devices, loaders

PLAIN = jd.Model((28, 28, 1), [jd.Conv(3, 5), jd.MaxPool(), jd.Flatten(), jd.Dropout(0.2), jd.Dense(10, l2=0.01)])


def losses(history):
    return [record["loss"] for record in history]


@pytest.mark.parametrize(("model", "batch_size"), [(TINY, 50), (PLAIN, 50), (PLAIN, "full")])
def test_four_devices_equal_one_on_uneven_batches(model, batch_size, digits):
    sgd, moved = jd.Optimizer("sgd", 0.9), jd.Augmentation(shift=0.1)
    recipe = quick(model=model, batch_size=batch_size, epochs=2, validation=0.063, optimizer=sgd, augmentation=moved)
    runs = [[jd.fit(recipe, digits, seed=seed, devices=on) for on in (None, jax.devices())] for seed in range(3)]
    one, four = runs[0]
    assert (len(jax.devices()), one.training["images"]) == (4, 937)
    np.testing.assert_allclose(losses(four.history), losses(one.history), rtol=1e-4)
    # The median, because rounding can change the winner of a pool, and such a run then drifts.
    assert np.median([worst_error(four.params, one.params) for one, four in runs]) < 1e-3


def pair(*arguments):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    environment = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()} | {"XLA_FLAGS": ""}
    command = [sys.executable, "-m", "jaxdigits", "train", *arguments, "--coordinator", address, "--processes", "2"]
    options = {"env": environment, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return [subprocess.Popen([*command, "--process-id", str(number)], **options) for number in range(2)]


@pytest.mark.skipif(os.name == "nt", reason="JAX has no collectives between CPU processes on Windows")
@pytest.mark.skipif(jax.__version__ == "0.12.1", reason="its collectives between CPU processes can wait for ever")
def test_two_processes_equal_one_and_resume_after_one_dies(cli, digits):
    np.savez("d.npz", images=digits.train.images[:937], labels=digits.train.labels[:937])
    run = (
        "--recipe",
        "mlp",
        "--data",
        "d.npz",
        "--batch-size",
        "51",
        "--epochs",
        "30",
        "--activation",
        "tanh",
        "--lr",
        "0.001",
    )
    assert cli("train", *run, "--out", "one").status == 0
    leader, other = pair(*run, "--out", "two", "--checkpoint-seconds", "0")
    while leader.poll() is None and not (Path("two/metrics.jsonl").exists() and Path("two/metrics.jsonl").read_text()):
        time.sleep(0.002)
    other.kill()
    other.communicate()
    assert "one may have died" in leader.communicate(timeout=120)[1]
    assert leader.returncode == 1

    (said, _), (quiet, _) = (process.communicate(timeout=120) for process in pair("--resume", "two", "--json"))
    assert (json.loads(said)["stop_reason"], quiet) == ("completed", "")
    one, two = (
        losses(map(json.loads, Path(name, "metrics.jsonl").read_text().splitlines())) for name in ("one", "two")
    )
    np.testing.assert_allclose(two, one, rtol=1e-4)


@pytest.mark.parametrize(("tasks", "connects"), [("1", False), ("4", True)])
def test_slurm_is_found_only_where_it_runs_several_tasks(tasks, connects, monkeypatch):
    calls = []
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", tasks)
    monkeypatch.setattr(jax.distributed, "initialize", lambda **options: calls.append(options))
    with cluster.joined(None, None, None, "cpu"):
        assert bool(calls) == connects


def test_incomplete_cluster_options_are_refused(cli):
    assert cli("train", "--processes", 2).status == 2


@pytest.mark.parametrize("form", ["npy", "idx"])
def test_a_streamed_memory_map_gives_the_same_bits(form, digits, tmp_path, monkeypatch):
    images, labels = digits.train.images[..., 0], digits.train.labels.astype(np.uint8)
    if form == "npy":
        np.save(tmp_path / "x_train.npy", images)
        np.save(tmp_path / "y_train.npy", labels)
    else:
        (tmp_path / "train-images-idx3-ubyte").write_bytes(struct.pack(">4I", 0x803, *images.shape) + images.tobytes())
        (tmp_path / "train-labels-idx1-ubyte").write_bytes(struct.pack(">2I", 0x801, 1000) + labels.tobytes())
    recipe = quick(model=TINY, validation=0.1)
    resident = jd.fit(recipe, jd.load_data(tmp_path))
    for module, name, value in [(arrays, "MIN_MAP", 9999), (idx, "MIN_MAP", 9999), (devices, "CPU_CAPACITY", 0)]:
        monkeypatch.setattr(module, name, value)
    monkeypatch.setattr(loaders, "CHUNK_BYTES", 5 * 128 * 784)
    data = jd.load_data(tmp_path)
    base = data.train.images
    while not isinstance(base, np.memmap):
        base = base.base
    chex.assert_trees_all_equal(jd.fit(recipe, data).params, resident.params)
    assert Path(base.filename).parent == tmp_path
