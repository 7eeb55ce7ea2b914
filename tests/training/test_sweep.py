import csv
import json
from copy import replace
from functools import partial
from pathlib import Path

import numpy as np
import optax
import pytest
from helpers import TINY, quick, worst_error
from PIL import Image

import jaxdigits as jd
from jaxdigits.training import build, devices, stacks

SGD = {"optimizer": jd.Optimizer("sgd", 0.9), "learning_rate": 0.02}


@pytest.mark.parametrize("mode", ["vmap", "sequence"])
def test_each_member_equals_the_same_run_alone_and_all_share_a_program(mode, digits):
    recipe = quick(model=TINY, epochs=1, augmentation=jd.Augmentation(shift=0.1), **SGD)
    compiled = build.jit_for("cpu", stacks._train_stack if mode == "vmap" else build.train_steps)
    before = compiled._cache_size()
    result = jd.sweep(
        recipe, digits, seeds=[3, 4], learning_rates=[0.01, 0.03], l2=[0, 0.1], dropout=[0, 0.5], mode=mode
    )
    assert compiled._cache_size() <= before + 1
    assert len({setting.runs[0].validation_loss for setting in result.settings}) == 8
    assert [setting.mean for setting in result.settings] == sorted((s.mean for s in result.settings), reverse=True)
    for run in (run for setting in result.settings for run in setting.runs):
        alone = jd.fit(run.recipe, digits, seed=run.seed)
        assert worst_error(run.params, alone.params) < 1e-4
        assert run.history[-1] == pytest.approx(alone.history[-1], rel=1e-4)


@pytest.mark.parametrize("mode", ["vmap", "sequence"])
def test_a_diverging_member_spoils_no_other_and_ranks_last(mode, digits):
    good, bad = jd.sweep(
        quick(**SGD), replace(digits, test=None), seeds=2, learning_rates=[1e30, 0.02], mode=mode
    ).settings
    assert (good.row()["diverged"], bad.row()["diverged"], good.learning_rate) == (0, 2, 0.02)
    assert worst_error(good.runs[1].params, jd.fit(good.runs[1].recipe, digits, seed=1).params) < 1e-4


def test_a_streamed_stack_equals_a_resident_one(digits, monkeypatch):
    resident = jd.sweep(quick(**SGD), digits, seeds=2, learning_rates=[0.1, 0.02])
    monkeypatch.setattr(devices, "CPU_CAPACITY", 0)
    streamed = jd.sweep(quick(**SGD), digits, seeds=2, learning_rates=[0.1, 0.02])
    assert worst_error(streamed.best.members[1].params, resident.best.members[1].params) < 1e-6


def test_a_stop_keeps_the_finished_members(digits):
    steps = []
    options = {
        "on_progress": lambda now: steps.append(now.step / now.steps),
        "should_stop": lambda: max(steps, default=0) > 0.4,
    }
    result = jd.sweep(quick(**SGD), digits, mode="sequence", **options)
    assert (result.interrupted, len(result.settings[0].runs)) == (True, 1)


def test_the_command_writes_tables_a_plot_and_members_that_form_an_ensemble(cli, digits):
    np.savez("d.npz", images=digits.train.images, labels=digits.train.labels)
    grid = "sweep", "--recipe", "mlp", "--data", "d.npz", "--epochs", 3, "--seeds", 2
    ranked = json.loads(cli(*grid, "--lr", "0.01,0.0001", "--out", "s", "--json").out)["settings"]
    assert [row["learning_rate"] for row in ranked] == [0.01, 0.0001]
    assert [float(row["mean"]) for row in csv.DictReader(Path("s/sweep.csv").read_text().splitlines())] == [
        r["mean"] for r in ranked
    ]
    assert Image.open("s/sweep.png").width > 500
    assert json.loads(cli("evaluate", "--model", "s/rank-1", "--data", "d.npz", "--json").out)["count"] == 200

    Image.fromarray(digits.test.images[0, ..., 0]).save("a.png")
    answer = json.loads(cli("infer", "--model", "s", "a.png", "--json").out)
    mean = np.mean([jd.predict(jd.load(file), "a.png").probabilities for file in Path("s").glob("rank-1/*")], 0)
    assert (answer["top"][0]["probability"], answer["model"]) == (pytest.approx(mean.max()), "s (an ensemble of 2)")
    for more, cause in [(("--out", "s"), "another run"), (("--lr", "a"), "--lr"), (("--dropout", "0.5"), "no dropout")]:
        assert cause in cli(*grid, *more).err


def test_an_ensemble_refuses_unlike_members_and_is_not_saved_as_one(ready, tmp_path):
    with pytest.raises(jd.InputError, match="classes"):
        jd.Ensemble.of([ready, replace(ready, class_names=ready.class_names[::-1])])
    with pytest.raises(jd.InputError, match="not an ensemble"):
        jd.save(jd.Ensemble.of([ready, ready]), tmp_path / "m")


@pytest.mark.parametrize("mode", ["vmap", "sequence"])
def test_a_sweep_takes_an_optimiser_and_a_loss(mode, digits):
    def doubled(*arguments, key):
        return 2 * jd.loss(*arguments, key=key)

    options = {"optimizer": optax.chain(optax.add_noise(1e-6, 0.5, key=1), optax.sgd(0.02)), "loss": doubled}
    run = jd.sweep(quick(epochs=1), digits, seeds=2, mode=mode, **options).settings[0].runs[1]
    assert worst_error(run.params, jd.fit(quick(epochs=1, validation=0.2), digits, seed=1, **options).params) < 1e-4


@pytest.mark.parametrize(("mode", "saved"), [("vmap", 0), ("sequence", 2)])
def test_a_killed_sweep_keeps_its_runs_and_resumes_to_the_same_bits(mode, saved, digits, tmp_path):
    def die(now):
        if now.step > 0.6 * now.steps:
            raise KeyboardInterrupt

    sweep = partial(jd.sweep, quick(keep_best=True, **SGD), digits, seeds=2, learning_rates=[0.1, 0.02], mode=mode)
    with pytest.raises(KeyboardInterrupt):
        sweep(checkpoints=tmp_path, checkpoint_seconds=0, on_progress=die)
    assert len([jd.load(file) for file in tmp_path.glob("setting-*/seed-0.safetensors")]) == saved
    with pytest.raises(jd.InputError, match=r"seeds was \[0, 1\]"):
        sweep(checkpoints=tmp_path, seeds=3)
    shares = []
    resumed = sweep(checkpoints=tmp_path, mode="auto", on_progress=lambda now: shares.append(now.step / now.steps))
    assert min(shares) > 0.5
    for ours, theirs in zip(resumed.settings, sweep().settings, strict=True):
        for run, whole in zip(ours.runs, theirs.runs, strict=True):
            assert (run.history, worst_error(run.params, whole.params)) == (whole.history, 0)


def test_a_sweep_takes_only_numbers(digits):
    for rates in (0.1, "0.1", [optax.constant_schedule(0.1)]):
        with pytest.raises(jd.InputError, match="lists of numbers"):
            jd.sweep(quick(), digits, learning_rates=rates)


def test_the_command_resumes(cli, digits):
    np.savez("d.npz", images=digits.train.images, labels=digits.train.labels)
    grid = "--recipe", "mlp", "--data", "d.npz", "--epochs", 3, "--seeds", 1, "--lr", "0.0001,0.01"
    whole = cli("sweep", *grid, "--mode", "sequence", "--out", "s").out
    Path("s/checkpoint-stack-2.safetensors").unlink()
    Path("s/rank-1/seed-0.safetensors").rename("s/rank-1/seed-7.safetensors")
    assert cli("sweep", "--resume", "s", "--seeds", 1).out == whole
    assert [path.name for path in Path("s/rank-1").iterdir()] == ["seed-0.safetensors"]
    assert "--seeds was 1" in cli("sweep", "--resume", "s", "--seeds", 2).err
    assert "jaxdigits sweep --resume" in cli("train", "--resume", "s").err
