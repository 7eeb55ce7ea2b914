"""Random changes to images."""

import jax
import numpy as np
import pytest
from helpers import KEY
from scipy.ndimage import map_coordinates

import jaxdigits as jd
from jaxdigits.tuned.gathers import resample


def test_augmentation_moves_each_image_differently_within_its_bounds():
    images = np.zeros((64, 21, 21, 2), np.float32)
    images[:, 10, 4] = 1
    key = jax.random.fold_in(KEY, 1)
    shifted = np.asarray(jd.Augmentation(shift=0.1)(key, images))
    rows = shifted[..., 0].sum(axis=2) @ np.arange(21)
    np.testing.assert_allclose(shifted.sum(axis=(1, 2)), 1, atol=1e-5)
    assert 1.5 < abs(rows - 10).max() <= 2.1
    assert len(np.unique(rows)) == 64
    sharp = np.asarray(jd.Augmentation(shift=0.1, nearest=True)(key, images))
    assert (set(np.unique(sharp)), set(sharp[..., 0].sum(axis=2) @ np.arange(21))) == ({0, 1}, {8, 9, 10, 11, 12})
    assert set(np.asarray(jd.Augmentation(mirror=True)(key, images))[:, 10, :, 0].argmax(axis=1)) == {4, 16}
    assert set(np.asarray(jd.Augmentation(invert=True)(key, images))[:, 0, 0, 0]) == {0, 1}
    assert 0 < np.mean(jd.Augmentation(erase=0.5)(key, images) != images) <= 0.28


@pytest.mark.parametrize(
    ("name", "size", "unit"),
    [
        ("shift", 2, "share of the image's side"),
        ("erase", "0.1", "share of the image's side"),
        ("rotate", -5, "degrees"),
        ("scale", (0.9, 1.1), "relative"),
        ("shear", 10, "slope"),
        ("mirror", 0.5, "True"),
    ],
)
def test_a_refused_size_is_named_with_its_unit(name, size, unit):
    with pytest.raises(jd.InputError, match=f"{name} is .*{unit}"):
        jd.Augmentation(**{name: size})


@pytest.mark.parametrize("shape", [(5, 7, 3), (1, 4, 1), (4, 1, 1)])
def test_resampling_is_bilinear_with_repeated_edges(shape):
    rng = np.random.default_rng(0)
    images, places = rng.random((2, *shape), np.float32), rng.uniform(-2, 8, (2, 2, *shape[:2])).astype(np.float32)
    expected = [map_coordinates(images[n, ..., -1], places[:, n], order=1, mode="nearest") for n in range(2)]
    np.testing.assert_allclose(jax.jit(resample)(images, *places)[..., -1], expected, atol=1e-5)
