"""`fit`, from the recipe to the run."""

from copy import replace

import chex
import jax
import numpy as np
import optax
import pytest
from helpers import KEY, MLP, TINY, quick, worst_error

import jaxdigits as jd
from jaxdigits.data.dataset import Batch
from jaxdigits.training import build, loop
from jaxdigits.training.auto import settle
from jaxdigits.training.recipes import RECIPES, recipe_for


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
    before = build.jit_for("cpu", build.train_steps)._cache_size()
    jd.fit(quick(epochs=1.3, learning_rate=0.01, schedule="steps"), digits, seed=5)
    assert build.jit_for("cpu", build.train_steps)._cache_size() == before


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
    class Sealed(np.ndarray):
        """It shows only its shape and its dtype. If it were read in another way, its pixels would change the run."""

        def __getitem__(self, _):
            pytest.fail("The test images were read.")

        def __array_function__(self, *_, **__):
            pytest.fail("The test images were read.")

        __array_ufunc__ = __buffer__ = __array__ = __iter__ = take = tobytes = reshape = __array_function__

    sealed = replace(digits.test, images=(255 - digits.test.images).view(Sealed), labels=digits.test.labels[::-1])
    recipe = quick(target_accuracy=0.5, target_on="validation", calibrate=True, preprocessing="ink")
    a, b = (jd.fit(recipe, data) for data in (digits, replace(digits, test=sealed)))
    chex.assert_trees_all_equal((a.params, a.history, a.temperature), (b.params, b.history, b.temperature))
    assert (a.stop_reason, len(a.validation), a.training["images"]) == ("target_reached", 200, 800)
    with pytest.raises(pytest.fail.Exception):
        jd.evaluate(b, replace(digits, test=sealed))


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


def test_the_recipe_of_a_run_says_what_was_used(digits):
    run = jd.fit(quick(), digits, optimizer=(adam := optax.adam(0.01)))
    assert (run.recipe.optimizer, run.recipe.learning_rate, run.training["recipe"]["optimizer"]) == (adam, None, "own")
    chex.assert_trees_all_equal(jd.fit(run.recipe, digits).params, run.params)
    low = jd.fit(quick(model=replace(MLP, precision="bfloat16")), digits)
    assert low.recipe.precision == "bfloat16"
    chex.assert_trees_all_equal(low.params, jd.fit(quick(precision="bfloat16"), digits).params)


def test_donation_deletes_nothing_that_the_caller_holds(digits):
    start, seen = jd.fit(quick(), digits), []
    jd.fit(quick(), digits, start=start, on_progress=lambda now: seen.append(now.params()))
    assert not any(array.is_deleted() for array in jax.tree.leaves([start.params, seen]))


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
    adapted = settle(RECIPES[name], shape, classes=3, images=3)
    assert adapted.model.classes == 3
    assert adapted.epochs > 0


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


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_a_whole_training_call_lowers_for_accelerators(platform):
    chosen = jd.get_recipe("faces")
    config = build.StepConfig(chosen.optimizer, chosen.augmentation, 0.1)
    state = jax.eval_shape(lambda: jd.init_state(jd.init(chosen.model, KEY), config.transformation(chosen.model, 0.0)))
    data = Batch(np.zeros((8, 48, 48, 1), np.uint8), np.zeros(8, np.int32))
    inputs = build.StepInputs(
        2, data, None, np.zeros((2, 4), np.int32), np.zeros(2, np.int32), 1, np.zeros(2, np.float32)
    )
    compiled = build.jit_for(platform, build.train_steps)
    traced = compiled.trace(config, state, inputs, chosen.model, np.zeros(2, np.uint32), 0.1)
    text = traced.lower(lowering_platforms=(platform,)).as_text()
    assert "stablehlo.convolution" in text
    assert "tf.aliasing_output" in text  # the state is donated
    assert "optimization_barrier" not in text


def test_the_callback_sees_the_history_and_the_parameters(digits):
    seen = []
    run = jd.fit(
        quick(), (digits.train.images, digits.train.labels), on_progress=lambda now: seen.append((now, now.params()))
    )
    assert seen[-1][0].history == run.history != seen[0][0].history
    chex.assert_trees_all_equal(seen[-1][1], run.params)


def test_fine_tuning_keeps_the_body_and_renews_the_head_for_other_classes(digits, cli):
    start = jd.fit(quick(model=TINY), digits)
    np.savez("odd.npz", images=digits.train.images, labels=digits.train.labels % 2)
    jd.save(start, "start")
    assert cli("train", "--model", "start", "--data", "odd.npz", "--lr", 0, "--epochs", 1, "--out", "run").status == 0
    tuned = jd.load("run")
    chex.assert_trees_all_equal(tuned.params["conv1"], start.params["conv1"])
    assert tuned.params["dense1"]["bias"].shape == (2,)
    chex.assert_trees_all_equal(jd.fit(quick(learning_rate=0), digits, start=start).params, start.params)
