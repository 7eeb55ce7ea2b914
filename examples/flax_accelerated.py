"""A Flax network in your own loop. One decorator puts its loss on the tuned path."""

import flax.linen as nn
import jax
import numpy as np
import optax

import jaxdigits as jd


class CNN(nn.Module):
    @nn.compact
    def __call__(self, x):
        for filters in (16, 32):
            x = nn.max_pool(nn.relu(nn.Conv(filters, (3, 3))(x)), (2, 2), (2, 2))
        return nn.Dense(10)(x.reshape(len(x), -1))


data, network, optimizer = jd.load_data("mnist"), CNN(), optax.adam(0.005)


@jd.accelerate
def loss(params, images, labels):
    return optax.softmax_cross_entropy_with_integer_labels(network.apply(params, images / 255), labels).mean()


@jax.jit
def step(params, moments, images, labels):
    updates, moments = optimizer.update(jax.grad(loss)(params, images, labels), moments)
    return optax.apply_updates(params, updates), moments


params = jax.jit(network.init)(jax.random.key(0), data.train.images[:1] / 255)
moments = optimizer.init(params)
for index in np.random.default_rng(0).permutation(len(data.train))[: 150 * 128].reshape(-1, 128):
    params, moments = step(params, moments, data.train.images[index], data.train.labels[index])

print(loss.report(params, data.train.images[index], data.train.labels[index]))
logits = jd.accelerate(network.apply)(params, data.test.images / np.float32(255))
accuracy = np.mean(logits.argmax(axis=1) == data.test.labels)
assert accuracy > 0.95
print(f"OK: {accuracy:.1%} on the test images")
