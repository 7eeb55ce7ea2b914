"""Define a layer with its backward pass, check it, train with it, and save and load the result."""

import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp

import jaxdigits as jd


class PReLU(jd.Layer):
    """ReLU with one learned slope a for negative inputs. Annotated attributes are the layer's settings."""

    first_slope: float = 0.25

    def init(self, key, shape, scheme):
        return {"slope": jnp.float32(self.first_slope)}

    def forward(self, params, x, key):
        """Y = X where X > 0, and aX elsewhere"""
        return jnp.where(x > 0, x, params["slope"] * x)

    def backward(self, params, x, dy, key):
        """dX = dY where X > 0, and a dY elsewhere;  da = Σ dY min(X, 0)"""
        return jnp.where(x > 0, dy, params["slope"] * dy), {"slope": jnp.sum(dy * jnp.minimum(x, 0))}


data = jd.load_data("mnist")
model = jd.Model((28, 28, 1), [jd.Flatten(), jd.Dense(32), PReLU(), jd.Dense(10)])

report = jd.check_gradients(model, jd.init(model, jax.random.key(0)), data.train.images[:8], data.train.labels[:8])
print(report)
assert report.ok

run = jd.fit(jd.get_recipe("mnist", model=model, gradients="manual"), data)
with tempfile.TemporaryDirectory() as folder:
    jd.save(run, Path(folder, "prelu.safetensors"))
    result = jd.evaluate(jd.load(Path(folder, "prelu.safetensors"), layers=[PReLU]), data)
print(result)
assert result.accuracy > 0.93
