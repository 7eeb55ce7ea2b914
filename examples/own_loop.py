"""Our parameters in your own optax loop. `jd.loss` brings the tuned path with it."""

import jax
import numpy as np
import optax

import jaxdigits as jd

data, model = jd.load_data("mnist"), jd.get_model("mnist-small")
optimizer = optax.adamw(optax.cosine_decay_schedule(0.01, 150))


@jax.jit
def step(params, moments, images, labels):
    grads = jax.grad(jd.loss, argnums=1)(model, params, images, labels)
    updates, moments = optimizer.update(grads, moments, params)
    return optax.apply_updates(params, updates), moments


params = jd.init(model, jax.random.key(0))
moments = optimizer.init(params)
for batch in np.random.default_rng(0).permutation(len(data.train))[: 150 * 128].reshape(150, 128):
    params, moments = step(params, moments, data.train.images[batch], data.train.labels[batch])

result = jd.evaluate(jd.Classifier(model, params, data.class_names, "ink"), data)
assert result.accuracy > 0.95
print(f"OK: {result}")
