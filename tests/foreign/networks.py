"""One small network with dropout, and with batch normalisation where the library has it, written in four ways."""

import functools

import equinox as eqx
import jax
import jax.numpy as jnp
import pytest
from flax import linen as nn

import jaxdigits as jd

SHAPE = (7, 7, 1)


class LinenNet(nn.Module):
    activation: object = nn.relu
    width: int = 4

    @nn.compact
    def __call__(self, x, train):
        x = nn.Conv(self.width, (3, 3), strides=2, padding="VALID", dtype=jnp.float32, name="conv")(x)
        x = self.activation(nn.BatchNorm(use_running_average=not train, momentum=0.8, name="norm")(x))
        x = nn.Dropout(0.1, deterministic=not train)(x.reshape(x.shape[0], -1))
        self.sow("losses", "size", x.mean())
        return nn.Dense(10, name="a_head")(x)


class EquinoxNet(eqx.Module):
    conv: eqx.nn.Conv2d
    norm: eqx.nn.BatchNorm
    rest: list

    def __init__(self, key, mode="batch"):
        first, second = jax.random.split(key)
        self.conv = eqx.nn.Conv2d(1, 4, 3, 2, key=first)
        self.norm = eqx.nn.BatchNorm(4, "examples", momentum=0.8, mode=mode)
        self.rest = [jax.nn.relu, eqx.nn.Dropout(0.1), eqx.nn.Linear(36, 10, key=second)]

    def __call__(self, image, state, *, key, inference):
        x, state = self.norm(self.conv(image.transpose(2, 0, 1)), state, inference=inference)
        activation, dropout, head = self.rest
        return head(dropout(activation(x).ravel(), key=key)), state


def init(key):
    first, second = jax.random.split(key)
    return {
        "conv": jax.random.normal(first, (4, 1, 3, 3)) / 3,
        "head": [(jax.random.normal(second, (36, 10)) / 6, 0.0)],
    }


def apply(params, images, key):
    x = jax.nn.relu(jax.lax.conv(images.transpose(0, 3, 1, 2), params["conv"], (2, 2), "VALID") - 0.01)
    x = x if key is None else x * jax.random.bernoulli(key, 0.9, x.shape) / 0.9
    ((kernel, bias),) = params["head"]
    return x.reshape(len(x), -1) @ kernel + bias


def import_nnx():
    try:
        from flax import nnx
    except Exception:
        pytest.skip("Flax NNX does not import under this JAX")
    return nnx


@functools.cache
def nnx_net():
    nnx = import_nnx()

    class NNXNet(nnx.Module):
        def __init__(self, rngs):
            self.conv = nnx.Conv(1, 4, (3, 3), 2, padding="VALID", dtype=jnp.float32, rngs=rngs)
            self.norm = nnx.BatchNorm(4, momentum=0.8, rngs=rngs)
            self.rest = nnx.List([nnx.Dropout(0.1, rngs=rngs), nnx.Linear(36, 10, rngs=rngs)])

        def __call__(self, x):
            dropout, head = self.rest
            return head(dropout(nnx.relu(self.norm(self.conv(x))).reshape(x.shape[0], -1)))

    return NNXNet


MAKERS = {
    "function": lambda: jd.from_function(init, apply, SHAPE),
    "linen": lambda: jd.from_flax(LinenNet(), SHAPE),
    "nnx": lambda: jd.from_flax(lambda key: nnx_net()(import_nnx().Rngs(key)), SHAPE),
    "equinox": lambda: jd.from_equinox(eqx.nn.make_with_state(EquinoxNet), SHAPE),
}


@functools.cache
def model_of(library):
    return MAKERS[library]()
