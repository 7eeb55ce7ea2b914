"""The parts for research pipelines: the pure step, own optimisers and losses, batches, features and fine-tuning."""

from copy import replace

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import KEY, MLP, TINY, quick, random_batch, worst_error

import jaxdigits as jd
from jaxdigits.nn.model import activations


def doubled(model, params, images, labels, key):
    return 2 * jd.loss(model, params, images, labels, key=key)


@pytest.mark.parametrize("options", [{}, {"manual": True}, {"loss": doubled}])
def test_a_step_is_gradient_descent_with_the_step_folded_into_the_key(options):
    params, batch, optimizer = jd.init(TINY, KEY), random_batch(TINY, 6), optax.sgd(0.1)
    state = replace(jd.init_state(params, optimizer), step=jnp.int32(7))
    after, metrics = jax.jit(lambda state: jd.train_step(TINY, optimizer, state, *batch, key=KEY, **options))(state)
    value, grads = jax.value_and_grad(options.get("loss", jd.loss), 1)(
        TINY, params, *batch, key=jax.random.fold_in(KEY, 7)
    )
    assert worst_error(after.params, jax.tree.map(lambda p, g: p - 0.1 * g, params, grads)) < 1e-5
    assert (after.step, float(metrics.loss), metrics.logits.shape) == (8, pytest.approx(float(value)), (6, 10))


def test_fit_takes_an_own_optimiser_and_loss(digits):
    plain = jd.fit(quick(optimizer=jd.Optimizer("sgd"), schedule="constant", learning_rate=0.2), digits)
    own = jd.fit(quick(), digits, optimizer=optax.sgd(0.1), loss=doubled)
    assert worst_error(own.params, plain.params) < 1e-4
    assert own.history[-1]["accuracy"] == plain.history[-1]["accuracy"]
    assert jd.fit(quick(batch_size="full", epochs=20), digits, optimizer=optax.lbfgs()).history[-1]["accuracy"] > 0.8


def loader(split, form=lambda images, labels: (images, labels)):
    return [form(split.images[start : start + 128], split.labels[start : start + 128]) for start in range(0, 1000, 128)]


def test_batches_in_any_form_train_alike_and_each_image_counts_once(digits):
    run = jd.fit(quick(epochs=10), loader(digits.train), validation=(digits.test.images, digits.test.labels))
    assert (run.stop_reason, run.training["steps"], run.preprocessing) == ("completed", 80, "ink")
    assert run.validation_accuracy == jd.evaluate(run, digits).accuracy > 0.8
    as_torch = loader(digits.train, lambda images, labels: [images.transpose(0, 3, 1, 2) / 255, labels])
    as_dicts = loader(digits.train, lambda images, labels: {"image": images, "label": labels, "id": 0})
    for batches in (as_torch, iter(as_dicts * 10)):
        chex.assert_trees_all_equal(jd.fit(quick(epochs=10), batches, steps_per_epoch=8).params, run.params)
    still = jd.fit(quick(epochs=10, learning_rate=0), loader(digits.train))
    assert still.history[-1]["accuracy"] == np.mean(
        jd.apply(MLP, still.params, digits.train.images).argmax(1) == digits.train.labels
    )


def test_batches_that_run_out_keep_the_model(digits):
    run = jd.fit(quick(model=TINY), iter(loader(digits.train)), steps_per_epoch=8)
    assert (run.stop_reason, run.training["steps"]) == ("data_ended", 8)


def test_batches_fine_tune_under_the_old_classes_or_new_ones(digits):
    start = replace(jd.fit(quick(), digits), class_names=tuple("abcdefghij"))
    same = jd.fit(quick(learning_rate=0), loader(digits.train), start=start, validation=loader(digits.train))
    chex.assert_trees_all_equal(same.params, start.params)
    assert (same.class_names, len(same.validation)) == (start.class_names, 1000)
    assert jd.fit(quick(), loader(digits.train), start=start, class_names="abcdefghijkl").model.classes == 12


def test_bad_batches_are_named(digits):
    good = loader(digits.train)
    for batches, cause in [
        (iter(good), "steps_per_epoch"),
        ([*good[:2], (good[2][0], good[2][1] + 5)], "batch 2 needs a label"),
        (good[::-1], "exceed the first"),
        ([good[0][0]], "a pair"),
        ("mnist", "a Dataset"),
    ]:
        with pytest.raises(jd.InputError, match=cause):
            jd.fit(quick(), batches)


def test_the_callback_sees_the_history_and_the_parameters(digits):
    seen = []
    run = jd.fit(
        quick(), (digits.train.images, digits.train.labels), on_progress=lambda now: seen.append((now, now.params()))
    )
    assert seen[-1][0].history == run.history != seen[0][0].history
    chex.assert_trees_all_equal(seen[-1][1], run.params)


def test_features_are_the_outputs_of_the_named_layer():
    images, _ = random_batch(TINY, 5)
    params = jd.update_statistics(TINY, jd.init(TINY, KEY), images)
    plain = dict(zip(TINY.names, activations(TINY, params, images, None)[1:], strict=True))
    for name in ("conv1", "norm1", "dense1"):
        np.testing.assert_allclose(jd.features(TINY, params, images, name), plain[name], atol=1e-5)


def test_per_example_gradients_are_those_of_single_images():
    model = jd.Model(
        (9, 8, 2),
        [jd.Conv(6, l2=0.1), jd.ReLU(), jd.Conv(4, 2, "same"), jd.MaxPool(), jd.Flatten(), jd.Dense(3, l2=0.2)],
    )
    params, (images, labels) = jd.init(model, KEY), random_batch(model, 7)
    each = jd.per_example_grads(model, params, images, labels, chunk=3)
    assert worst_error(jax.tree.map(lambda g: g.mean(0), each), jd.manual_grad(model, params, images, labels)) < 1e-5
    assert worst_error(jax.tree.map(lambda g: g[6], each), jd.manual_grad(model, params, images[6:], labels[6:])) < 1e-5
    norms = jd.per_example_norms(model, params, images, labels, chunk=4)
    np.testing.assert_allclose(norms, jax.vmap(optax.tree.norm)(each), rtol=1e-5)


def test_fine_tuning_keeps_the_body_and_renews_the_head_for_other_classes(digits, cli):
    start = jd.fit(quick(model=TINY), digits)
    np.savez("odd.npz", images=digits.train.images, labels=digits.train.labels % 2)
    jd.save(start, "start")
    assert cli("train", "--model", "start", "--data", "odd.npz", "--lr", 0, "--epochs", 1, "--out", "run").status == 0
    tuned = jd.load("run")
    chex.assert_trees_all_equal(tuned.params["conv1"], start.params["conv1"])
    assert tuned.params["dense1"]["bias"].shape == (2,)
    chex.assert_trees_all_equal(jd.fit(quick(learning_rate=0), digits, start=start).params, start.params)


@pytest.mark.parametrize("how", ["tuned", "plain", "manual"])
def test_bfloat16_is_near_float32_and_not_equal(how):
    model = jd.Model((8, 8, 6), [jd.Conv(8), jd.Tanh(), jd.Dropout(0.2), jd.Flatten(), jd.Dense(3)])
    given = jd.init(model, KEY), *random_batch(model, 9)
    grad = (
        jd.manual_grad if how == "manual" else jax.grad(lambda *x, key: jd.loss(*x, key=key, tuned=how == "tuned"), 1)
    )
    coarse, fine = grad(replace(model, precision="bfloat16"), *given, key=KEY), jd.manual_grad(model, *given, key=KEY)
    chex.assert_trees_all_equal_dtypes(coarse, fine)
    assert 1e-4 < worst_error(coarse, fine) < 0.05


def test_precision_on_the_command_line(cli):
    for name in ("float32", "bfloat16"):
        assert (
            "Test accuracy: 8"
            in cli("train", "--model", "mlp", "--epochs", 0.5, "--precision", name, "--out", name).out
        )
    assert worst_error(jd.load("float32").params, jd.load("bfloat16").params) > 1e-4
    assert "Accuracy: 8" in cli("evaluate", "--model", "bfloat16", "--precision", "bfloat16").out
    assert cli("evaluate", "--model", "bfloat16", "--precision", "half").status == 2
