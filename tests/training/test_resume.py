import json
import os
import shutil
import signal
import subprocess
import sys
import time
from copy import replace
from pathlib import Path
from types import SimpleNamespace

import chex
import numpy as np
import optax
import pytest
from filelock import FileLock
from helpers import FILES, TINY, quick
from tensorboardX.proto.event_pb2 import Event

import jaxdigits as jd
from jaxdigits.storage import checkpoint
from jaxdigits.training import loop

LONG = "train", "--model", "mlp", "--epochs", "6"


def stop_after(calls):
    return iter([False] * calls + [True]).__next__


@pytest.mark.parametrize(
    ("settings", "options"),
    [
        ({"model": TINY, "augmentation": jd.Augmentation(shift=0.1), "validation": 0.1}, {}),
        ({"target_accuracy": 0.8}, {}),
        (
            {"optimizer": jd.Optimizer("sgd", 0.9), "learning_rate": 3e5, "model": jd.get_model("mlp", hidden=[9] * 3)},
            {},
        ),
        ({}, {"optimizer": optax.chain(optax.add_noise(0.01, 0.5, key=1), optax.adam(0.01))}),
    ],
)
def test_a_run_stopped_again_and_again_gives_the_same_bits(settings, options, digits, tmp_path, monkeypatch):
    whole = jd.fit(quick(**settings), digits, **options)
    monkeypatch.setattr(loop, "SECONDS_PER_CALL", 0)  # one step in each call
    for calls in (1, 1, 2, 7, 99, 99):
        run = jd.fit(quick(**settings), digits, checkpoint=tmp_path / "c", should_stop=stop_after(calls), **options)
    chex.assert_trees_all_equal(run.params, whole.params)
    assert (run.history, run.stop_reason, run.training) == (whole.history, whole.stop_reason, whole.training)


def test_changed_data_or_settings_are_refused_by_name(digits, tmp_path):
    jd.fit(quick(), digits, checkpoint=tmp_path / "c", should_stop=stop_after(2))
    (images := digits.train.images.copy())[5, 5, 5] ^= 1
    for recipe, data, seed, cause in [
        (quick(learning_rate=0.5), digits, 0, "learning_rate was 0.1, not 0.5"),
        (quick(), digits, 1, "seed was 0, not 1"),
        (quick(model=TINY), digits, 0, "the model"),
        (quick(), replace(digits, train=replace(digits.train, images=images)), 0, "the data's images"),
    ]:
        with pytest.raises(jd.InputError, match=cause):
            jd.fit(recipe, data, seed=seed, checkpoint=tmp_path / "c")


def test_a_full_disk_is_named_and_leaves_the_last_checkpoint(digits, tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    def fill_up(progress):
        if progress.step >= 3:
            monkeypatch.setattr(os, "fsync", full_disk)

    with pytest.raises(jd.InputError, match="No space"):
        jd.fit(quick(), digits, checkpoint=tmp_path / "c", checkpoint_seconds=0, on_progress=fill_up)
    assert ([path.name for path in tmp_path.iterdir()], checkpoint.read(tmp_path / "c")[0]["step"]) == (["c"], 1)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    with pytest.raises(jd.InputError, match="MB free"):
        jd.fit(quick(), digits, checkpoint=tmp_path / "c", on_progress=pytest.fail)


@pytest.mark.skipif(os.name == "nt", reason="Windows has no SIGTERM to catch")
def test_resume_after_sigterm_and_a_kill_gives_the_same_files(cli):
    program, environment = [sys.executable, "-m", "jaxdigits"], os.environ | {"XLA_FLAGS": ""}
    subprocess.run([*program, *LONG, "--out", "whole"], env=environment, check=True)
    first = *LONG, "--out", "run", "--tensorboard"
    for arguments, stop, records in [(first, signal.SIGTERM, 1), (("train", "--resume", "run"), signal.SIGKILL, 5)]:
        with subprocess.Popen([*program, *arguments, "--checkpoint-seconds", "0"], env=environment) as process:
            metrics = Path("run/metrics.jsonl")
            while process.poll() is None and not (metrics.exists() and metrics.read_text().count("\n") >= records):
                time.sleep(0.002)
            process.send_signal(stop)
        assert process.returncode == (143 if stop == signal.SIGTERM else -stop)
    assert "--lr was 0.01" in cli("train", "--resume", "run", "--lr", 0.5).err
    subprocess.run([*program, "train", "--resume", "run", "--lr", "0.01"], env=environment, check=True)
    for name in ("model.safetensors", "metrics.jsonl"):
        assert Path("run", name).read_bytes() == Path("whole", name).read_bytes()
    last = json.loads(Path("run/metrics.jsonl").read_text().splitlines()[-1])
    event = Event.FromString(last_record(max(Path("run/tensorboard").iterdir(), key=lambda file: file.stat().st_mtime)))
    assert (event.step, event.summary.value[0].simple_value) == (last["step"], pytest.approx(last["accuracy"]))


def last_record(path):
    """TensorBoard frames each record with its length and two checksums."""
    content = path.read_bytes()
    while len(content) > 16 + (length := int.from_bytes(content[:8], "little")):
        content = content[16 + length :]
    return content[12:-4]


def test_folds_resume_and_moved_data_is_accepted(cli, digits):
    np.savez("a.npz", images=digits.train.images, labels=digits.train.labels)
    first = json.loads(cli("train", "--recipe", "mlp", "--data", "a.npz", "--folds", 2, "--out", "run", "--json").out)
    Path("a.npz").rename("b.npz")
    Path("run/checkpoint-fold-2.safetensors").unlink()
    assert "a.npz" in cli("train", "--resume", "run").err
    again = json.loads(cli("train", "--resume", "run", "--data", "b.npz", "--json").out)
    assert again["fold_accuracies"] == first["fold_accuracies"]
    assert "no run to resume" in cli("train", "--resume", ".").err


def test_resume_never_trains_over_a_model_or_beside_a_live_run(cli):
    assert cli("train", "--model", "mlp", "--epochs", 0.1, "--out", "run").status == 0
    with FileLock("run/.lock"):
        assert "still going" in cli("train", "--resume", "run").err
    Path("run/checkpoint.safetensors").unlink()
    assert "no checkpoint" in cli("train", "--resume", "run").err


def test_a_checkpoint_from_before_a_setting_of_the_augmentation_resumes(digits, tmp_path):
    recipe, path = quick(augmentation=jd.Augmentation(shift=0.1)), tmp_path / "checkpoint"
    jd.fit(recipe, digits, checkpoint=path, should_stop=lambda: True)
    saved, arrays = checkpoint.read(path)
    del saved["identity"]["recipe"]["augmentation"]["nearest"]
    checkpoint.write(path, saved, arrays)
    assert jd.fit(recipe, digits, checkpoint=path).stop_reason == "completed"


def test_a_version_1_run_resumes(cli):
    """The folder holds a run that was stopped part of the way. It must never be regenerated."""
    shutil.copytree(FILES / "version-1-run", "run")
    saved, _ = checkpoint.read(Path("run/checkpoint.safetensors"))
    assert json.loads(cli("train", "--resume", "run", "--json").out)["test_accuracy"] > 0.7
    history = list(map(json.loads, Path("run/metrics.jsonl").read_text().splitlines()))
    assert history[:5] == saved["history"]
    assert history[5]["loss"] < history[3]["loss"]


def test_a_missing_extra_gets_its_install_command(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboardX", None)
    assert "pip install tensorboardX" in cli(*LONG, "--tensorboard").err
    assert not Path("runs").exists()
