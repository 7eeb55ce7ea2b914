"""Keeping the best parameters, and stopping after a patience."""

import json
from copy import replace
from pathlib import Path

import chex
import numpy as np
import pytest
from helpers import TINY, quick, worst_error

import jaxdigits as jd
from jaxdigits.training import loop

SETTINGS = {"optimizer": jd.Optimizer("adam", 0.9), "learning_rate": 0.02, "schedule": "constant", "epochs": 30}


@pytest.fixture(scope="module")
def noisy(digits):
    """So few images, with so many wrong labels, that training soon overfits."""
    train = digits.train.take(np.arange(320))
    labels = np.where(np.arange(320) % 3, train.labels, np.random.default_rng(0).integers(10, size=320))
    return replace(digits, train=replace(train, labels=labels.astype(np.int32)))


@pytest.mark.parametrize(("monitor", "choose"), [("accuracy", max), ("loss", min)])
def test_the_run_ends_with_the_parameters_statistics_and_temperature_of_its_best_record(monitor, choose, noisy):
    recipe = quick(model=TINY, **SETTINGS)
    run = jd.fit(replace(recipe, keep_best=True, monitor=monitor), noisy)
    name = f"validation_{monitor}"
    assert getattr(run, name) == choose(record[name] for record in run.history) != run.history[-1][name]
    assert (run.stop_reason, run.training["steps"], len(run.validation)) == ("completed", 60, 64)
    shorter = jd.fit(replace(recipe, epochs=run.best_step / 2, validation=0.2), noisy)
    chex.assert_trees_all_equal(run.params, shorter.params)
    assert (run.temperature, shorter.best_step) == (shorter.temperature, None)


def test_patience_counts_epochs_ignores_the_test_split_and_resumes(noisy, tmp_path, monkeypatch):
    recipe = quick(model=TINY, patience=3, **SETTINGS | {"epochs": 5000})
    whole = jd.fit(recipe, noisy)
    assert (whole.stop_reason, whole.training["steps"]) == ("stopped_early", whole.best_step + 3 * 2)
    monkeypatch.setattr(loop, "SECONDS_PER_CALL", 0)
    for calls in (1, whole.best_step, 3, 99, 99):
        stop = iter([False] * calls + [True]).__next__
        run = jd.fit(recipe, replace(noisy, test=None), checkpoint=tmp_path / "c", should_stop=stop)
    chex.assert_trees_all_equal(run.params, whole.params)
    assert (run.history, run.stop_reason, run.training) == (whole.history, whole.stop_reason, whole.training)


def test_each_run_of_a_stack_stops_as_it_would_alone(noisy):
    result = jd.sweep(quick(patience=2, **SETTINGS), noisy, seeds=2, learning_rates=[0.02, 1e-4], mode="vmap")
    runs = [run for setting in result.settings for run in setting.runs]
    assert len({run.training["steps"] for run in runs}) > 1
    for run in runs:
        alone = jd.fit(run.recipe, noisy, seed=run.seed)
        assert (run.training, run.stop_reason, len(run.history)) == (
            alone.training,
            alone.stop_reason,
            len(alone.history),
        )
        assert worst_error(run.params, alone.params) < 1e-3


def test_folds_stop_on_images_of_their_own_and_not_on_the_fold_that_they_score(noisy):
    result = jd.cross_validate(quick(patience=2, **SETTINGS), noisy, 2, refit=True)
    assert result.final.best_step
    for fold, run in enumerate(result.runs):
        assert not np.isin(run.validation.fingerprints(), noisy.train.fingerprints()[result.folds == fold]).any()


def test_early_stopping_needs_validation_images(noisy):
    with pytest.raises(jd.InputError, match="needs validation images"):
        jd.fit(quick(patience=2, validation=0), noisy)
    with pytest.raises(jd.InputError, match="Pass validation"):
        jd.fit(quick(keep_best=True), [(noisy.train.images, noisy.train.labels)])
    with pytest.raises(jd.InputError, match="patience"):
        quick(patience=0)


def test_the_command_stops_early_and_resumes_to_the_same_model(cli, noisy):
    np.savez("d.npz", images=noisy.train.images, labels=noisy.train.labels)
    options = "--recipe", "mlp", "--data", "d.npz", "--epochs", 300, "--schedule", "cosine", "--patience", 3
    first = cli("train", *options, "--monitor", "loss", "--out", "run", "--json")
    assert (first.status, json.loads(first.out)["stop_reason"]) == (0, "stopped_early")
    model = Path("run/model.safetensors").read_bytes()
    assert "--patience was 3" in cli("train", "--resume", "run", "--patience", 4).err
    assert "Kept the parameters" in cli("train", "--resume", "run").err
    assert Path("run/model.safetensors").read_bytes() == model
