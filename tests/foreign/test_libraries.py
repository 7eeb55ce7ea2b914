"""A network behaves as it does in its own library, however it is written."""

import dataclasses
from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import linen as nn
from helpers import KEY, random_batch, worst_error
from networks import MAKERS, SHAPE, EquinoxNet, LinenNet, import_nnx, model_of, nnx_net

import jaxdigits as jd

IMAGES = np.random.default_rng(0).random((6, *SHAPE), np.float32)


def after_two_steps(model, **options):
    """Fresh parameters, and the same after steps that move only the running averages."""
    optimizer, params = optax.sgd(0.0), jd.init(model, KEY)
    step = jax.jit(lambda state: jd.train_step(model, optimizer, state, IMAGES, np.arange(6), key=KEY, **options)[0])
    return params, step(step(jd.init_state(params, optimizer))).params


@pytest.mark.parametrize("loss", [None, jd.loss])
def test_linens_running_averages(loss):
    params, after = after_two_steps(model := model_of("linen"), loss=loss)
    variables = jd.unwrap(model, params)
    step = jax.jit(partial(LinenNet().apply, train=True, rngs={"dropout": KEY}, mutable=["batch_stats"]))
    for _ in range(2):
        variables = variables | step(variables, IMAGES)[1]
    assert worst_error(jd.unwrap(model, after), variables) < 1e-5
    assert worst_error(jd.apply(model, after, IMAGES), LinenNet().apply(variables, IMAGES, False)) < 1e-5


def test_nnxs_running_averages():
    params, after = after_two_steps(model := model_of("nnx"))
    (module := jd.unwrap(model, params)).train()
    module(IMAGES), module(IMAGES)
    module.eval()
    assert worst_error(jd.apply(model, after, IMAGES), module(IMAGES)) < 1e-5
    assert worst_error(jd.unwrap(model, after)(IMAGES), module(IMAGES)) < 1e-5


@pytest.mark.parametrize("mode", ["batch", "ema"])
def test_equinoxs_running_averages(mode):
    params, after = after_two_steps(model := jd.from_equinox(lambda key: EquinoxNet(key, mode), SHAPE))
    module, state = jd.unwrap(model, params)

    @eqx.filter_jit
    def run(state, inference):
        return jax.vmap(partial(module, key=KEY, inference=inference), (0, None), (0, None), "examples")(IMAGES, state)

    state = run(run(state, False)[1], False)[1]
    assert worst_error(jd.apply(model, after, IMAGES), run(state, True)[0]) < 1e-5


def test_update_statistics_brings_running_averages_to_the_images():
    params = jd.update_statistics(model := model_of("linen"), jd.init(model, KEY), IMAGES)["network1"]
    maps = nn.Conv(4, (3, 3), 2, "VALID").apply({"params": params["params"]["conv"]}, IMAGES)
    assert worst_error(params["batch_stats"]["norm"], {"mean": maps.mean((0, 1, 2)), "var": maps.var((0, 1, 2))}) < 1e-4


@pytest.mark.parametrize("library", MAKERS)
def test_weights_and_masks_follow_the_key(library):
    model, same = model_of(library), IMAGES[[0, 0, 1]]
    params, other = jd.init(model, KEY), jd.init(model, jax.random.key(1))
    first, again, second = (jd.apply(model, params, same, key=jax.random.key(seed)) for seed in (1, 1, 2))
    assert worst_error(first, again) == 0
    assert min(worst_error(params, other), worst_error(first, second), worst_error(first[0], first[1])) > 0.01


class Deterministic(nn.Module):
    deterministic: bool | None = None

    @nn.compact
    def __call__(self, x, *, deterministic=None):
        deterministic = nn.merge_param("deterministic", self.deterministic, deterministic)
        return nn.Dropout(0.5, rng_collection="noise")(nn.Dense(9)(x.mean((1, 2))), deterministic)


class TrainingField(nn.Module):
    training: bool = False

    @nn.compact
    def __call__(self, x):
        boxed = nn.with_partitioning(nn.initializers.normal(), (None, None))
        return nn.Dropout(0.5)(
            nn.Dense(9, kernel_init=boxed, param_dtype=jnp.bfloat16)(x.mean((1, 2))), not self.training
        )


class ChannelsFirst(eqx.Module):
    """Sizes that come from `jax.numpy`, a key that is always split, and an array of integers."""

    conv: eqx.nn.Conv2d
    order: jax.Array
    dropout: eqx.nn.Dropout

    def __init__(self, *, key):
        self.conv = eqx.nn.Conv2d(1, int(jnp.square(3)), 7, key=key)
        self.order, self.dropout = jax.random.permutation(key, 9), eqx.nn.Dropout(0.5)

    def __call__(self, image, key):
        return self.dropout(self.conv(image).ravel()[self.order], key=jax.random.split(key)[0])


def rngs_at_the_call():
    nnx = import_nnx()
    head = partial(nnx.Linear, 1, 9)
    return jd.from_flax(lambda rngs: nnx.Sequential(lambda x: x.mean((1, 2)), head(rngs=rngs), nnx.Dropout(0.5)), SHAPE)


@pytest.mark.parametrize(
    "make",
    [
        lambda: jd.from_flax(Deterministic(True), SHAPE),
        lambda: jd.from_flax(TrainingField(), SHAPE),
        lambda: jd.from_equinox(ChannelsFirst, SHAPE),
        rngs_at_the_call,
    ],
    ids=["argument", "field", "equinox", "nnx"],
)
def test_the_usual_conventions_switch_dropout(make):
    params = jd.init(model := make(), KEY)
    assert (jd.apply(model, params, IMAGES) != 0).all()
    assert 0.2 < (jd.apply(model, params, IMAGES, key=KEY) == 0).mean() < 0.8


def test_integers_are_never_trained():
    @jax.tree_util.register_dataclass
    @dataclasses.dataclass
    class Arrays:
        kernel: jax.Array
        order: jax.Array

    model = jd.from_function(
        lambda key: Arrays(jax.random.normal(key, (2, 3)), jnp.array([2, 0, 1])),
        lambda arrays, images, *, key=None: (images[:, 0, 0] @ arrays.kernel)[:, arrays.order],
        (1, 1, 2),
    )
    optimizer = optax.adamw(0.5, weight_decay=0.9)
    state = jd.init_state(jd.init(model, KEY), optimizer)
    state, _ = jd.train_step(model, optimizer, state, *random_batch(model, 2), key=KEY)
    assert jd.unwrap(model, state.params).order.tolist() == [2, 0, 1]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: jd.from_flax(LinenNet, SHAPE), "takes a Linen module"),
        (lambda: jd.from_flax(nnx_net()(import_nnx().Rngs(0)), SHAPE), "function from a key"),
        (lambda: jd.from_flax(LinenNet(), (7, 7)), r"must be \(height, width, channels\)"),
        (lambda: jd.from_flax(nn.Dense(10), SHAPE), r"must give logits.*\(3, 7, 7, 10\)"),
        (lambda: jd.from_equinox(eqx.nn.Identity(), SHAPE), "function from a key"),
        (lambda: jd.from_equinox(lambda key: 3, SHAPE), "gives a int"),
        (lambda: jd.from_equinox(EquinoxNet, (9, 9, 1)), r"EquinoxNet fails in training mode on float32 images"),
        (lambda: jd.from_function(lambda key: key, lambda *_: 0, SHAPE), "random keys"),
        (lambda: jd.from_function(lambda key: 1.0, lambda p, x, key: jax.random.normal(key, (3, 2)), SHAPE), "in eval"),
    ],
)
def test_mistakes_show_at_once(make, message):
    with pytest.raises(jd.InputError, match=message):
        make()
