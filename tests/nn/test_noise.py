import jax
import numpy as np
import pytest
from helpers import KEY
from scipy import stats

import jaxdigits as jd
from jaxdigits.nn.noise import uniform

COUNT = 2**18
NUMBERS = [np.asarray(uniform(key, (COUNT,)), np.float64) for key in jax.random.split(KEY, 8)]


def test_the_hash_is_uniform():
    assert min(stats.kstest(numbers, "uniform").pvalue for numbers in NUMBERS) > 1e-3


@pytest.mark.parametrize("lag", [1, 2, 3, 16, 32, 64, 512, 1024, 4096])
def test_places_a_channel_row_or_image_apart_are_independent(lag):
    for numbers in NUMBERS:
        table, _, _ = np.histogram2d(numbers[:-lag], numbers[lag:], bins=8)
        assert stats.chisquare(table.ravel()).pvalue > 1e-5


def test_keys_are_independent():
    assert np.abs(np.corrcoef(NUMBERS) - np.eye(8)).max() < 4.5 / COUNT**0.5


def test_initial_weights_and_masks_of_neighbouring_keys_are_independent():
    keys, ones = [jax.random.key(seed) for seed in range(8)], np.ones((512, 512), np.float32)
    masks = [jd.Dropout(0.5).forward({}, ones, key).ravel() for key in keys]
    kernels = [jd.Dense(512).init(key, (512,), "he")["kernel"].ravel() for key in keys]
    for numbers in (masks, kernels):
        assert np.abs(np.corrcoef(numbers) - np.eye(8)).max() < 4.5 / COUNT**0.5


def test_kernels_are_as_well_conditioned_as_those_of_jax_random():
    """Any structure among the rows or columns would move the singular values."""
    kernels = (
        jd.Dense(512).init(KEY, (1024,), "uniform:-1,1")["kernel"],
        jax.random.uniform(KEY, (1024, 512), minval=-1),
    )
    ours, theirs = (np.linalg.svd(np.asarray(x), compute_uv=False) for x in kernels)
    np.testing.assert_allclose(ours, theirs, atol=0.02 * theirs.max())


def test_dropout_keeps_the_mean_and_is_off_without_a_key():
    ones = np.ones((512, 512), np.float32)
    dropped = np.asarray(jd.Dropout(0.25).forward({}, ones, jax.random.fold_in(KEY, 1)))
    assert np.mean(dropped == 0) == pytest.approx(0.25, abs=0.004)
    assert dropped.mean() == pytest.approx(1, abs=0.005)
    assert jd.Dropout(0.25).forward({}, ones, None) is ones
