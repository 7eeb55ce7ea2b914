import logging

import numpy as np
import pytest
from helpers import KEY, write_pictures

import jaxdigits as jd

RNG = np.random.default_rng(0)
GREY = RNG.integers(0, 256, (12, 12), np.uint8)


def test_classes_are_matched_by_name_and_junk_is_ignored(tmp_path):
    names = ["Train/2/a.png", "Train/10/b.PNG", "Train/9/deep/c.bmp", "test/10/d.png", "val/9/e.png"]
    write_pictures(tmp_path / "unzipped", dict.fromkeys(names, GREY))
    for junk in [
        "Train/.DS_Store",
        "Train/2/Thumbs.db",
        "Train/2/._a.png",
        "__MACOSX/Train/x.png",
        "Train/2/notes.txt",
    ]:
        (tmp_path / "unzipped" / junk).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "unzipped" / junk).write_bytes(b"junk")
    data = jd.load_data(tmp_path)
    assert (data.class_names, len(data.train), data.shape) == (("2", "9", "10"), 3, (12, 12, 1))
    assert (data.test.labels.tolist(), data.validation.labels.tolist()) == ([2], [1])
    np.testing.assert_array_equal(data.train.images[0, ..., 0], GREY)


def test_mixed_sizes_and_modes_are_fitted_as_for_inference(tmp_path):
    photo = RNG.integers(0, 256, (600, 900, 3), np.uint8)
    data = jd.load_data(write_pictures(tmp_path, {"a/1.JPG": photo, "a/2.png": photo[:400, :600], "b/3.png": GREY}))
    assert data.shape == (32, 48, 3)
    model = jd.get_model("mlp", input_shape=data.shape, classes=2)
    seen = jd.predict(jd.Classifier(model, jd.init(model, KEY), data.class_names), data.train.files).inputs
    np.testing.assert_array_equal(seen, data.train.images)


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ("train/a/cut.png", "cut.png"),
        ("train/a/paper.pdf", "paper.pdf"),
        ("train/loose.png", "loose.png is in no class"),
    ],
)
def test_no_file_is_skipped_in_silence(tmp_path, extra, message):
    write_pictures(tmp_path, {"train/a/1.png": GREY, "train/b/1.png": GREY})
    (tmp_path / extra).write_bytes((tmp_path / "train/a/1.png").read_bytes()[:100])
    with pytest.raises(jd.InputError, match=message):
        jd.load_data(tmp_path)


def test_a_test_class_that_training_lacks_is_named(tmp_path):
    with pytest.raises(jd.InputError, match="'c'"):
        jd.load_data(write_pictures(tmp_path, {"train/a/1.png": GREY, "test/c/1.png": GREY}))


def test_ck_plus_names_are_grouped_by_subject_and_others_by_a_pattern(tmp_path):
    names = ["anger/S010_004_00000017.png", "anger/S011_004_00000017.png", "happy/S010_006_00000013.png"]
    write_pictures(tmp_path, dict.fromkeys(names, GREY))
    assert jd.load_data(tmp_path).train.groups.tolist() == ["S010", "S011", "S010"]
    assert jd.load_data(tmp_path, groups=r"_(\d+)_").train.groups.tolist() == ["004", "004", "006"]
    assert jd.load_data(tmp_path, groups="none").train.groups is None
    with pytest.raises(jd.InputError, match=r"does not match .*S011"):
        jd.load_data(tmp_path, groups="S010")


def test_a_subject_on_both_sides_of_a_given_split_is_refused(tmp_path):
    write_pictures(tmp_path, dict.fromkeys(["train/a/S010_004_00000017.png", "test/a/S010_004_00000018.png"], GREY))
    with pytest.raises(jd.InputError, match=r"'S010'.*both train and test"):
        jd.load_data(tmp_path)
    assert len(jd.load_data(tmp_path, groups="none").test) == 1


@pytest.mark.parametrize("names", [("seg_train", "seg_test"), ("training_set", "test_set"), ("TrainData", "eval")])
def test_split_folders_are_known_by_a_word_in_their_name(tmp_path, names):
    data = jd.load_data(write_pictures(tmp_path, {f"{split}/{kind}/1.png": GREY for split in names for kind in "ab"}))
    assert (data.class_names, len(data.train), len(data.test)) == (("a", "b"), 2, 2)


def test_a_class_may_be_called_train_and_what_is_left_out_is_reported(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("jaxdigits"), "propagate", True)
    write_pictures(tmp_path, {f"{kind}/1.png": GREY for kind in ("car", "plane", "train")})
    (tmp_path / "train.csv").write_text("file,label\n1.png,car\n")
    with caplog.at_level(logging.INFO, "jaxdigits"):
        assert jd.load_data(tmp_path).class_names == ("car", "plane", "train")
    assert "train.csv is not taken" in caplog.text


def test_a_picture_beside_the_splits_is_reported(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("jaxdigits"), "propagate", True)
    with caplog.at_level(logging.INFO, "jaxdigits"):
        jd.load_data(write_pictures(tmp_path, {"train/a/1.png": GREY, "stray.png": GREY}))
    assert "stray.png is in no class folder" in caplog.text


def test_splits_without_any_class_folder_are_refused(tmp_path):
    with pytest.raises(jd.InputError, match="no data set"):
        jd.load_data(write_pictures(tmp_path, {"val/1.png": GREY, "test/1.png": GREY}))


def test_two_folders_for_one_split_are_refused(tmp_path):
    write_pictures(tmp_path, {f"{split}/a/1.png": GREY for split in ("train", "val", "validation")})
    with pytest.raises(jd.InputError, match="look like validation data"):
        jd.load_data(tmp_path)
