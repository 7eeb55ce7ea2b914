import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxdigits as jd
from jaxdigits.data.splits import Pool, assign_folds, hold_out

COUNTS, SEEDS = st.lists(st.integers(1, 60), min_size=2, max_size=8), st.integers(0, 99)


def split(labels, groups=None):
    return Pool(np.asarray(labels), np.arange(len(labels)) if groups is None else groups, groups is not None)


@given(COUNTS, st.floats(0.05, 0.5), SEEDS)
def test_holding_out_is_stratified_and_seeded(counts, fraction, seed):
    data = split(np.random.default_rng(0).permutation(np.repeat(range(len(counts)), counts)))
    held = hold_out(data, fraction, seed)
    taken = np.bincount(data.labels[held], minlength=len(counts))
    assert (abs(taken - fraction * np.array(counts)) <= 1).all()
    assert (taken < counts).all()
    assert (held == hold_out(data, fraction, seed)).all()


@given(SEEDS)
def test_a_group_stays_on_one_side(seed):
    rng = np.random.default_rng(seed)
    data = split(rng.integers(4, size=400), rng.integers(40, size=400))
    held, folds = hold_out(data, 0.2, seed), assign_folds(data, 5, seed)
    assert not set(data.units[held]) & set(data.units[~held])
    assert 0.15 < held.mean() < 0.25
    assert (held != hold_out(data, 0.2, seed + 1)).any()
    assert all(len(set(folds[data.units == group])) == 1 for group in set(data.units))


@given(COUNTS, SEEDS)
def test_folds_are_stratified(counts, seed):
    data = split(np.repeat(range(len(counts)), counts))
    first = np.bincount(data.labels[assign_folds(data, 2, seed) == 0], minlength=len(counts))
    assert (abs(2 * first - counts) <= 1).all()


def test_ten_folds_take_every_tenth_subject_in_order():
    subjects = np.array([f"S{number:03}" for number in range(60, 10, -2)])
    assert assign_folds(split([0] * 25, subjects), 10, seed=3).tolist() == [index % 10 for index in range(24, -1, -1)]
    with pytest.raises(jd.InputError, match="25 groups cannot fill 30 folds"):
        assign_folds(split([0] * 25, subjects), 30, seed=0)
