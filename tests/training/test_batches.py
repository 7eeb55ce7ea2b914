"""Training on a user's batches."""

from copy import replace

import chex
import numpy as np
import pytest
from helpers import MLP, TINY, quick

import jaxdigits as jd


def loader(split, form=lambda images, labels: (images, labels)):
    return [form(split.images[start : start + 128], split.labels[start : start + 128]) for start in range(0, 1000, 128)]


def test_batches_in_any_form_train_alike_and_each_image_counts_once(digits):
    run = jd.fit(quick(epochs=10), loader(digits.train), validation=(digits.test.images, digits.test.labels))
    assert (run.stop_reason, run.training["steps"], run.preprocessing) == ("completed", 80, "ink")
    assert run.validation_accuracy == jd.evaluate(run, digits).accuracy > 0.8
    as_torch = loader(digits.train, lambda images, labels: [images.transpose(0, 3, 1, 2) / 255, labels])
    as_dicts = loader(digits.train, lambda images, labels: {"image": images, "label": labels, "id": 0})
    for batches in (as_torch, iter(as_dicts * 10)):
        chex.assert_trees_all_equal(jd.fit(quick(epochs=10), batches, steps_per_epoch=8).params, run.params)
    still = jd.fit(quick(epochs=10, learning_rate=0), loader(digits.train))
    assert still.history[-1]["accuracy"] == np.mean(
        jd.apply(MLP, still.params, digits.train.images).argmax(1) == digits.train.labels
    )


def test_batches_that_run_out_keep_the_model(digits):
    run = jd.fit(quick(model=TINY), iter(loader(digits.train)), steps_per_epoch=8)
    assert (run.stop_reason, run.training["steps"]) == ("data_ended", 8)


def test_batches_fine_tune_under_the_old_classes_or_new_ones(digits):
    start = replace(jd.fit(quick(), digits), class_names=tuple("abcdefghij"))
    same = jd.fit(quick(learning_rate=0), loader(digits.train), start=start, validation=loader(digits.train))
    chex.assert_trees_all_equal(same.params, start.params)
    assert (same.class_names, len(same.validation)) == (start.class_names, 1000)
    assert jd.fit(quick(), loader(digits.train), start=start, class_names="abcdefghijkl").model.classes == 12


def test_bad_batches_are_named(digits):
    good = loader(digits.train)
    for batches, cause in [
        (iter(good), "steps_per_epoch"),
        ([*good[:2], (good[2][0], good[2][1] + 5)], "batch 2 needs a label"),
        (good[::-1], "exceed the first"),
        ([good[0][0]], "a pair"),
        ("mnist", "a Dataset"),
    ]:
        with pytest.raises(jd.InputError, match=cause):
            jd.fit(quick(), batches)
