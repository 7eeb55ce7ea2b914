import struct

import jax
import numpy as np
from hypothesis import strategies as st
from PIL import Image

import jaxdigits as jd
from jaxdigits.data.fitting import fit_images
from jaxdigits.gradients.diagnosis import relative_error

KEY = jax.random.key(0)
MLP = jd.get_model("mlp")
TINY = jd.Model(
    (28, 28, 1), [jd.Conv(2, 5, bias=False), jd.MaxPool(), jd.BatchNorm(), jd.Flatten(), jd.Dropout(0.1), jd.Dense(10)]
)


def quick(**settings):
    """A recipe that trains on every image, in a moment."""
    return jd.get_recipe("mnist", **{"model": MLP, "epochs": 3, "calibrate": False, "label_smoothing": 0} | settings)


def worst_error(a, b):
    """The largest relative error between the arrays of two trees."""
    return max(jax.tree.leaves(jax.tree.map(lambda x, y: relative_error(np.asarray(x), np.asarray(y), 1e-7), a, b)))


def random_batch(model, count, seed=0):
    rng = np.random.default_rng(seed)
    return rng.random((count, *model.input_shape), np.float32), rng.integers(model.classes, size=count)


def real_batch(model, mnist, count):
    """MNIST digits, with their flat backgrounds, in any model's shape."""
    return fit_images(mnist.train.images[:count], model.input_shape), mnist.train.labels[:count] % model.classes


def idx(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


def write_pictures(root, pictures):
    """`pictures` maps relative paths to uint8 arrays."""
    for name, pixels in pictures.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.squeeze()).save(root / name)
    return root


@st.composite
def models(draw):
    """Small networks of odd and non-square shapes, with few and with many channels."""
    shape = (draw(st.integers(5, 14)), draw(st.integers(5, 14)), draw(st.sampled_from([1, 3, 6])))
    layers, now = [jd.Standardize()] * draw(st.booleans()), shape
    for _ in range(draw(st.integers(1, 2))):
        padding = draw(st.sampled_from(["same", "valid"]))
        size = tuple(draw(st.integers(1, 6 if padding == "same" else min(side, 5))) for side in now[:2])
        layers.append(jd.Conv(draw(st.sampled_from([2, 5, 8])), size, padding, l2=draw(st.sampled_from([None, 0.01]))))
        now = layers[-1].output_shape(now)
        layers.append(draw(st.sampled_from([jd.ReLU(), jd.Tanh(), jd.Sigmoid()])))
        if (pool := draw(st.sampled_from([2, 1, 3, 2]))) > 1 and min(now[:2]) >= pool:
            layers.append(jd.MaxPool(pool))
            now = layers[-1].output_shape(now)
        layers += [jd.Dropout(0.3)] * draw(st.booleans())
    return jd.Model(shape, [*layers, jd.Flatten(), jd.Dense(4)])
