"""The tuned path is held to the plain `lax` path."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import KEY, NESTED, models, random_batch, real_batch, worst_error
from hypothesis import example, given, settings
from hypothesis import strategies as st
from jax.flatten_util import ravel_pytree
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

import jaxdigits as jd
from jaxdigits.tuned.accelerate import known_platform

HEAD = [jd.Flatten(), jd.Dense(3)]
SMALL = jd.Model(
    (9, 7, 1), [jd.Conv(5, 2), jd.ReLU(), jd.MaxPool(), jd.Dropout(0.2), jd.Conv(2, 3, "same"), jd.Tanh(), *HEAD]
)
BODY = [jd.Conv(5, 2), jd.MaxPool(), jd.BatchNorm(), jd.ReLU(), jd.Dropout(0.2), jd.Conv(4, 2), jd.Tanh()]
NORMALIZED = jd.Model((7, 6, 2), [jd.BatchNorm(), *BODY, *HEAD, jd.BatchNorm()])


def both(function, *arguments):
    """`function(loss, ...)` on each path, compiled as a user would."""
    return [jax.jit(partial(function, partial(jd.loss, key=KEY, tuned=tuned)))(*arguments) for tuned in (True, False)]


@pytest.fixture(params=["whole", "blocks"])
def batch(request):
    """A batch in one piece, or in three blocks of which the last is short."""
    if request.param == "blocks":
        request.getfixturevalue("small_blocks")
    return random_batch(SMALL, 5 if request.param == "whole" else 37)


@settings(max_examples=8)
@given(models(), st.sampled_from([1, 3]))
@example(jd.Model((17, 13, 16), [jd.Conv(32, 3, "same"), jd.ReLU(), jd.MaxPool(), jd.Conv(8, 5), *HEAD]), 2)
@example(
    jd.Model((9, 8, 32), [jd.Conv(33, (3, 2), "same", bias=False), jd.MaxPool(), jd.BatchNorm(), jd.Conv(2), *HEAD]), 3
)
@example(jd.Model((11, 12, 5), [jd.Conv(7, 9, "same"), jd.MaxPool(), jd.Conv(3, 1), jd.MaxPool(5), *HEAD]), 1)
@example(jd.Model((6, 6, 3), [jd.Conv(6, bias=False), jd.MaxPool(), jd.BatchNorm(), jd.ReLU(), *HEAD]), 3)
@example(NESTED, 3)
@example(jd.Model((9, 8, 2), [jd.Edges(4), jd.ReLU(), jd.MaxPool(), jd.Conv(3, 2), *HEAD]), 3)
def test_values_and_gradients_match(model, count):
    arguments = model, jd.init(model, KEY), *random_batch(model, count)
    assert worst_error(*both(lambda loss, *rest: jax.value_and_grad(loss, argnums=(1, 2))(*rest), *arguments)) < 1e-4


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("model", [NORMALIZED, NESTED], ids=["flat", "nested"])
def test_batch_normalisation_in_blocks_has_the_moments_of_the_whole_batch(model, training, small_blocks):
    """The last block is short, and its padding must not count."""
    images, labels = random_batch(model, 37)
    params, key = jd.update_statistics(model, jd.init(model, KEY), images), KEY if training else None
    gradient = jax.value_and_grad(partial(jd.loss, key=key), argnums=(1, 2))
    tuned, plain = (ravel_pytree(gradient(model, params, images, labels, tuned=x))[0] for x in (True, False))
    assert worst_error(tuned, plain) < 1e-4
    with known_platform("gpu"):
        assert worst_error(params, jd.update_statistics(model, params, images)) < 1e-4


@pytest.mark.parametrize(
    "forward",
    [lambda x, key: x**2, lambda x, key: x + jax.random.normal(key, x.shape), lambda x, key: x * x[::-1]],
    ids=["separate", "random", "mixing"],
)
def test_an_own_layer_is_exact_among_blocks(forward, small_blocks):
    class Own(jd.Layer):
        def forward(self, params, x, key):
            return forward(x, key)

    model = jd.Model((4, 4, 1), [jd.Conv(2), jd.Residual([Own()]), *HEAD])
    arguments = model, jd.init(model, KEY), *random_batch(model, 48)
    assert "stablehlo.while" in jax.jit(jd.loss).lower(*arguments, key=KEY).as_text()
    assert worst_error(*both(lambda loss, *rest: jax.value_and_grad(loss, argnums=1)(*rest), *arguments)) < 1e-4


def in_vmap(loss, params, images, labels):
    ensemble = jax.tree.map(lambda array: jnp.stack([array, 0.5 * array]), params)
    return jax.vmap(jax.grad(lambda p, x: loss(SMALL, p, x, labels)))(ensemble, jnp.stack([images, 1 - images]))


def in_scan(loss, params, images, labels):
    def descend(p, _):
        value, grads = jax.value_and_grad(loss, argnums=1)(SMALL, p, images, labels)
        return jax.tree.map(lambda a, g: a - 0.1 * g, p, grads), value

    return jax.lax.scan(descend, params, length=3)


def in_jvp(loss, params, images, labels):
    return jax.jvp(lambda p, x: loss(SMALL, p, x, labels), (params, images), (params, images))


def in_hessian(loss, params, images, labels):
    return jax.hessian(lambda first: loss(SMALL, params | {"conv1": first}, images, labels))(params["conv1"])


@pytest.mark.parametrize("transformed", [in_vmap, in_scan, in_jvp, in_hessian])
def test_transformations_compose(transformed, batch):
    assert worst_error(*both(transformed, jd.init(SMALL, KEY), *batch)) < 1e-4


def test_apply_has_the_same_dropout_masks_on_every_path(batch):
    params = jd.init(SMALL, KEY)
    tuned, plain = (jd.apply(SMALL, params, batch[0], key=KEY, tuned=tuned) for tuned in (True, False))
    with jax.enable_x64(True):
        exact = np.asarray(jd.apply(SMALL, jax.tree.map(np.float64, params), batch[0], key=KEY))
    assert exact.dtype == np.float64
    assert worst_error((tuned, plain), (exact, exact)) < 1e-5
    assert worst_error(tuned, jd.apply(SMALL, params, batch[0], key=jax.random.key(1))) > 0.01


@pytest.mark.parametrize("count", [4, 80], ids=["whole", "blocks"])
def test_shard_map_and_explicit_sharding(count, small_blocks):
    params, batch = jd.init(SMALL, KEY), random_batch(SMALL, count)
    value, expected = jax.value_and_grad(partial(jd.loss, tuned=False), argnums=1)(SMALL, params, *batch)
    mesh = jax.make_mesh((2,), ("data",), (jax.sharding.AxisType.Explicit,), devices=jax.devices("cpu")[:2])
    batch = jax.device_put(batch, NamedSharding(mesh, P("data")))

    @partial(jax.shard_map, mesh=mesh, in_specs=(P(), P("data"), P("data")), out_specs=P())
    def shared_loss(params, images, labels):
        return jax.lax.pmean(jd.loss(SMALL, params, images, labels), "data")

    with jax.set_mesh(mesh):
        assert worst_error(jax.jit(jax.grad(shared_loss))(params, *batch), expected) < 1e-4
        assert worst_error(jd.loss(SMALL, params, *batch), value) < 1e-4


@pytest.mark.parametrize("tuned", [True, False])
def test_the_first_of_tied_maxima_takes_the_gradient_and_relu_passes_none_at_zero(tuned):
    model = jd.Model((2, 2, 2), [jd.MaxPool(), jd.ReLU(), jd.Flatten()])
    images = np.stack([[[0, 1], [1, 1]], np.zeros((2, 2))], axis=-1)[None].astype(np.float32)
    slope = jax.grad(lambda x: jd.apply(model, {}, x, tuned=tuned).sum())(images)
    assert slope[0].transpose(2, 0, 1).tolist() == [[[0, 1], [0, 0]], [[0, 0], [0, 0]]]


@pytest.mark.parametrize("name", ["mlp", "lenet"])
def test_float32_autodiff_matches_the_manual_gradient_on_flat_backgrounds(name, mnist):
    model = jd.get_model(name)
    for seed in range(5):
        arguments = model, jd.init(model, jax.random.key(seed)), *real_batch(model, mnist, 32)
        assert worst_error(jax.grad(jd.loss, argnums=1)(*arguments), jd.manual_grad(*arguments)) < 1e-3


@pytest.mark.parametrize(("platform", "convolves"), [("cpu", False), ("cuda", True), ("tpu", True)])
def test_each_platform_lowers_to_its_own_path(platform, convolves):
    step = jax.jit(jax.grad(partial(jd.loss, key=KEY), argnums=1))
    lowered = step.trace(SMALL, jd.init(SMALL, KEY), *random_batch(SMALL, 2)).lower(lowering_platforms=(platform,))
    text = lowered.as_text()
    assert ("stablehlo.convolution" in text, "optimization_barrier" in text) == (convolves, not convolves)


def test_our_own_layers_are_rewritten_whole_and_cut_into_blocks(small_blocks):
    arguments = SMALL, jd.init(SMALL, KEY), *random_batch(SMALL, 40)
    report = jd.accelerate(lambda: jd.loss(*arguments, key=KEY, tuned=False)).report().splitlines()
    assert [line.split()[0] for line in report] == ["tuned", "tuned", "tuned", "cut"]
    assert report[0].endswith("with the max pool after it")


def test_a_subclass_of_a_known_layer_runs_its_own_forward():
    class Doubled(jd.Conv):
        def forward(self, params, x, key):
            return 2 * super().forward(params, x, key)

    usual, doubled = (jd.Model((4, 4, 1), [kind(2), jd.Flatten()]) for kind in (jd.Conv, Doubled))
    weights, images = jd.init(usual, KEY)["conv1"], random_batch(usual, 2)[0]
    assert (
        worst_error(jd.apply(doubled, {"doubled1": weights}, images), 2 * jd.apply(usual, {"conv1": weights}, images))
        < 1e-5
    )
