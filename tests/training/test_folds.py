"""Cross-validation."""

from copy import replace

import chex
import numpy as np
import pytest
from helpers import quick

import jaxdigits as jd


def test_folds_calibrate_their_runs_and_the_final_one(digits):
    result = jd.cross_validate(quick(label_smoothing=0.3), digits, 2, refit=True)
    assert result.final.training["images"] == 1000
    assert result.final.temperature == result.runs[0].temperature == result.temperature < 0.8


def test_cross_validation_never_trains_on_the_group_that_it_scores(digits):
    groups = np.arange(1000) // 50
    data = jd.load_data((digits.train.images, digits.train.labels), groups=groups)
    result = jd.cross_validate(quick(), data, 4)
    assert (result.folds == groups % 4).all()
    assert [run.training["images"] for run in result.runs] == [750] * 4
    assert result.accuracy == pytest.approx(np.mean(result.fold_accuracies))
    spoiled = replace(data, train=replace(data.train, labels=np.where(groups % 4 == 0, 0, data.train.labels)))
    chex.assert_trees_all_equal(jd.cross_validate(quick(), spoiled, 4).runs[0].params, result.runs[0].params)


def test_excluded_images_are_neither_trained_on_nor_scored(digits):
    exclude = np.arange(1000) < 200
    result = jd.cross_validate(quick(), digits, 2, exclude=exclude, refit=True)
    assert (result.scored == ~exclude).all()
    for run in (*result.runs, result.final):
        assert not run.has_met(digits.train)[0][exclude].any()
    assert result.final.training["images"] == 800
