"""Mixup (Zhang et al., 2018) as a loss of your own: train on blends of two images, and of their labels."""

import jax
import jax.numpy as jnp

import jaxdigits as jd

ALPHA = 0.2


def mixup(model, params, images, labels, *, key):
    """Each image is blended with the one before it. `images` are floats in [0, 1], and `key` is new at each step."""
    mix_key, dropout_key = jax.random.split(key)
    share = jax.random.beta(mix_key, ALPHA, ALPHA)

    def blend(batch):
        return share * batch + (1 - share) * jnp.roll(batch, 1, axis=0)

    soft_labels = blend(jax.nn.one_hot(labels, model.classes))
    loss = jd.loss(model, params, blend(images), soft_labels, key=dropout_key)
    return loss, {"lesser_share": jnp.minimum(share, 1 - share)}  # a metric, which appears in the history


data = jd.load_data("mnist")
run = jd.fit(
    jd.get_recipe("mlp", model=jd.get_model("mlp", hidden=[64]), epochs=2, schedule="cosine"), data, loss=mixup
)
result = jd.evaluate(run, data)
assert result.accuracy > 0.93
print(f"OK: {result}. On average, the lesser image made up {run.history[-1]['lesser_share']:.0%} of a blend")
