"""Under a mesh, each device takes its own part of the batch."""

import re
from functools import partial

import jax
import jax.numpy as jnp
import pytest
from helpers import KEY, NESTED, random_batch, worst_error

import jaxdigits as jd

PLAIN = jd.Model((9, 7, 1), [jd.Conv(5, 2), jd.ReLU(), jd.MaxPool(), jd.Dropout(0.2), jd.Flatten(), jd.Dense(3)])


@pytest.fixture
def mesh():
    return jax.make_mesh((4,), ("batch",), (jax.sharding.AxisType.Auto,), devices=jax.devices("cpu"))


def gradient(model, tuned):
    return jax.jit(jax.value_and_grad(partial(jd.loss, model, key=KEY, tuned=tuned), argnums=(0, 1)))


@pytest.mark.parametrize("model", [PLAIN, NESTED], ids=["plain", "normalised"])
@pytest.mark.parametrize("count", [10, 76], ids=["uneven", "blocks"])
def test_the_results_are_those_of_the_whole_batch(model, count, mesh, small_blocks):
    arguments = jax.device_get(jd.init(model, KEY)), *random_batch(model, count)
    expected = gradient(model, tuned=False)(*arguments)
    with jax.set_mesh(mesh):
        compiled = gradient(model, tuned=True).lower(*arguments).compile()
        assert "all-reduce" in compiled.as_text()
        assert worst_error(compiled(*arguments), expected) < 1e-4


def test_the_devices_exchange_the_gradient_once(mesh):
    arguments = jax.device_get(jd.init(PLAIN, KEY)), *random_batch(PLAIN, 64)
    with jax.set_mesh(mesh):
        text = jax.jit(jax.grad(partial(jd.loss, PLAIN, key=KEY))).lower(*arguments).compile().as_text()
    assert re.findall(r" (all-\w+|collective-\w+)\(", text) == ["all-reduce"]


@pytest.mark.parametrize("mix", [lambda y: y, lambda y: y[::-1], lambda y: y * y.max(0)[None], jax.nn.softplus])
def test_a_function_may_mix_its_examples_and_be_differentiated_twice(mix, mesh):
    params, (images, _) = jax.device_get(jd.init(PLAIN, KEY)), random_batch(PLAIN, 8)

    def function(params):
        return jnp.sum(mix(jd.apply(PLAIN, params, images, tuned=False)) ** 2 * jnp.arange(8.0)[:, None])

    def curvature(function):
        return jax.jit(lambda params: jax.jvp(jax.grad(function), [params], [params]))(params)

    expected = curvature(function)
    with jax.set_mesh(mesh):
        assert worst_error(curvature(jd.accelerate(function)), expected) < 1e-4
