"""What people get wrong, and what must not go wrong in silence."""

import gzip
import json
import os
import threading
import zlib
from copy import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import KEY, MLP, quick, write_pictures
from PIL import Image

import jaxdigits as jd
from jaxdigits.data import found, lines
from jaxdigits.recognition import paper
from jaxdigits.recognition.inputs import through_ink

IMAGES = np.random.default_rng(0).integers(0, 256, (20, 28, 28, 1), np.uint8)
LABELS = np.arange(20) % 2
posix = pytest.mark.skipif(os.name == "nt", reason="makes links and pipes")


@pytest.fixture(scope="module")
def fresh():
    return jd.Classifier(MLP, jd.init(MLP, KEY), range(10))


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda _: jd.load_data(3), "one pair"),
        (lambda _: jd.load_data((IMAGES, LABELS), shape=(8, 8)), "height, width, channels"),
        (lambda _: jd.load_data((IMAGES, LABELS), class_names="aa"), "Two classes"),
        (lambda _: jd.predict(MLP, IMAGES), "a loaded model"),
        (lambda _: jd.evaluate(MLP, jd.load_data((IMAGES, LABELS))), "a loaded model"),
        (lambda fresh: jd.predict(fresh, [IMAGES[0], IMAGES[1, :9]]), "differ in size"),
        (lambda fresh: jd.predict(fresh, Image.new("L", (0, 0))), "0 x 0 pixels"),
        (lambda fresh: jd.predict(replace(fresh, preprocessing="ink"), IMAGES.repeat(5, 3)), "grey and colour"),
        (lambda fresh: jd.read_number(replace(fresh, preprocessing="ink"), IMAGES[0]), "not ndarray"),
        (lambda fresh: jd.save(fresh, "."), "Cannot write"),
        (lambda _: jd.fit(quick(), jd.load_data((IMAGES, LABELS)), exclude=[1, 2]), "mask of shape"),
        (lambda _: jd.fit(quick(), jd.Dataset(jd.Split(IMAGES, LABELS, LABELS[:3]), None, "ab")), "groups"),
        (lambda _: jd.cross_validate(quick(), (IMAGES, LABELS), 2.5), "whole number"),
        (lambda _: jd.sweep(quick(), (IMAGES, LABELS), learning_rates=["0.1"]), "lists of numbers"),
        (lambda _: jd.get_model("mlp", hidden=64), "a list"),
        (lambda _: jd.get_model("mlp", hidden=[True]), "whole number"),
    ],
)
def test_a_mistake_in_a_call_is_named(mistake, cause, fresh):
    with pytest.raises(jd.InputError, match=cause):
        mistake(fresh)


def test_four_channels_may_come_first():
    assert jd.load_data((IMAGES.repeat(4, 3).transpose(0, 3, 1, 2), LABELS)).shape == (28, 28, 4)


def test_pictures_with_equal_names_and_sizes_are_told_apart(fresh, tmp_path):
    names = [f"{label}/{index // 2}.bmp" for index, label in enumerate(LABELS)]
    data = jd.load_data(write_pictures(tmp_path / "pool", dict(zip(names, IMAGES, strict=True))))
    others = jd.load_data(write_pictures(tmp_path / "others", dict(zip(names, 255 - IMAGES, strict=True))))
    ids = [zlib.crc32(Path(file).read_bytes()) for file in data.train.files]  # as version 1 records them
    model = replace(fresh, training={"pool": {"trained": ids[3:], "held_out": ids[:3]}})
    assert [jd.evaluate(model, each).count for each in (data, others)] == [3, 20]
    assert jd.predict(model, iter(data.train.files)).labels == jd.predict(model, data.train.images).labels


def test_a_folder_called_mnist_is_not_taken_for_the_known_data(tmp_path, monkeypatch):
    monkeypatch.chdir(write_pictures(tmp_path, {"mnist/a/1.png": IMAGES[0]}))
    assert jd.load_data(Path("mnist")).name == "./mnist"


def test_training_by_the_ink_path_leaves_the_test_split_alone():
    data = jd.load_data((255 - IMAGES[:2] // 9, [0, 1]), test=(255 - IMAGES[:2] // 9, [0, 1]))
    assert through_ink(data).test is data.test
    assert through_ink(data).train is not data.train


def test_a_long_strip_is_reduced_like_any_large_picture():
    assert paper.ink_map(np.zeros((2, 190_000, 1), np.uint8)).shape[1] < 2 * paper.WORKING_SIDE


def test_a_zipped_table_is_measured_unzipped(tmp_path, monkeypatch):
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(b"1,0,0,0,0\n" * 1000))
    for module in (found, lines):
        monkeypatch.setattr(module, "LARGEST_DATA", 5000)
    with pytest.raises(jd.InputError, match="over the limit"):
        jd.load_data(tmp_path / "t.csv.gz")


@posix
def test_a_link_to_a_folder_above_is_refused(tmp_path):
    (write_pictures(tmp_path, {"a/1.png": IMAGES[0], "b/1.png": IMAGES[0]}) / "a" / "up").symlink_to(tmp_path)
    with pytest.raises(jd.InputError, match="links back"):
        jd.load_data(tmp_path)


@posix
def test_a_link_or_a_pipe_is_written_through_and_not_replaced(fresh, tmp_path):
    (link := tmp_path / "link").symlink_to(tmp_path / "model")
    os.mkfifo(pipe := tmp_path / "pipe")
    (writer := threading.Thread(target=jd.save, args=(fresh, pipe), daemon=True)).start()
    jd.save(fresh, link)
    assert pipe.read_bytes() == (tmp_path / "model").read_bytes()
    writer.join()
    assert (link.is_symlink(), pipe.is_fifo()) == (True, True)


def test_a_submission_is_whole_or_is_not_written(cli, fresh):
    jd.save(fresh, "m")
    Path("s.csv").write_text("earlier")
    assert cli("infer", "--model", "m", "missing.csv", "--out", "s.csv", "--format", "kaggle").status == 1
    assert Path("s.csv").read_text() == "earlier"
    assert "--out" in cli("infer", "--model", "m", "missing.csv", "--format", "kaggle").err


def test_a_killed_run_is_named_and_its_moved_data_is_remembered(cli):
    np.savez("a.npz", images=IMAGES, labels=np.array(["cat", "dog"])[LABELS])
    np.savez("other.npz", images=IMAGES[::-1], labels=np.array(["cat", "dog"])[LABELS])
    assert "(cat, dog)" in cli("train", "--recipe", "mlp", "--data", "a.npz", "--epochs", 1, "--out", "r").err
    Path("r/model.safetensors").unlink()
    assert "--resume" in cli("infer", "--model", "r", "a.npz").err
    Path("a.npz").rename("b.npz")
    assert "with --data" in cli("train", "--resume", "r").err
    assert [cli("train", "--resume", "r", "--data", name).status for name in ("b.npz", "other.npz")] == [0, 1]
    assert Path(json.loads(Path("r/run.json").read_bytes())["source"]).name == "b.npz"
