"""The pure step, and a user's own optimiser and loss."""

from copy import replace

import jax
import jax.numpy as jnp
import optax
import pytest
from helpers import KEY, TINY, quick, random_batch, worst_error

import jaxdigits as jd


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
