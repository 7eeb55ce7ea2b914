"""What `load_data` must not get wrong in silence."""

import gzip
import os
from pathlib import Path

import numpy as np
import pytest
from helpers import write_pictures

import jaxdigits as jd
from jaxdigits.data import lines, raw

IMAGES = np.random.default_rng(0).integers(0, 256, (20, 28, 28, 1), np.uint8)


LABELS = np.arange(20) % 2


posix = pytest.mark.skipif(os.name == "nt", reason="makes links and pipes")


def test_four_channels_may_come_first():
    assert jd.load_data((IMAGES.repeat(4, 3).transpose(0, 3, 1, 2), LABELS)).shape == (28, 28, 4)


def test_a_folder_called_mnist_is_not_taken_for_the_known_data(tmp_path, monkeypatch):
    monkeypatch.chdir(write_pictures(tmp_path, {"mnist/a/1.png": IMAGES[0]}))
    assert jd.load_data(Path("mnist")).name == "./mnist"


def test_a_zipped_table_is_measured_unzipped(tmp_path, monkeypatch):
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(b"1,0,0,0,0\n" * 1000))
    for module in (raw, lines):
        monkeypatch.setattr(module, "MAX_DATA", 5000)
    with pytest.raises(jd.InputError, match="over the limit"):
        jd.load_data(tmp_path / "t.csv.gz")


@posix
def test_a_link_to_a_folder_above_is_refused(tmp_path):
    (write_pictures(tmp_path, {"a/1.png": IMAGES[0], "b/1.png": IMAGES[0]}) / "a" / "up").symlink_to(tmp_path)
    with pytest.raises(jd.InputError, match="links back"):
        jd.load_data(tmp_path)
