"""Check gradients that you derived yourself: for one of the library's models, and for any loss."""

import jax
import numpy as np

import jaxdigits as jd


def my_gradient(model, params, images, labels):
    """Backpropagation through the 784-10-10 network, in NumPy. Each row is one example."""
    w1, b1 = params["dense1"]["kernel"], params["dense1"]["bias"]
    w2, b2 = params["dense2"]["kernel"], params["dense2"]["bias"]
    m = len(images)
    x, y = images.reshape(m, -1), np.eye(10)[labels]

    z1 = x @ w1 + b1
    a1 = np.maximum(z1, 0)
    z2 = a1 @ w2 + b2
    a2 = np.exp(z2 - z2.max(axis=1, keepdims=True))
    a2 /= a2.sum(axis=1, keepdims=True)

    dz2 = a2 - y
    dz1 = dz2 @ w2.T * (z1 > 0)  # leave out the mask, and see what the report says
    return {
        "dense1": {"kernel": x.T @ dz1 / m, "bias": dz1.sum(axis=0) / m},
        "dense2": {"kernel": a1.T @ dz2 / m, "bias": dz2.sum(axis=0) / m},
    }


train = jd.load_data("mnist").train
model = jd.get_model("mlp")
params = jd.init(model, jax.random.key(0))
report = jd.check_gradients(model, params, train.images[:16], train.labels[:16], gradient=my_gradient)
print(report, end="\n\n")
assert report.ok


def squared_error(line, x, y):
    return np.mean((x @ line["slope"] + line["offset"] - y) ** 2)


def forgetful_gradient(line, x, y):
    residual = x @ line["slope"] + line["offset"] - y
    return {"slope": 2 * x.T @ residual / len(x), "offset": residual.mean()}  # the offset lacks its 2


rng = np.random.default_rng(0)
line = {"slope": rng.normal(size=3), "offset": 0.5}
report = jd.check_function(squared_error, forgetful_gradient, line, rng.normal(size=(20, 3)), rng.normal(size=20))
print(report)
assert report.faulty == ["offset"]
