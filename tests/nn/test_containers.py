"""Layers within layers, and what a layer of one's own may declare."""

from copy import replace
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import FILES, KEY, NESTED, quick, random_batch, worst_error

import jaxdigits as jd
from jaxdigits.app.inside import look_inside
from jaxdigits.gradients.explain import explain
from jaxdigits.nn.edits import with_hidden
from jaxdigits.nn.model import activations, count_params

IMAGES, LABELS = random_batch(NESTED, 5)


@pytest.fixture(scope="module")
def params():
    return jd.update_statistics(NESTED, jd.init(NESTED, KEY), IMAGES)


class Gate(NamedTuple):
    weights: list
    shift: jax.Array


class Normalize(jd.Layer):
    """Its name and its array's are like batch normalisation's, but it declares no statistics."""

    def init(self, key, shape, scheme):
        return {"mean": jnp.float32(0.5), "gate": Gate([jnp.float32(2), {"a": jnp.float32(3)}], jnp.float32(0))}

    def forward(self, params, x, key):
        (first, second), shift = params["gate"]
        return (x - params["mean"]) * first * second["a"] + shift

    def backward(self, params, x, dy, key):
        (first, second), centred = params["gate"].weights, ((x - params["mean"]) * dy).sum()
        gate = Gate([centred * second["a"], {"a": centred * first}], dy.sum())
        return dy * first * second["a"], {"mean": -dy.sum() * first * second["a"], "gate": gate}


class Scale(jd.Layer):
    """Its parameters are one bare array."""

    def init(self, key, shape, scheme):
        return jnp.float32(1.5)

    def forward(self, params, x, key):
        return params * x

    def backward(self, params, x, dy, key):
        return params * dy, (x * dy).sum()


class Centre(jd.Layer):
    statistics = ("level",)

    def measure(self, params, x):
        return {"level": x.mean()}

    def forward(self, params, x, key):
        return x - (x.mean() if key is not None else params["level"])


OWN = jd.Model((28, 28, 1), [jd.Flatten(), jd.Sequential([Normalize(), Scale()]), jd.Dense(10)])


def test_parameters_nest_by_name_and_a_shortcut_counts_on(params):
    assert set(params["residual2"]) == {"conv1", "layernorm1", "conv2", "conv3", "norm1"}
    assert NESTED.names[:4] == ["sequential1/conv1", "sequential1/groupnorm1", "sequential1/gelu1", "sequential1"]
    assert count_params(jd.get_model("resnet")) == 78_042


@pytest.mark.parametrize("key", [KEY, None])
def test_a_containers_own_forward_equals_the_pass_over_its_nodes(params, key):
    whole = jd.Sequential(NESTED.layers).forward(params, jnp.asarray(IMAGES), key)
    assert worst_error(whole, jd.apply(NESTED, params, IMAGES, key=key, tuned=False)) < 1e-5


@pytest.mark.parametrize("key", [KEY, None])
def test_the_check_passes_and_names_arrays_by_path(key):
    report = jd.check_gradients(NESTED, jd.init(NESTED, KEY), IMAGES, LABELS, key=key)
    assert report.ok, report
    assert "residual2/conv3/kernel" in [row.name for row in report.parameters]


@pytest.mark.parametrize("at_fault", ["residual1/tanh1", "residual1"])
def test_the_check_finds_a_fault_within_a_container_or_in_it(at_fault):
    def lossy(self, params, x, dy, key):
        dx, grads = type(self).__base__.backward(self, params, x, dy, key)
        return dx / 2, grads

    tanh, residual = (
        type(kind.__name__, (kind,), {"backward": lossy}) if path == at_fault else kind
        for kind, path in ((jd.Tanh, "residual1/tanh1"), (jd.Residual, "residual1"))
    )
    model = jd.Model(
        (9, 8, 3), [jd.Conv(2), residual([jd.Conv(2, 1), tanh()], [jd.Sigmoid()]), jd.Flatten(), jd.Dense(4)]
    )
    assert jd.check_gradients(model, jd.init(model, KEY), IMAGES, LABELS).first_fault == at_fault


def test_features_explain_and_the_page_reach_inside(params):
    plain = dict(zip(NESTED.names, activations(NESTED, params, IMAGES, None)[1:], strict=True))
    for name in ("residual1/residual1/relu1", "residual2/conv3", "residual2", "globalavgpool1"):
        np.testing.assert_allclose(jd.features(NESTED, params, IMAGES, name), plain[name], atol=1e-4)
    traces = explain(NESTED, params, IMAGES[0], 1)
    assert [trace.name for trace in traces] == [*NESTED.names, "loss"]
    assert max(gradient.error for trace in traces for gradient in trace.gradients.values()) < 1e-9
    inside = look_inside(jd.Classifier(NESTED, params, "abcd"), (255 * IMAGES[0]).astype(np.uint8))
    assert (inside["filters"]["name"], inside["activations"][-1]["name"]) == ("sequential1/conv1", "residual2/tanh1")


def test_per_example_gradients_reach_inside(params):
    each = jd.per_example_grads(NESTED, params, IMAGES, LABELS)
    assert worst_error(jax.tree.map(lambda g: g.mean(0), each), jd.manual_grad(NESTED, params, IMAGES, LABELS)) < 1e-4


def test_a_nested_model_trains_sweeps_fine_tunes_and_is_saved(digits, tmp_path):
    run = jd.fit(quick(model=NESTED, epochs=6), digits, checkpoint=tmp_path / "c")
    assert run.history[-1]["loss"] < run.history[0]["loss"] - 0.3
    jd.save(run, tmp_path / "m")
    loaded = jd.load(tmp_path / "m")
    assert loaded.model == run.model
    chex.assert_trees_all_equal(loaded.params, run.params)
    tuned = jd.fit(quick(learning_rate=0, epochs=1), (digits.test.images, digits.test.labels % 2), start=loaded)
    chex.assert_trees_all_equal(tuned.params["sequential1"], run.params["sequential1"])
    assert tuned.params["sequential2"]["dense1"]["bias"].shape == (2,)


def test_a_saved_nested_model_opens_whole():
    """The file has containers, a stride and every layer that version 1 lacks. It must never be regenerated."""
    loaded, images = jd.load(FILES / "version-2-nested.safetensors"), np.arange(216, dtype=np.uint8).reshape(1, 9, 8, 3)
    assert loaded.model == NESTED
    np.testing.assert_allclose(jd.apply(NESTED, loaded.params, images)[0], loaded.training["logits"], atol=1e-4)


def test_own_parameters_may_be_any_pytree(digits, tmp_path):
    assert jd.check_gradients(OWN, jd.init(OWN, KEY), digits.train.images[:3], digits.train.labels[:3]).ok
    assert "d params" in explain(OWN, jd.init(OWN, KEY), digits.train.images[0], 1)[2].gradients
    jd.save(run := jd.fit(quick(model=OWN, gradients="manual"), digits), tmp_path / "m")
    assert run.params["sequential1"]["normalize1"]["mean"] != 0.5
    chex.assert_trees_all_equal(jd.load(tmp_path / "m", layers=[Normalize, Scale]).params, run.params)


def test_own_statistics_are_measured_saved_and_never_trained(digits, tmp_path):
    model = replace(OWN, layers=[jd.Residual([Centre()]), jd.Flatten(), jd.Dense(10)])
    jd.save(jd.fit(quick(model=model), digits), tmp_path / "m")
    params, optimizer = jd.load(tmp_path / "m", layers=[Centre]).params, optax.adamw(0.1, weight_decay=1)
    assert params["residual1"]["centre1"]["level"] == pytest.approx(digits.train.images.mean() / 255, rel=0.03)
    batch = digits.train.images[:4], digits.train.labels[:4]
    state, _ = jd.train_step(model, optimizer, jd.init_state(params, optimizer), *batch, key=KEY)
    chex.assert_trees_all_equal(state.params["residual1"], params["residual1"])


def test_layers_have_named_scopes(params):
    for tuned in (True, False):
        lowered = jax.jit(jd.apply, static_argnames="tuned").lower(NESTED, params, IMAGES, tuned=tuned)
        assert "residual2/conv3" in lowered.as_text(debug_info=True)


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        (lambda: [jd.Sequential([jd.Residual([jd.Conv(2, 9)])])], r"sequential1/residual1/conv1, .*larger"),
        (lambda: [jd.Residual([jd.Conv(2, 3, "same")])], r"residual1, .*\(8, 8, 2\) and its shortcut \(8, 8, 1\)"),
        (lambda: [jd.Residual(jd.ReLU())], "lists of layers"),
        (lambda: [jd.Sequential([jd.ReLU])], "instances"),
        (lambda: [jd.Conv(3), jd.GroupNorm(2)], "do not divide"),
        (lambda: [jd.Conv(3, stride=0)], "stride"),
    ],
)
def test_a_misfit_is_named_by_its_path(layers, message):
    with pytest.raises(jd.InputError, match=message):
        jd.Model((8, 8, 1), [*layers(), jd.Flatten()])


def test_hidden_sizes_are_refused_where_a_container_holds_dense_layers():
    model = jd.Model((2, 2, 1), [jd.Flatten(), jd.Sequential([jd.Dense(4), jd.ReLU()]), jd.Dense(3)])
    with pytest.raises(jd.InputError, match="inside a container"):
        with_hidden(model, [8])
