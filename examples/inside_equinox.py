"""Our parameters inside an Equinox model: the ready-made model's features, and a new head for odd or even."""

import equinox as eqx
import jax
import optax

import jaxdigits as jd


class OddOrEven(eqx.Module):
    model: jd.Model = eqx.field(static=True)
    body: dict
    head: eqx.nn.Linear

    def __call__(self, images):
        features = jd.features(self.model, self.body, images, "flatten1")
        return jax.vmap(self.head)(jax.lax.stop_gradient(features))[:, 0]  # without stop_gradient, the body learns too


@eqx.filter_jit
def step(network, moments, images, odd):
    grads = eqx.filter_grad(lambda network: optax.sigmoid_binary_cross_entropy(network(images), odd).mean())(network)
    updates, moments = optimizer.update(grads, moments)
    return eqx.apply_updates(network, updates), moments


data, ready, optimizer = jd.load_data("mnist"), jd.load(), optax.adam(0.01)
head = eqx.nn.Linear(ready.model.shapes[-2][0], 1, key=jax.random.key(0))
network = OddOrEven(ready.model, ready.params, head)
moments = optimizer.init(network)
for start in range(0, 20 * 64, 64):
    batch = data.train.take(slice(start, start + 64))
    network, moments = step(network, moments, batch.images, batch.labels % 2)

accuracy = ((network(data.test.images[:500]) > 0) == data.test.labels[:500] % 2).mean()
assert accuracy > 0.97
print(f"OK: {accuracy:.1%} on 500 test images")
