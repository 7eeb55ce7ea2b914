"""From pictures to a model's input."""

import zlib
from copy import replace
from pathlib import Path

import numpy as np
from helpers import write_pictures

import jaxdigits as jd
from jaxdigits.inference.inputs import through_ink

IMAGES = np.random.default_rng(0).integers(0, 256, (20, 28, 28, 1), np.uint8)


LABELS = np.arange(20) % 2


def test_pictures_with_equal_names_and_sizes_are_told_apart(untrained, tmp_path):
    names = [f"{label}/{index // 2}.bmp" for index, label in enumerate(LABELS)]
    data = jd.load_data(write_pictures(tmp_path / "pool", dict(zip(names, IMAGES, strict=True))))
    others = jd.load_data(write_pictures(tmp_path / "others", dict(zip(names, 255 - IMAGES, strict=True))))
    ids = [zlib.crc32(Path(file).read_bytes()) for file in data.train.files]  # as version 1 records them
    model = replace(untrained, training={"pool": {"trained": ids[3:], "held_out": ids[:3]}})
    assert [jd.evaluate(model, each).count for each in (data, others)] == [3, 20]
    assert jd.predict(model, iter(data.train.files)).labels == jd.predict(model, data.train.images).labels


def test_training_by_the_ink_path_leaves_the_test_split_alone():
    data = jd.load_data((255 - IMAGES[:2] // 9, [0, 1]), test=(255 - IMAGES[:2] // 9, [0, 1]))
    assert through_ink(data).test is data.test
    assert through_ink(data).train is not data.train
