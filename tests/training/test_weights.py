"""Soft labels, weights, a loss's own metrics and frozen layers, from the data to the step."""

import json
import logging
from copy import replace
from pathlib import Path

import chex
import jax
import numpy as np
import optax
import pytest
from helpers import MLP, TINY, quick, worst_error

import jaxdigits as jd
from jaxdigits.data.weights import class_weights
from jaxdigits.reports.plots import curves
from jaxdigits.training import devices

SGD = {"optimizer": jd.Optimizer("sgd"), "learning_rate": 0.5, "schedule": "constant", "validation": 0}


@pytest.fixture(scope="module")
def arrays(digits):
    """Images, soft labels and weights."""
    rng, train = np.random.default_rng(0), digits.train.take(np.arange(200))
    return train.images, 0.6 * np.eye(10)[train.labels] + 0.4 * rng.dirichlet(np.ones(10), 200), 3 * rng.random(200)


@pytest.mark.parametrize("gradients", ["auto", "manual"])
@pytest.mark.parametrize("form", ["arrays", "dataset", "tuples", "dicts"])
def test_a_step_follows_the_gradient_of_the_weighted_loss(form, gradients, arrays, untrained):
    (images, soft, weights), classes = arrays, np.arange(1.0, 11)

    def loss(params):
        each = optax.softmax_cross_entropy(jd.apply(MLP, params, images), soft * classes[None])
        return (each * weights).sum() / weights.sum()

    data = {
        "arrays": arrays,
        "dataset": jd.load_data((images, soft), weights=weights),
        "tuples": [arrays],
        "dicts": [{"image": images, "label": soft, "sample_weight": weights}],
    }[form]
    recipe = quick(epochs=1, batch_size="full", class_weights=classes, gradients=gradients, **SGD)
    run = jd.fit(recipe, data, start=untrained)
    value, grads = jax.value_and_grad(loss)(untrained.params)
    assert worst_error(run.params, jax.tree.map(lambda x, dx: x - 0.5 * dx, untrained.params, grads)) < 1e-4
    assert run.history[0]["loss"] == pytest.approx(float(value), rel=1e-5)


@pytest.mark.parametrize("streamed", [False, True])
def test_weights_stay_with_their_images_through_splits_shuffling_and_augmentation(streamed, arrays, monkeypatch):
    monkeypatch.setattr(devices, "CPU_CAPACITY", 0 if streamed else 2**28)
    images, soft, weights = arrays
    weights, blank = np.where(np.arange(200) % 3, weights, 0), np.arange(200) % 3 == 0
    other = np.where(blank[:, None], 0.6 * np.eye(10)[soft.argmax(axis=1)] + 0.04, soft)
    recipe = quick(batch_size=32, augmentation=jd.Augmentation(shift=0.1), **SGD | {"validation": 0.2})
    a, b = (jd.fit(recipe, (images, labels, weights)) for labels in (soft, other))
    chex.assert_trees_all_equal(a.params, b.params)
    assert a.validation_loss == b.validation_loss
    assert worst_error(a.params, jd.fit(recipe, (images, soft)).params) > 0.01


def test_balanced_classes_are_counted_among_the_images_that_are_trained_on(digits):
    exclude = (digits.train.labels == 3) & (np.arange(1000) > 100)
    counts = np.bincount(digits.train.labels[~exclude])
    weights = "balanced", counts.sum() / 10 / counts
    a, b = (jd.fit(quick(class_weights=each, **SGD), digits, exclude=exclude) for each in weights)
    chex.assert_trees_all_equal(a.params, b.params)
    assert class_weights({"b": 2, 2: 3}, ("a", "b", "c"), None).tolist() == [1, 2, 3]
    assert class_weights({2: 3}, ("1", "2", "3"), None).tolist() == [1, 3, 1]


def test_a_sweep_and_a_checkpoint_know_the_weights(arrays, tmp_path):
    recipe = quick(batch_size=32, class_weights="balanced", **SGD | {"validation": 0.2})
    run = jd.sweep(recipe, arrays, seeds=2, mode="vmap").settings[0].runs[1]
    alone = jd.fit(recipe, arrays, seed=1, checkpoint=tmp_path / "c")
    assert worst_error(run.params, alone.params) < 1e-4
    assert run.history[-1] == pytest.approx(alone.history[-1], rel=1e-4)
    with pytest.raises(jd.InputError, match="the data's weights"):
        jd.fit(recipe, arrays[:2], seed=1, checkpoint=tmp_path / "c")


def test_nothing_is_dropped_in_silence(arrays, caplog):
    images, soft, weights = arrays
    entries = {"image": images, "label": soft}
    for data, cause in [
        ([entries | {"mask": weights}], "cannot use the entry 'mask'"),
        ([entries | {"labels": soft}], "cannot use the entry 'labels'"),
        ([(images, soft, np.arange(200))], "third entry"),
        ([(*arrays, weights)], "a pair"),
        ([arrays, arrays[:2]], "batch 1 has soft labels and no weights"),
        ((images, soft, -weights), "Image 0 .* has the weight -"),
        ((images, soft, weights[:5]), r"shape \(200,\)"),
        ((images, soft, 0 * weights), "All weights"),
        ((images, 2 * soft), "Row 0 of its labels sums to 2"),
        ((*arrays, weights), "a pair"),
    ]:
        with pytest.raises(jd.InputError, match=cause):
            jd.fit(quick(), data)
    for setting, cause in [("balanced", "counted"), ([1, 2], "10 numbers"), ({"cat": 2}, "'cat'"), ([-1], "from 0")]:
        with pytest.raises(jd.InputError, match=cause):
            jd.fit(quick(class_weights=setting), [entries])
    with pytest.raises(jd.InputError, match="weights="):
        jd.fit(quick(), arrays, loss=lambda model, params, images, labels, key: 0.0)
    with caplog.at_level(logging.INFO, "jaxdigits"):
        jd.fit(quick(), [entries | {"tfds_id": ["a"] * 200}])
    assert caplog.text.count("'tfds_id'") == 1


def with_metrics(**metrics):
    def loss(model, params, images, labels, key):
        return jd.loss(model, params, images, labels, key=key), {"label": labels.mean()} | metrics

    return loss


def test_the_metrics_of_a_loss_are_recorded_resumed_and_plotted(digits, tmp_path):
    recipe, loss = quick(epochs=10, batch_size=100, validation=0.2), with_metrics(accuracy=0.25)
    for stop in (iter([False, True]).__next__, lambda: False):
        run = jd.fit(recipe, digits, loss=loss, checkpoint=tmp_path / "c", should_stop=stop)
    mean = (digits.train.labels.sum() - run.validation.labels.sum()) / 800
    member = jd.sweep(recipe, digits, seeds=2, loss=loss, mode="vmap").settings[0].runs[1]
    for record in (*run.history, *member.history):
        assert (record["label"], record["accuracy"]) == (pytest.approx(mean), 0.25)
    assert [axes.get_title() for axes in curves(run.history).axes] == ["Loss", "Accuracy", "Label"]
    with pytest.raises(jd.InputError, match="its own 'epoch'"):
        jd.fit(recipe, digits, loss=with_metrics(epoch=1))


def test_frozen_layers_keep_their_weights_and_statistics(digits, cli):
    start = jd.fit(quick(model=TINY), digits)
    train, recipe = digits.train, quick(freeze=["conv1", "norm1"])
    data = jd.load_data((255 - train.images, train.labels % 3))
    runs = [
        jd.fit(recipe, data, start=start),
        jd.sweep(recipe, data, seeds=2, mode="vmap", start=start).best.members[1],
    ]

    jd.save(start, "start.safetensors")
    np.savez("d.npz", images=data.train.images, labels=data.train.labels, weights=np.arange(1000))
    options = "--model", "start.safetensors", "--data", "d.npz", "--recipe", "mnist", "--epochs", 3
    said = cli("train", *options, "--freeze", "conv1,norm1", "--class-weights", "1,2,3", "--out", "run").err
    assert "1,000 train (weighted)" in said
    assert json.loads(Path("run/run.json").read_text())["recipe"]["class_weights"] == [1, 2, 3]
    assert cli("train", "--resume", "run", "--freeze", "conv1,norm1").status == 0
    for run in (*runs, jd.load("run")):
        for name in ("conv1", "norm1"):
            chex.assert_trees_all_equal(run.params[name], start.params[name])
        assert run.training["recipe"]["freeze"] in (["conv1", "norm1"], ("conv1", "norm1"))
    assert runs[0].history[-1]["loss"] < runs[0].history[0]["loss"]

    for names, cause in [("conv9", "Choose from: conv1"), ("dense1", "cannot be frozen")]:
        with pytest.raises(jd.InputError, match=cause):
            jd.fit(replace(recipe, freeze=names), data, start=start)
    with pytest.raises(jd.InputError, match="nothing to train"):
        jd.fit(replace(recipe, freeze=TINY.names), digits, start=start)
