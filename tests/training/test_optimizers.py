"""The optimisers that recipes name."""

import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import KEY, MLP, worst_error

import jaxdigits as jd
from jaxdigits.training.optimizers import NEWTON_SCHULZ, NEWTON_SCHULZ_STEPS, orthogonalize


def test_sgd_follows_keras_when_the_rate_changes():
    params, velocity, expected = {"dense1": {"kernel": jnp.ones(())}}, 0.0, 1.0
    optimizer = jd.Optimizer("sgd", 0.9, nesterov=True)
    state = optimizer.build(0.0, MLP).init(params)
    for rate, grad in [(0.1, 1.0), (0.05, -2.0), (0.01, 0.5)]:
        updates, state = optimizer.build(rate, MLP).update({"dense1": {"kernel": jnp.float32(grad)}}, state, params)
        params = optax.apply_updates(params, updates)
        velocity = 0.9 * velocity - rate * grad
        expected += 0.9 * velocity - rate * grad
    assert params["dense1"]["kernel"] == pytest.approx(expected)


@pytest.mark.parametrize("shape", [(3, 3, 4, 8), (5, 12)])
def test_orthogonalisation_is_newton_schulz_on_the_singular_values(shape):
    update = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    u, values, v = np.linalg.svd(update.reshape(-1, shape[-1]), full_matrices=False)
    values = values / np.linalg.norm(values, 4)
    for _ in range(NEWTON_SCHULZ_STEPS):
        values = values * np.polyval(NEWTON_SCHULZ[::-1], values**2)
    assert worst_error(orthogonalize(update), (u * values @ v).reshape(shape)) < 1e-4
    assert not orthogonalize(0 * update).any()


def test_the_output_kernel_does_not_decay_when_a_normalisation_follows_it():
    model = jd.Model((2, 2, 1), [jd.Flatten(), jd.Dense(4), jd.Dense(3), jd.LayerNorm()])
    params = jd.init(model, KEY)
    optimizer = jd.Optimizer("sgd", 0.0, weight_decay=0.1).build(1.0, model)
    updates, _ = optimizer.update(optax.tree.zeros_like(params), optimizer.init(params), params)
    assert updates["dense1"]["kernel"].all()
    assert not updates["dense2"]["kernel"].any()
