"""IDX, .mat, .npz and arrays in memory."""

import gzip
import struct

import jax
import numpy as np
import pytest
from helpers import idx
from scipy.io import savemat

import jaxdigits as jd
from jaxdigits.data.aligned import aligned
from jaxdigits.data.fitting import resize_image, resize_images

IMAGES = np.random.default_rng(0).integers(0, 256, (6, 5, 7, 1), np.uint8)
LABELS = np.array([0, 1, 2, 2, 1, 0], np.uint8)


def assert_holds(split, images=IMAGES, labels=LABELS):
    np.testing.assert_array_equal(split.images, images, strict=True)
    np.testing.assert_array_equal(split.labels, labels)


def test_mnist_is_included(mnist):
    assert (mnist.train.images.shape, len(mnist.test), mnist.class_names) == (
        (60_000, 28, 28, 1),
        10_000,
        tuple("0123456789"),
    )
    assert mnist.test.labels[:5].tolist() == [7, 2, 1, 0, 4]


@pytest.mark.parametrize(
    "pattern", ["{}-{}-idx{}-ubyte", "{}-{}.idx{}-ubyte", "{}-{}-idx{}-ubyte.gz", "emnist-digits-{}-{}-idx{}-ubyte"]
)
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_idx_under_every_name_zipped_or_not(tmp_path, pattern, pack):
    (folder := tmp_path / "MNIST" / "raw").mkdir(parents=True)
    stored = IMAGES[..., 0].swapaxes(1, 2) if "emnist" in pattern else IMAGES[..., 0]
    for part, count in (("train", 6), ("t10k", 2)):
        (folder / pattern.format(part, "images", 3)).write_bytes(pack(idx(stored[:count])))
        (folder / pattern.format(part, "labels", 1)).write_bytes(pack(idx(LABELS[:count])))
    data = jd.load_data(tmp_path)
    assert_holds(data.train)
    assert_holds(data.test, IMAGES[:2], LABELS[:2])


@pytest.mark.parametrize(
    "content",
    [
        struct.pack(">HBB3I", 0, 8, 3, 2**31, 2**15, 2**15),
        gzip.compress(struct.pack(">HBB3I", 0, 8, 3, 2**31, 28, 28)),
        idx(IMAGES[..., 0])[:-1],
        gzip.compress(idx(IMAGES[..., 0]))[:-20],
        b"",
    ],
    ids=["promises too much", "zipped promise", "short", "cut zip", "empty"],
)
def test_a_short_idx_file_is_refused(tmp_path, content):
    (tmp_path / "train-images-idx3-ubyte").write_bytes(content)
    with pytest.raises(jd.InputError, match="cut off"):
        jd.load_data(tmp_path)


def test_svhn_is_transposed_and_ten_means_zero(tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (6, 32, 32, 3), np.uint8)
    for part in ("train", "test"):
        savemat(
            tmp_path / f"{part}_32x32.mat",
            {"X": images.transpose(1, 2, 3, 0), "y": np.where(LABELS, LABELS, 10)[:, None]},
        )
    data = jd.load_data(tmp_path)
    assert_holds(data.test, images)
    assert data.class_names == ("0", "1", "2")


def test_npz_layouts(tmp_path):
    np.savez(
        tmp_path / "keras.npz", x_train=IMAGES[..., 0], y_train=LABELS, x_test=IMAGES[:2, ..., 0], y_test=LABELS[:2]
    )
    np.savez(tmp_path / "plain.npz", Images=IMAGES, Labels=LABELS, groups=list("aabbcc"))
    assert_holds(jd.load_data(tmp_path / "keras.npz").test, IMAGES[:2], LABELS[:2])
    assert_holds(plain := jd.load_data(tmp_path / "plain.npz").train)
    assert plain.groups.tolist() == list("aabbcc")


def test_nothing_is_unpickled(tmp_path):
    np.savez(tmp_path / "a.npz", images=IMAGES, labels=LABELS.astype(object))
    with pytest.raises(jd.InputError, match="pickle"):
        jd.load_data(tmp_path / "a.npz")


@pytest.mark.parametrize("name", ["a.npz", "a.npy", "a.mat", "a.csv", "a.docx", "a-images-idx3-ubyte"])
@pytest.mark.parametrize("content", [b"", b"<html>403</html>", bytes(range(256))], ids=["empty", "page", "binary"])
def test_a_file_of_the_wrong_kind_is_named(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(jd.InputError, match=name):
        jd.load_data(tmp_path / name)


@pytest.mark.parametrize(
    "images",
    [
        IMAGES[..., 0],
        IMAGES / 255,
        IMAGES * 1.0,
        IMAGES.astype(int),
        IMAGES.transpose(0, 3, 1, 2),
        IMAGES * np.uint16(257),
    ],
)
@pytest.mark.parametrize(
    "labels", [LABELS[:, None], LABELS * 1.0, np.eye(3)[LABELS], np.array(["a", "b", "c"])[LABELS]]
)
def test_arrays_in_every_layout_and_range(images, labels):
    assert_holds(jd.load_data((images, labels)).train)


@pytest.mark.parametrize(
    ("images", "labels", "options", "message"),
    [
        (IMAGES, LABELS[:5], {}, "6 images and 5 labels"),
        (IMAGES, LABELS - 1.0, {}, "label -1"),
        (IMAGES, LABELS / 2, {}, "label 0.5"),
        (IMAGES, LABELS, {"class_names": ["a", "b"]}, "label 2, outside"),
        (IMAGES, LABELS, {"test": (IMAGES, LABELS + 1)}, "class '3'"),
        (IMAGES, LABELS, {"test": (IMAGES * -9.0, LABELS)}, "Scale them"),
        (np.where(IMAGES[2, 0, 0] == IMAGES, np.nan, IMAGES), LABELS, {}, "NaN"),
        (IMAGES[:0], LABELS[:0], {}, "no images"),
    ],
)
def test_wrong_values_are_refused(images, labels, options, message):
    with pytest.raises(jd.InputError, match=message):
        jd.load_data((images, labels), **options)


def test_no_file_serves_as_two_splits(tmp_path):
    np.savez(tmp_path / "train_test.npz", x_train=IMAGES, y_train=LABELS, xtest=IMAGES[:2], ytest=LABELS[:2])
    assert len(jd.load_data(tmp_path).test) == 2
    (tmp_path / "train_test.npz").unlink()
    np.savez(tmp_path / "train_val.npz", images=IMAGES, labels=LABELS)
    np.savez(tmp_path / "test.npz", images=IMAGES[:2], labels=LABELS[:2])
    assert {part: len(split) for part, split in jd.load_data(tmp_path).splits.items()} == {"train": 6, "test": 2}


def test_floats_a_little_over_one_are_not_read_as_black():
    assert abs(jd.load_data((IMAGES / 255 * 1.02, LABELS)).train.images - IMAGES.astype(int)).max() <= 5


@pytest.mark.parametrize(("channels", "wanted"), [(3, 1), (1, 3)])
def test_channels_convert_in_sheets_as_they_do_one_by_one(channels, wanted):
    images = np.random.default_rng(0).integers(256, size=(70, 40, 30, channels), dtype=np.uint8)
    assert np.array_equal(resize_images(images, (40, 30, wanted)), [resize_image(x, (40, 30, wanted)) for x in images])


@pytest.mark.parametrize("view", [np.s_[:], np.s_[1:], np.s_[::2]])
def test_a_cpu_reads_aligned_images_in_place(view):
    images = aligned(IMAGES[view])
    np.testing.assert_array_equal(images, IMAGES[view], strict=True)
    assert aligned(images) is images
    assert jax.device_put(images, jax.devices("cpu")[0]).unsafe_buffer_pointer() == images.ctypes.data
