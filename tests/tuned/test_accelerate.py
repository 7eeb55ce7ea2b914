"""`accelerate` is held to the function that it is given."""

from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import linen
from helpers import KEY, worst_error
from jax import lax
from programs import COUPLING, Draws, arguments, program

import jaxdigits as jd

RNG = np.random.default_rng(0)
IMAGES, LABELS = RNG.random((37, 8, 8, 3), np.float32), RNG.integers(4, size=37)
KERNELS = [RNG.normal(size=shape).astype(np.float32) / 5 for shape in [(3, 3, 3, 6), (3, 3, 6, 4)]]

quickly = partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})
with_gradient = partial(jax.value_and_grad, argnums=(0, 1), has_aux=True)


def conv(x, kernel, **options):
    return lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"), **options)


def network(kernels, x):
    x = lax.reduce_window(jax.nn.relu(conv(x, kernels[0])), -np.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
    return conv(x, kernels[1]).mean((1, 2))


def loss(kernels, x):
    return -jax.nn.log_softmax(network(kernels, x))[:, 0].mean()


def lowered(function, *args, platform="cpu"):
    return jax.jit(function).trace(*args).lower(lowering_platforms=(platform,)).as_text()


@pytest.mark.parametrize("seed", range(12))
def test_random_programs_keep_their_results_and_gradients(seed, small_blocks):
    function = partial(program, seed)
    fast = with_gradient(jd.accelerate(function)) if seed % 3 else jd.accelerate(with_gradient(function))
    assert worst_error(quickly(fast)(*arguments(seed)), quickly(with_gradient(function))(*arguments(seed))) < 1e-4


@pytest.mark.parametrize("index", range(1, len(COUPLING)))
def test_what_couples_examples_sees_the_whole_batch(index, small_blocks):
    def function(weights, x, key):
        draw = Draws(index, weights, key)
        x = COUPLING[index](draw, conv(x, draw.array(3, 3, 3, 2)))
        y = conv(x, draw.array(1, 1, x.shape[-1], 2))
        return jnp.sum(jnp.tanh(y) * draw.array(*y.shape)), y

    given = arguments(0)[0], IMAGES[:, :4, :4], KEY
    expected = quickly(with_gradient(function))(*given)
    assert worst_error(quickly(with_gradient(jd.accelerate(function)))(*given), expected) < 1e-4


TRANSFORMS = {
    "jvp": lambda f: lambda k, x: jax.jvp(f, (k, x), (k, x)),
    "vmap": lambda f: lambda k, x: jax.vmap(f)(jax.tree.map(lambda a: jnp.stack([a, -a]), k), jnp.stack([x, 1 - x])),
    "per example": lambda f: lambda k, x: jax.vmap(jax.grad(f), (None, 0))(k, x[:5, None]),
    "remat": lambda f: jax.grad(jax.checkpoint(f)),
    "scan": lambda f: jax.grad(lambda k, x: lax.map(partial(f, k), jnp.stack([x, 1 - x])).sum()),
    "second order": lambda f: jax.grad(lambda k, x: jnp.sum(jax.grad(f, argnums=1)(k, x) ** 2)),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_transformations_compose_inside_and_outside(name, small_blocks):
    transform = TRANSFORMS[name]
    expected = quickly(transform(loss))(KERNELS, IMAGES)
    for fast in transform(jd.accelerate(loss)), jd.accelerate(transform(loss)):
        assert worst_error(quickly(fast)(KERNELS, IMAGES), expected) < 1e-4


@jax.custom_jvp
def doubled_slope(kernels, x):
    return network(kernels, x)


doubled_slope.defjvp(lambda primals, tangents: jax.jvp(network, primals, jax.tree.map(lambda t: 2 * t, tangents)))
WRAPPED = {
    "jit": jax.jit(network),
    "custom_jvp": doubled_slope,
    "remat": jax.checkpoint(network),
    "scan": lambda kernels, x: lax.map(partial(network, kernels), x[None]),
    "cond": lambda kernels, x: lax.cond(x.sum() > 0, network, lambda k, x: -network(k, x), kernels, x),
    "vmap": lambda kernels, x: jax.vmap(network, (None, 0))(kernels, x[:, None]),
}


@pytest.mark.parametrize("name", WRAPPED)
def test_it_sees_through(name):
    plain, fast = (jax.grad(lambda k, f=f: f(k, IMAGES).sum()) for f in (WRAPPED[name], jd.accelerate(WRAPPED[name])))
    assert "stablehlo.convolution" not in lowered(fast, KERNELS)
    assert worst_error(quickly(fast)(KERNELS), quickly(plain)(KERNELS)) < 1e-4


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_other_devices_get_the_function_as_it_was(platform):
    text = lowered(jax.grad(jd.accelerate(loss)), KERNELS, IMAGES, platform=platform)
    assert text.count("stablehlo.convolution") == lowered(jax.grad(loss), KERNELS, IMAGES).count(
        "stablehlo.convolution"
    )
    assert "optimization_barrier" not in text


def test_the_report_says_what_is_left_and_why(small_blocks):
    def function(x):
        dilated, low = conv(x, KERNELS[0], rhs_dilation=(2, 2)), conv(*(a.astype("bfloat16") for a in (x, KERNELS[0])))
        return network(KERNELS, x), dilated, low, conv(x, KERNELS[0][:, :, :1], feature_group_count=3)

    fast = jd.accelerate(function)
    assert fast.report(IMAGES).splitlines() == [
        "left convolution of 37x8x8x3 and 3x3x3x6: it is dilated",
        "left convolution of 37x8x8x3 and 3x3x3x6: it is in bfloat16",
        "tuned convolution of 37x8x8x3 and 3x3x3x6: patches, with the max pool after it",
        "tuned convolution of 37x4x4x6 and 3x3x6x4: Winograd's method on 4x4 tiles",
        "left convolution of 37x8x8x3 and 3x3x1x6: it is grouped",
        "cut a batch of 37 into blocks of 8; loops: 1",
    ]
    for found, expected in zip(fast(IMAGES)[1:], jax.jit(function)(IMAGES)[1:], strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)


def test_arguments_and_results_need_not_be_arrays():
    def function(x, *, mode, scale=1, activation=None):
        y = network(KERNELS, x) * scale
        return {"y": activation(y) if mode == "active" else y, "mode": mode, "count": len(x)}

    fast = jd.accelerate(function)
    for options in ({"mode": "plain"}, {"mode": "active", "scale": 2, "activation": jnp.tanh}):
        found, expected = fast(IMAGES, **options), function(IMAGES, **options)
        assert worst_error(found.pop("y"), expected.pop("y")) < 1e-5
        assert found == expected


def test_effects_happen_once_and_see_the_whole_batch(small_blocks):
    seen = []

    def function(x):
        y = conv(x, KERNELS[0])
        jax.debug.callback(lambda y: seen.append(y.shape), y)
        return conv(y, KERNELS[1])

    jd.accelerate(function)(IMAGES).block_until_ready()
    jax.effects_barrier()
    assert seen == [(37, 8, 8, 6)]


def test_a_zero_background_stays_exactly_zero_before_relu():
    """With Flax's zero biases, rounding noise there would decide ReLU's slope, and so the biases' gradient."""

    def function(bias, x):
        return jax.nn.relu(conv(jax.nn.relu(conv(x, KERNELS[0])), KERNELS[1]) + bias[None, None, None]).sum()

    images, bias = np.pad(IMAGES[:4, :3, :3], [(0, 0), (5, 8), (6, 7), (0, 0)]), np.zeros(4, np.float32)
    np.testing.assert_array_equal(jax.grad(jd.accelerate(function))(bias, images), jax.grad(function)(bias, images))


class Linen(linen.Module):
    @linen.compact
    def __call__(self, x):
        x = linen.relu(linen.BatchNorm(use_running_average=False)(linen.Conv(6, (3, 3), use_bias=False)(x)))
        x = linen.Conv(8, (3, 3), 2)(x) + linen.Conv(8, (1, 1), 2)(x)
        x = linen.Dropout(0.3, deterministic=False)(linen.avg_pool(x, (2, 2), (2, 2)))
        return linen.Dense(4)(x.reshape(len(x), -1))


def cross_entropy(logits):
    return optax.softmax_cross_entropy_with_integer_labels(logits, LABELS).mean()


def test_flax_linen(small_blocks):
    variables = jax.jit(Linen().init)(KEY, IMAGES)

    def function(params, x):
        logits, new = Linen().apply(variables | {"params": params}, x, rngs={"dropout": KEY}, mutable="batch_stats")
        return cross_entropy(logits), new

    fast, given = with_gradient(jd.accelerate(function)), (variables["params"], IMAGES)
    assert "stablehlo.convolution" not in lowered(fast, *given)
    assert worst_error(quickly(fast)(*given), quickly(with_gradient(function))(*given)) < 1e-4


def test_equinox(small_blocks):
    keys = jax.random.split(KEY, 3)
    layers = [eqx.nn.Conv2d(3, 6, 3, key=keys[0]), eqx.nn.MaxPool2d(2), eqx.nn.Lambda(jax.nn.relu)]
    layers += [eqx.nn.Conv2d(6, 5, 2, key=keys[1]), eqx.nn.Lambda(jnp.ravel), eqx.nn.Linear(80, 4, key=keys[2])]
    model = eqx.nn.Sequential(layers)

    def function(model, x):
        return cross_entropy(jax.vmap(model)(x.transpose(0, 3, 1, 2)))

    report = jd.accelerate(function).report(model, IMAGES)
    assert (report.count("tuned"), report.count("blocks")) == (4, 1)
    found, expected = (eqx.filter_value_and_grad(f)(model, IMAGES) for f in (jd.accelerate(function), function))
    assert worst_error(found, expected) < 1e-4


@pytest.mark.parametrize("place", ["loss", "module", "step"])
def test_flax_nnx_keeps_its_statistics_and_random_streams(place):
    nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)

    def train(wrap):
        def at(name, function):
            return wrap(function) if name == place else function

        rngs = nnx.Rngs(0)
        layers = nnx.Conv(3, 4, (3, 3), use_bias=False, rngs=rngs), nnx.BatchNorm(4, rngs=rngs), nnx.relu
        model = nnx.Sequential(*layers, nnx.Dropout(0.3, rngs=rngs), lambda x: x.mean((1, 2)))
        optimizer = nnx.Optimizer(model, optax.sgd(0.5), wrt=nnx.Param)
        function = at("loss", lambda model: cross_entropy(at("module", model)(IMAGES)))

        def step(model, optimizer):
            value, grads = nnx.value_and_grad(function)(model)
            optimizer.update(model, grads)
            return value

        compiled = nnx.jit(at("step", step))
        values = [compiled(model, optimizer) for _ in range(2)]
        return values, nnx.state(model, nnx.Any(nnx.Param, nnx.BatchStat))

    assert worst_error(train(jd.accelerate), train(lambda function: function)) < 1e-4


def test_it_leaks_no_tracer_and_can_be_exported(small_blocks):
    with jax.checking_leaks():
        exported = jax.export.export(jax.jit(jax.grad(jd.accelerate(loss))))(KERNELS, IMAGES)
    assert worst_error(exported.call(KERNELS, IMAGES), quickly(jax.grad(loss))(KERNELS, IMAGES)) < 1e-4
