"""Random JAX programs on a batch of images (N, H, W, C), with many ways to couple its examples."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax


class Draws:
    """A program's random choices, which are the same each time that it is traced. Its arrays are parts of `weights`."""

    def __init__(self, seed, weights, key):
        self.rng, self.weights, self.key = np.random.default_rng(seed), weights, key

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def array(self, *shape):
        size = int(np.prod(shape))
        start = int(self.rng.integers(len(self.weights) - size))
        return self.weights[start : start + size].reshape(shape) / float(np.sqrt(size / shape[-1]))


def convolution(draw, x, filters=None, **given):
    sizes, filters = (draw.pick(1, 2, 3, 3, 5), draw.pick(1, 3, 3)), filters or draw.pick(3, 6, 8, 33)
    margins = [(draw.pick(-1, 0, 2) + size, size // 2) for size in sizes]
    options = {"window_strides": draw.pick((1, 1), (1, 1), (2, 2), (1, 3)), "padding": draw.pick("SAME", margins)}
    options |= given
    kernel = draw.array(*sizes, x.shape[-1] // options.get("feature_group_count", 1), filters)
    usual = "NHWC", "HWIO", "NHWC"
    specs = draw.pick(usual, usual, ("NCHW", "OIHW", "NCHW"), ("CHWN", "IHWO", "HNWC"), ("HWNC", "OHWI", "CNHW"))
    x, kernel = jnp.einsum(f"NHWC->{specs[0]}", x), jnp.einsum(f"HWIO->{specs[1]}", kernel)
    y = lax.conv_general_dilated(x, kernel, dimension_numbers=specs, **options)
    y += draw.array(filters).reshape([-1 if axis == "C" else 1 for axis in specs[2]])
    return jnp.einsum(f"{specs[2]}->NHWC", y)


def same_shape(draw, x):
    return convolution(draw, x, x.shape[-1], window_strides=(1, 1), padding="SAME")


def pool(draw, x):
    size, stride = draw.pick((2, 2), (2, 2), (3, 2), (2, 1), (3, 3))
    padding = draw.pick("SAME", "VALID") if min(x.shape[1:3]) >= size else "SAME"
    kind = draw.pick((-np.inf, lax.max), (0.0, lax.add), (np.inf, lax.min))
    return lax.reduce_window(x, *kind, (1, size, size, 1), (1, stride, stride, 1), padding)


def pooled_convolution(draw, x):
    """With a shift that a maximum may be taken before, or one that it may not."""
    y = convolution(draw, x, window_strides=(1, 1), padding=[(4, 2), (2, 2)])
    shift = draw.array(*draw.pick((1, 1, 1, y.shape[-1]), (1, *y.shape[1:])))
    y = draw.pick(lambda: y + shift, lambda: shift - y, lambda: y * shift, lambda: y - shift)()
    return lax.reduce_window(y, -np.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")


def normalization(draw, x):
    axes = draw.pick((0, 1, 2), (0, 1, 2), (1, 2, 3), (0,))
    z = (x - x.mean(axes, keepdims=True)) / jnp.sqrt(x.var(axes, keepdims=True) + 0.1)
    return z * draw.array(1, 1, 1, x.shape[-1]) + draw.array(1, 1, 1, x.shape[-1])


@jax.custom_vjp
def centred_gradient(x):
    return x


centred_gradient.defvjp(lambda x: (x, None), lambda _, dy: (dy - dy.mean(axis=0, keepdims=True),))


@jax.custom_jvp
def rolled_tangent(x):
    return jnp.sin(x)


rolled_tangent.defjvp(lambda xs, ts: (rolled_tangent(*xs), jnp.roll(ts[0], 1, axis=0)))


def scanned(draw, x):
    def step(x, kernel):
        return jnp.tanh(lax.conv_general_dilated(x, kernel, (1, 1), "SAME", None, None, ("NHWC", "HWIO", "NHWC"))), None

    return lax.scan(step, x, jnp.stack([draw.array(3, 3, x.shape[-1], x.shape[-1]) for _ in range(2)]))[0]


SEPARATE = [
    convolution,
    pool,
    pooled_convolution,
    scanned,
    lambda draw, x: convolution(draw, x, rhs_dilation=(2, 1), padding="SAME"),
    lambda draw, x: convolution(draw, x, lhs_dilation=(2, 1), padding=[(2, 2), (1, 1)]),
    lambda draw, x: convolution(draw, x, x.shape[-1], feature_group_count=x.shape[-1]),
    lambda draw, x: draw.pick(jax.nn.relu, jax.nn.gelu, jax.nn.softplus, jax.nn.softmax, jax.nn.leaky_relu)(x + 0.01),
    lambda draw, x: x + same_shape(draw, x),
    lambda draw, x: x @ draw.array(x.shape[-1], 5),
    lambda draw, x: jnp.concatenate([x, same_shape(draw, x)[:, ::-1]], axis=draw.pick(2, 3)),
    lambda draw, x: jnp.pad(x, ((0, 0), (1, 0), (0, 2), (0, 1)))[:, :, 1:].swapaxes(1, 2),
    lambda draw, x: x * jax.nn.sigmoid(x.mean((1, 2)) @ draw.array(x.shape[-1], x.shape[-1]))[:, None, None],
    lambda draw, x: jax.vmap(lambda image: convolution(draw, image[None])[0])(x),
    lambda draw, x: draw.pick(jax.jit, jax.checkpoint)(lambda x: jnp.tanh(convolution(draw, x)))(x),
    lambda draw, x: x * jax.random.bernoulli(draw.key, 0.7, x.shape) + jax.random.normal(draw.key, x.shape),
    lambda draw, x: x + (jnp.arange(len(x), dtype=x.dtype) / len(x))[:, None, None, None],
]
COUPLING = [
    normalization,
    normalization,
    lambda draw, x: x + 0.5 * draw.pick(partial(jnp.roll, shift=3, axis=0), partial(jnp.flip, axis=0))(x),
    lambda draw, x: x - x.max(axis=0, keepdims=True),
    lambda draw, x: x.cumsum(axis=0) / len(x),
    lambda draw, x: x[draw.rng.permutation(len(x))] + x[:1],
    lambda draw, x: x.swapaxes(0, 1).reshape(x.shape),
    lambda draw, x: jnp.concatenate([x[:5], 2 * x[5:]]),
    lambda draw, x: jnp.einsum("nm,mhwc->nhwc", draw.array(len(x), len(x)), x),
    lambda draw, x: jax.vmap(lambda image: image - lax.pmean(image, "batch"), axis_name="batch")(x),
    lambda draw, x: draw.pick(jax.jit, jax.checkpoint)(lambda x: normalization(draw, convolution(draw, x)))(x),
    lambda draw, x: rolled_tangent(x),
    lambda draw, x: centred_gradient(x),
]
LOSSES = [
    lambda z: -jax.nn.log_softmax(z)[jnp.arange(len(z)), jnp.arange(len(z)) % 4].mean(),
    lambda z: -jnp.take_along_axis(jax.nn.log_softmax(z), jnp.arange(len(z))[:, None] % 4, 1).mean(),
    lambda z: jax.nn.logsumexp(jnp.tanh(z) @ jnp.tanh(z).T, axis=1).mean(),
    lambda z: jnp.sqrt(jnp.sum(z**2)) + z.sum() / jnp.abs(z).sum(),
    lambda z: jnp.sort(z[:, 0])[-3:].sum() + z.var(axis=0).sum(),
    lambda z: jnp.log(jnp.mean(jnp.exp(jnp.tanh(z)))),
]


def program(seed, weights, x, key):
    """A loss, and the logits behind it."""
    draw = Draws(seed, weights, key)
    x = convolution(draw, x)
    for _ in range(draw.pick(2, 3, 4)):
        x = draw.pick(*draw.pick(SEPARATE, SEPARATE, COUPLING))(draw, x)
    x = convolution(draw, x, 4, padding="SAME")
    x = x.reshape(len(x), -1) if draw.pick(True, False) else x.mean((1, 2))
    logits = x @ draw.array(x.shape[1], 4)
    return draw.pick(*LOSSES)(logits), logits


def arguments(seed):
    """The batch fills its last block or does not, and may be as long as another axis."""
    rng = np.random.default_rng(seed)
    shape = rng.choice([33, 37, 48]), *rng.integers(4, 9, 2), rng.choice([1, 3, 6])
    return rng.normal(size=40_000).astype(np.float32), rng.normal(size=shape).astype(np.float32), jax.random.key(seed)
