"""A mistake in a call raises `InputError` with its cause."""

from copy import replace

import numpy as np
import pytest
from helpers import MLP, quick
from PIL import Image

import jaxdigits as jd

IMAGES = np.random.default_rng(0).integers(0, 256, (20, 28, 28, 1), np.uint8)


LABELS = np.arange(20) % 2


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda _: jd.load_data(3), "one pair"),
        (lambda _: jd.load_data((IMAGES, LABELS), shape=(8, 8)), "height, width, channels"),
        (lambda _: jd.load_data((IMAGES, LABELS), class_names="aa"), "Two classes"),
        (lambda _: jd.predict(MLP, IMAGES), "a loaded model"),
        (lambda _: jd.evaluate(MLP, jd.load_data((IMAGES, LABELS))), "a loaded model"),
        (lambda untrained: jd.predict(untrained, [IMAGES[0], IMAGES[1, :9]]), "differ in size"),
        (lambda untrained: jd.predict(untrained, Image.new("L", (0, 0))), "0 x 0 pixels"),
        (lambda untrained: jd.predict(replace(untrained, preprocessing="ink"), IMAGES.repeat(5, 3)), "grey and colour"),
        (lambda untrained: jd.read_number(replace(untrained, preprocessing="ink"), IMAGES[0]), "not ndarray"),
        (lambda untrained: jd.save(untrained, "."), "Cannot write"),
        (lambda _: jd.fit(quick(), jd.load_data((IMAGES, LABELS)), exclude=[1, 2]), "mask of shape"),
        (lambda _: jd.fit(quick(), [(IMAGES, LABELS)], exclude=LABELS > 0), "With batches"),
        (lambda _: jd.fit(quick(), jd.Dataset(jd.Split(IMAGES, LABELS, LABELS[:3]), None, "ab")), "groups"),
        (lambda _: jd.cross_validate(quick(), (IMAGES, LABELS), 2.5), "whole number"),
        (lambda _: jd.sweep(quick(), (IMAGES, LABELS), learning_rates=["0.1"]), "lists of numbers"),
        (lambda _: jd.get_model("mlp", hidden=64), "a list"),
        (lambda _: jd.get_model("mlp", hidden=[True]), "whole number"),
    ],
)
def test_a_mistake_in_a_call_is_named(mistake, cause, untrained):
    with pytest.raises(jd.InputError, match=cause):
        mistake(untrained)
