"""The pure step, and a user's own optimiser and loss."""

from copy import replace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import KEY, MLP, NESTED, TINY, quick, random_batch, worst_error

import jaxdigits as jd
from jaxdigits.nn.params import flatten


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


def step(model, params, batch, optimizer=optax.sgd(0.1), **options):  # noqa: B008
    return jax.jit(
        lambda: jd.train_step(model, optimizer, jd.init_state(params, optimizer), *batch, key=KEY, **options)
    )()


@pytest.mark.parametrize("with_logits", [False, True])
def test_an_own_loss_gets_floats_and_weights_and_gives_metrics(with_logits):
    def own(model, params, images, labels, key, weights):
        value, logits = jd.loss(model, params, images, labels, weights=weights), jd.apply(model, params, images)
        return value, *[logits] * with_logits, {"brightest": images.max(), "count": len(images)}

    params, batch = jd.init(MLP, KEY), (np.full((3, 28, 28, 1), 51, np.uint8), np.arange(3))
    (after, metrics), (expected, plain) = (step(MLP, params, batch, weights=[1, 0, 3], loss=f) for f in (own, None))
    assert worst_error((after.params, metrics[:2]), (expected.params, plain[:2])) < 1e-5
    assert (metrics.extra, plain.extra) == (pytest.approx({"brightest": 0.2, "count": 3}), {})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": doubled, "class_weights": np.ones(10)}, "class_weights=..."),
        ({"loss": lambda *_, key: jnp.ones(2)}, "must return a scalar"),
        ({"loss": lambda *_, key: (jnp.ones(()), jnp.ones(()))}, "must return a scalar"),
        ({"loss": lambda *_, key: (jnp.ones(()), {"each": jnp.ones(2)})}, "'each' is not"),
        ({"frozen": ["conv"]}, "Unknown layer to freeze 'conv'. Choose from: conv1"),
        ({"frozen": "norm1"}, "frozen BatchNorm evaluates with its statistics"),
    ],
)
def test_mistakes_in_a_step_are_named(options, message):
    with pytest.raises(jd.InputError, match=message):
        step(TINY, jd.init(TINY, KEY), random_batch(TINY, 2), **options)


@pytest.mark.parametrize("manual", [False, True])
def test_frozen_layers_keep_every_bit(manual):
    frozen, batch = ("residual1", "sequential1/conv1"), random_batch(NESTED, 4)
    params = jd.update_statistics(NESTED, jd.init(NESTED, KEY), random_batch(NESTED, 4, seed=1)[0])
    state, _ = step(NESTED, params, batch, optax.adamw(0.1, weight_decay=0.5), frozen=frozen, manual=manual)
    after = flatten(jd.update_statistics(NESTED, state.params, batch[0], frozen=frozen))
    for name, before in flatten(params).items():
        assert np.array_equal(before, after[name]) == name.startswith(frozen), name


@pytest.mark.parametrize("options", [{}, {"manual": True}, {"loss": doubled}])
def test_frozen_batch_normalisation_trains_in_evaluation_mode(options):
    model = jd.Model((2, 2, 1), [jd.Flatten(), jd.Dense(3), jd.BatchNorm()])
    params = jd.update_statistics(model, jd.init(model, KEY), random_batch(model, 9, seed=1)[0])
    state, metrics = step(model, params, batch := random_batch(model, 4), frozen="norm1", **options)
    grads = jax.grad(options.get("loss", jd.loss), 1)(model, params, *batch, key=None)
    assert worst_error(metrics.logits, jd.apply(model, params, batch[0])) < 1e-5
    assert worst_error(state.params["dense1"], jax.tree.map(lambda p, g: p - 0.1 * g, params, grads)["dense1"]) < 1e-5
