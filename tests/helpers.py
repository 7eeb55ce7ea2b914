import struct
from pathlib import Path

import jax
import numpy as np
from hypothesis import strategies as st
from PIL import Image

import jaxdigits as jd
from jaxdigits.data.fitting import resize_images
from jaxdigits.gradients.diagnosis import relative_error

ROOT = Path(__file__).parents[1]
FILES = ROOT / "tests" / "files"
KEY = jax.random.key(0)
MLP = jd.get_model("mlp")
TINY = jd.Model(
    (28, 28, 1), [jd.Conv(2, 5, bias=False), jd.MaxPool(), jd.BatchNorm(), jd.Flatten(), jd.Dropout(0.1), jd.Dense(10)]
)


NESTED = jd.Model(
    (9, 8, 3),
    [
        jd.Sequential([jd.Conv(6, 3, "same", l2=0.01), jd.GroupNorm(2), jd.GELU()]),
        jd.Residual([jd.Conv(6, 3, "same", bias=False), jd.BatchNorm(), jd.Residual([jd.ReLU()]), jd.Dropout(0.2)]),
        jd.Residual(
            [jd.Conv(32, 3, "same", 2), jd.LayerNorm(), jd.Tanh(), jd.Conv(32, 3, "same")],
            [jd.Conv(32, 1, "same", 2, bias=False), jd.BatchNorm()],
        ),
        *(jd.AvgPool(), jd.GlobalAvgPool(), jd.Sequential([jd.LayerNorm(), jd.Dense(4)])),
    ],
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
    return resize_images(mnist.train.images[:count], model.input_shape), mnist.train.labels[:count] % model.classes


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
    """Small networks of odd and non-square shapes, with few and with many channels, and with every kind of layer."""
    shape = (draw(st.integers(5, 14)), draw(st.integers(5, 14)), draw(st.sampled_from([1, 3, 6])))
    layers, now = [jd.Standardize()] * draw(st.booleans()), shape
    for _ in range(draw(st.integers(1, 2))):
        padding, filters = draw(st.sampled_from(["same", "valid"])), draw(st.sampled_from([2, 6, 8]))
        size = tuple(draw(st.integers(1, 6 if padding == "same" else min(side, 5))) for side in now[:2])
        stride, l2 = draw(st.sampled_from([1, 2, 1, 3])), draw(st.sampled_from([None, 0.01]))
        block = [jd.Conv(filters, size, padding, stride, l2=l2)]
        block += draw(st.sampled_from([[], [jd.LayerNorm(0.1)], [jd.GroupNorm(2, 0.1)]]))
        block.append(draw(st.sampled_from([jd.ReLU(), jd.Tanh(), jd.Sigmoid(), jd.GELU()])))
        block += [jd.Residual([jd.Conv(filters, 2, "same"), jd.Dropout(0.1)])] * draw(st.booleans())
        if (pool := draw(st.sampled_from([2, 1, 3, 2]))) > 1 and min(
            jd.Sequential(block).output_shape(now)[:2]
        ) >= pool:
            block.append(draw(st.sampled_from([jd.MaxPool, jd.AvgPool]))(pool))
        now = jd.Sequential(block).output_shape(now)
        layers += ([jd.Sequential(block)] if draw(st.booleans()) else block) + [jd.Dropout(0.3)] * draw(st.booleans())
    return jd.Model(shape, [*layers, draw(st.sampled_from([jd.Flatten(), jd.GlobalAvgPool()])), jd.Dense(4)])
