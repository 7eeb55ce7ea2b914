from copy import replace

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import KEY, MLP, quick, worst_error
from scipy.ndimage import map_coordinates

import jaxdigits as jd
from jaxdigits.training import calls, loop
from jaxdigits.training.augmentation import resample
from jaxdigits.training.auto import adapt
from jaxdigits.training.optimizers import NEWTON_SCHULZ, NEWTON_SCHULZ_STEPS, orthogonalize
from jaxdigits.training.recipes import RECIPES, recipe_for
from jaxdigits.training.timetable import Timetable


def test_the_default_recipe_learns_mnist(trained, mnist):
    assert jd.evaluate(trained, mnist).accuracy > 0.988
    assert (trained.stop_reason, trained.preprocessing, trained.validation_accuracy) == ("completed", "ink", None)
    assert recipe_for(mnist) == "mnist"


def test_the_seed_alone_decides_the_bits(digits, monkeypatch):
    model = jd.Model((28, 28, 1), [jd.Conv(2, 5), jd.MaxPool(), jd.Flatten(), jd.Dropout(0.1), jd.Dense(10)])
    settings = quick(model=model, epochs=12, augmentation=jd.Augmentation(shift=0.1))
    first, other = jd.fit(settings, digits, seed=1), jd.fit(settings, digits, seed=2)
    monkeypatch.setattr(loop, "SECONDS_PER_CALL", 0)  # one step in each call
    again = jd.fit(settings, digits, seed=1)
    chex.assert_trees_all_equal(again.params, first.params)
    assert again.history == first.history
    assert worst_error(first.params, other.params) > 0.1


@pytest.mark.parametrize("batch_size", [128, 5000, "full"])
def test_every_image_counts_once_in_the_metrics(digits, batch_size):
    run = jd.fit(quick(learning_rate=0, epochs=10, batch_size=batch_size, label_smoothing=0), digits)
    images, labels = digits.train.images, digits.train.labels
    assert [record["epoch"] for record in run.history] == list(range(1, 11))
    assert run.history[-1]["accuracy"] == np.mean(jd.apply(MLP, run.params, images).argmax(axis=1) == labels)
    assert run.history[-1]["loss"] == pytest.approx(float(jd.loss(MLP, run.params, images, labels)), rel=1e-5)


def test_budget_rate_and_seed_cause_no_new_compilation(digits):
    jd.fit(quick(), digits)
    before = calls.compiled(calls.advance, "cpu")._cache_size()
    jd.fit(quick(epochs=1.3, learning_rate=0.01, schedule="steps"), digits, seed=5)
    assert calls.compiled(calls.advance, "cpu")._cache_size() == before


def test_full_batch_descent_is_the_textbook_loop(digits):
    start, run = (jd.fit(jd.get_recipe("mlp-classic", epochs=3, learning_rate=rate), digits) for rate in (0, 0.1))
    params = start.params
    for _ in range(3):
        grads = jd.manual_grad(MLP, params, digits.train.images, digits.train.labels)
        params = jax.tree.map(lambda p, g: p - 0.1 * g, params, grads)
    assert worst_error(run.params, params) < 1e-5


def test_manual_gradients_train_to_the_same_model(digits):
    manual, auto = (
        jd.fit(jd.get_recipe("mlp-classic", epochs=20, gradients=kind), digits) for kind in ("manual", "auto")
    )
    assert worst_error(manual.params, auto.params) < 1e-4


def test_the_test_split_is_never_read(digits):
    scrambled = replace(digits, test=replace(digits.test, labels=digits.test.labels[::-1]))
    a, b = (jd.fit(quick(target_accuracy=0.5, target_on="validation"), data) for data in (digits, scrambled))
    assert a.history == b.history
    assert (a.stop_reason, len(a.validation), a.training["images"]) == ("target_reached", 200, 800)
    assert a.validation_accuracy >= 0.5


def test_a_target_is_met_on_the_whole_training_set_or_reported_missed(digits):
    run = jd.fit(jd.get_recipe("mnist", model=MLP, target_accuracy=0.9, calibrate=False), digits)
    assert run.stop_reason == "target_reached"
    assert run.history[-1]["epoch"] > 0.8  # beyond the recipe's own budget
    assert np.mean(jd.apply(MLP, run.params, digits.train.images).argmax(axis=1) == digits.train.labels) >= 0.9
    assert jd.fit(quick(target_accuracy=1, epochs=1), digits).stop_reason == "target_missed"


def test_a_stop_request_keeps_the_model(digits):
    seen = []
    run = jd.fit(quick(epochs=1000), digits, on_progress=seen.append, should_stop=lambda: len(seen) == 3)
    assert (run.stop_reason, run.training["steps"]) == ("interrupted", seen[-1].step)
    assert jd.evaluate(run, digits).accuracy > 0.2


def test_divergence_keeps_the_last_state_with_a_finite_loss(digits):
    model = jd.Model((28, 28, 1), [jd.Flatten(), jd.Dense(10, l2=1.0)])
    run = jd.fit(jd.get_recipe("mlp-classic", model=model, learning_rate=30), digits)
    assert run.stop_reason == "non_finite_loss"
    assert 1e30 < jd.loss(model, run.params, digits.train.images, digits.train.labels) < np.inf


def test_sgd_follows_keras_when_the_rate_changes():
    params, velocity, expected = {"a": {"kernel": jnp.ones(())}}, 0.0, 1.0
    optimizer = jd.Optimizer("sgd", 0.9, nesterov=True)
    state = optimizer.build(0.0, "a").init(params)
    for rate, grad in [(0.1, 1.0), (0.05, -2.0), (0.01, 0.5)]:
        updates, state = optimizer.build(rate, "a").update({"a": {"kernel": jnp.float32(grad)}}, state, params)
        params = optax.apply_updates(params, updates)
        velocity = 0.9 * velocity - rate * grad
        expected += 0.9 * velocity - rate * grad
    assert params["a"]["kernel"] == pytest.approx(expected)


@pytest.mark.parametrize("shape", [(3, 3, 4, 8), (5, 12)])
def test_orthogonalisation_is_newton_schulz_on_the_singular_values(shape):
    update = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    u, values, v = np.linalg.svd(update.reshape(-1, shape[-1]), full_matrices=False)
    values = values / np.linalg.norm(values, 4)
    for _ in range(NEWTON_SCHULZ_STEPS):
        values = values * np.polyval(NEWTON_SCHULZ[::-1], values**2)
    assert worst_error(orthogonalize(update), (u * values @ v).reshape(shape)) < 1e-4
    assert not orthogonalize(0 * update).any()


def test_the_timetable_of_the_published_svhn_recipe():
    table = Timetable(jd.get_recipe("svhn-classic"), np.arange(73_257), seed=0)
    assert (table.steps, table.factor(0), table.factor(10_000)) == (20 * 573, 1, pytest.approx(1 / 1.01))
    epoch = np.concatenate([table.batch(turn)[: table.fresh(turn)] for turn in range(573, 2 * 573)])
    assert sorted(epoch) == list(range(73_257))


def test_augmentation_moves_each_image_differently_within_its_bounds():
    images = np.zeros((64, 21, 21, 2), np.float32)
    images[:, 10, 4] = 1
    key = jax.random.fold_in(KEY, 1)
    shifted = np.asarray(jd.Augmentation(shift=0.1)(key, images))
    rows = shifted[..., 0].sum(axis=2) @ np.arange(21)
    np.testing.assert_allclose(shifted.sum(axis=(1, 2)), 1, atol=1e-5)
    assert 1.5 < abs(rows - 10).max() <= 2.1
    assert len(np.unique(rows)) == 64
    assert set(np.asarray(jd.Augmentation(mirror=True)(key, images))[:, 10, :, 0].argmax(axis=1)) == {4, 16}
    assert set(np.asarray(jd.Augmentation(invert=True)(key, images))[:, 0, 0, 0]) == {0, 1}
    assert 0 < np.mean(jd.Augmentation(erase=0.5)(key, images) != images) <= 0.28


def test_auto_trains_on_a_little_colour_data_and_holds_some_out():
    rng = np.random.default_rng(0)
    labels, images = np.arange(50) % 2, rng.integers(0, 100, (50, 10, 14, 3), np.uint8)
    images[labels == 1, ..., 0] += 150
    data = jd.load_data((images, labels))
    run = jd.fit(jd.get_recipe(recipe_for(data), epochs=10), data)
    assert (run.recipe.name, run.validation_accuracy, run.preprocessing) == ("auto", 1, "fit")
    assert (jd.evaluate(run, data).count, jd.evaluate(run, data).subject) == (10, "validation images")


@pytest.mark.parametrize("name", RECIPES)
@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 200, 3), (500, 400, 3)])
def test_every_recipe_adapts_to_any_data(name, shape):
    adapted = adapt(RECIPES[name], jd.load_data((np.zeros((3, *shape), np.uint8), [0, 1, 2])))
    assert adapted.model.classes == 3
    assert adapted.epochs > 0


def test_cross_validation_never_trains_on_the_group_that_it_scores(digits):
    groups = np.arange(1000) // 50
    data = jd.load_data((digits.train.images, digits.train.labels), groups=groups)
    result = jd.cross_validate(quick(), data, 4)
    assert (result.folds == groups % 4).all()
    assert [run.training["images"] for run in result.runs] == [750] * 4
    assert result.accuracy == pytest.approx(np.mean(result.fold_accuracies))
    spoiled = replace(data, train=replace(data.train, labels=np.where(groups % 4 == 0, 0, data.train.labels)))
    chex.assert_trees_all_equal(jd.cross_validate(quick(), spoiled, 4).runs[0].params, result.runs[0].params)


@pytest.mark.parametrize(
    "settings",
    [
        {"epochs": 0},
        {"batch_size": -1},
        {"learning_rate": float("nan")},
        {"target_accuracy": 95},
        {"init": "x"},
        {"lr": 1},
    ],
)
def test_impossible_settings_are_named(settings):
    with pytest.raises(jd.InputError, match=next(iter(settings))):
        jd.get_recipe("mnist", **settings)


def test_unusable_data_is_refused_on_the_host(digits):
    with pytest.raises(jd.InputError, match="label -1"):
        jd.fit(quick(), replace(digits, train=replace(digits.train, labels=digits.train.labels - 1)))
    with pytest.raises(jd.InputError, match="two or more"):
        jd.fit(quick(), jd.load_data((digits.train.images[:4], [3] * 4)))


def test_divergence_in_the_last_step_is_noticed(digits):
    run = jd.fit(jd.get_recipe("mlp-classic", epochs=1, learning_rate=1e30), digits)
    assert (run.stop_reason, run.training["steps"]) == ("non_finite_loss", 0)


def test_evaluate_knows_the_training_images_when_resized_or_added_to(digits):
    images, labels = digits.train.images.repeat(2, axis=1), digits.train.labels
    run = jd.fit(quick(), jd.load_data((images[:900], labels[:900]), shape=MLP.input_shape))
    assert jd.evaluate(run, jd.load_data((images, labels))).count == len(run.validation) + 100 == 280
    assert jd.evaluate(run, jd.load_data((images[900:], labels[900:]))).count == 100


@pytest.mark.parametrize("shape", [(5, 7, 3), (1, 4, 1), (4, 1, 1)])
def test_resampling_is_bilinear_with_repeated_edges(shape):
    rng = np.random.default_rng(0)
    images, places = rng.random((2, *shape), np.float32), rng.uniform(-2, 8, (2, 2, *shape[:2])).astype(np.float32)
    expected = [map_coordinates(images[n, ..., -1], places[:, n], order=1, mode="nearest") for n in range(2)]
    np.testing.assert_allclose(jax.jit(resample)(images, *places)[..., -1], expected, atol=1e-5)


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_a_whole_training_call_lowers_for_accelerators(platform):
    chosen = jd.get_recipe("faces")
    method = calls.Method(chosen.optimizer, chosen.augmentation, 0.1, manual=False)
    state = jax.eval_shape(lambda: calls.start((method, "he"), chosen.model, np.zeros(2, np.uint32), {}))
    data = np.zeros((8, 48, 48, 1), np.uint8), np.zeros(8, np.int32)
    agenda = calls.Agenda(2, np.zeros((2, 4), np.int32), np.zeros(2, np.int32), np.zeros(2, np.float32))
    traced = calls.compiled(calls.advance, platform).trace(method, chosen.model, state, *data, KEY, agenda)
    text = traced.lower(lowering_platforms=(platform,)).as_text()
    assert "stablehlo.convolution" in text
    assert "optimization_barrier" not in text
