"""Archives, Parquet, CIFAR-10, MATLAB's flat files, and the relatives of MNIST."""

import gzip
import io
import json
import shutil
import struct
import sys
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from fuzzing import attempt, damaged
from helpers import idx, quick, write_pictures
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.io import savemat

import jaxdigits as jd
from jaxdigits.data import raw
from jaxdigits.data.pictures import to_png

NAMES = ["p.zip", "p.tar.gz", "data/a.parquet", "test_batch.bin"]
IMAGES = np.random.default_rng(0).integers(256, size=(6, 32, 32, 3), dtype=np.uint8)
LABELS = np.array([0, 1, 2, 2, 1, 0], np.uint8)


def assert_holds(split, images, labels):
    np.testing.assert_array_equal(split.images, images, strict=True)
    np.testing.assert_array_equal(split.labels, labels)


def write_cifar(path, images=IMAGES, labels=LABELS):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(np.column_stack([labels, images.transpose(0, 3, 1, 2).reshape(len(images), -1)]).tobytes())


def write_parquet(path, images=IMAGES, labels=LABELS, names=("zebra", "ant", "moth", "unused")):
    path.parent.mkdir(exist_ok=True)
    table = pa.table(
        {"img": [{"bytes": to_png(image), "path": None} for image in images], "kind": list(map(int, labels))}
    )
    features = {"img": {"_type": "Image"}, "kind": {"names": names, "_type": "ClassLabel"}}
    pq.write_table(table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})}), path)


def write_folders(path):
    write_pictures(path, {f"{label}/{index}.png": IMAGES[index] for index, label in enumerate(LABELS)})


@pytest.mark.parametrize("form", ["zip", "gztar", "tar"])
@pytest.mark.parametrize(
    ("write", "name"), [(write_folders, "pets"), (write_cifar, "data_batch_1.bin"), (write_parquet, "train.parquet")]
)
def test_an_archive_is_read_like_its_folder(tmp_path, form, write, name):
    write(tmp_path / "data" / name)
    plain = jd.load_data(tmp_path / "data")
    packed = jd.load_data(shutil.make_archive(tmp_path / "packed", form, tmp_path, "data"))
    assert_holds(packed.train, plain.train.images, plain.train.labels)
    assert packed.class_names == plain.class_names


def test_the_commands_take_an_archive_and_name_it(cli):
    write_folders(Path("pets"))
    shutil.make_archive("pets", "zip", "pets")
    assert cli("train", "--data", "pets.zip", "--recipe", "mlp", "--epochs", 1, "--out", "r").status == 0
    assert cli("infer", "--model", "r", "pets.zip").out.startswith(str(Path("pets.zip/0/0.png: ")))
    with zipfile.ZipFile("pets.zip", "a") as archive:
        archive.writestr("1/bad.png", "?")
    assert f"Error: {Path('pets.zip/1/bad.png')} is not" in cli("train", "--data", "pets.zip").err


@pytest.mark.parametrize("name", ["../out.png", "a/../../out.png", "/out.png", "..\\out.png", "C:/out.png"])
def test_no_member_lands_outside_its_folder(tmp_path, name):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive, tarfile.open(tmp_path / "a.tgz", "w:gz") as tar:
        archive.writestr(name, "")
        tar.addfile(tarfile.TarInfo(name), io.BytesIO())
    for file in ("a.zip", "a.tgz"):
        with pytest.raises(jd.InputError, match="outside its folder"):
            jd.load_data(tmp_path / file)


@pytest.mark.parametrize(("kind", "message"), [(tarfile.SYMTYPE, "a link"), (tarfile.LNKTYPE, "outside")])
def test_no_member_links_to_outside(tmp_path, kind, message):
    link = tarfile.TarInfo("a/1.png")
    link.type, link.linkname = kind, str(tmp_path / "secret")
    with tarfile.open(tmp_path / "a.tar", "w") as tar:
        tar.addfile(link)
    with pytest.raises(jd.InputError, match=message):
        jd.load_data(tmp_path / "a.tar")


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    """A folder with each of the `NAMES`."""
    write_parquet((root := tmp_path_factory.mktemp("whole")) / "data/a.parquet", IMAGES[:, :3, :3])
    write_cifar(root / "test_batch.bin")
    for form in ("zip", "gztar"):
        shutil.make_archive(root / "p", form, root / "data")
    return root


@pytest.mark.parametrize("name", NAMES)
def test_the_size_limit_holds(whole, monkeypatch, name):
    monkeypatch.setattr(raw, "MAX_DATA", 1000)
    with pytest.raises(jd.InputError, match="over the limit"):
        jd.load_data(whole / name)


@pytest.mark.parametrize("name", NAMES)
@settings(max_examples=settings().max_examples // 3)
@given(data=st.data())
def test_a_damaged_file_keeps_its_count_or_is_refused(tmp_path_factory, whole, name, data):
    path = tmp_path_factory.mktemp("damaged") / Path(name).name
    path.write_bytes(content := data.draw(damaged((whole / name).read_bytes())))
    if read := attempt(path, slips=()):
        assert len(read.train) == (len(content) // 3073 if name.endswith(".bin") else 6)


def test_parquet_shards_with_their_class_names(tmp_path, cli):
    for shard in range(2):
        write_parquet(
            tmp_path / f"data/train-0000{shard}-of-00002.parquet", IMAGES[3 * shard :][:3], LABELS[3 * shard :][:3]
        )
    write_parquet(tmp_path / "data/validation-00000-of-00001.parquet", IMAGES[:1], LABELS[2:3])
    write_parquet(test := tmp_path / "data/test-00000-of-00001.parquet", labels=[-1] * 6)
    data = jd.load_data(tmp_path)
    assert_holds(data.train, IMAGES, LABELS)
    assert (data.class_names, data.validation.labels.tolist(), data.test) == (
        ("zebra", "ant", "moth", "unused"),
        [2],
        None,
    )
    assert cli("infer", test).out.count("\n") == 6


def test_parquet_names_its_missing_library(tmp_path, monkeypatch):
    write_parquet(tmp_path / "a.parquet")
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    with pytest.raises(jd.InputError, match="pip install pyarrow"):
        jd.load_data(tmp_path)


def test_cifar_batches_are_joined_and_pickles_are_refused(tmp_path):
    for name, rows in (("data_batch_1", slice(3)), ("data_batch_2", slice(3, 6)), ("test_batch", slice(2))):
        write_cifar(tmp_path / "bin" / f"{name}.bin", IMAGES[rows], LABELS[rows])
    data = jd.load_data(tmp_path / "bin")
    assert_holds(data.train, IMAGES, LABELS)
    assert (data.class_names[:2], len(data.test)) == (("airplane", "automobile"), 2)
    write_cifar(tmp_path / "py" / "data_batch_1")
    with pytest.raises(jd.InputError, match="Pickles are never opened"):
        jd.load_data(tmp_path / "py")


@pytest.mark.parametrize(
    "arrays",
    [
        lambda x, y: {"data": x.reshape(-1, 784).T, "label": y[None] * 1.0},
        lambda x, y: {"X": x.reshape(-1, 784) / 255, "y": y[:, None]},
        lambda x, y: {"X": x.swapaxes(1, 2).reshape(-1, 784), "y": np.eye(10)[y].T},
        lambda x, y: {"images": x[..., 0].transpose(1, 2, 0), "labels": np.array(list("abcdefghij"), object)[y]},
        lambda x, y: {"train_x": x, "train_y": y, "test_x": x[:5], "test_y": y[:5]},
    ],
)
def test_matlab_rows_and_columns(tmp_path, digits, arrays):
    savemat(tmp_path / "a.mat", arrays(digits.test.images, digits.test.labels))
    assert_holds(jd.load_data(tmp_path / "a.mat").train, digits.test.images, digits.test.labels)


def test_qmnist_has_the_class_first_among_its_labels(tmp_path):
    details = np.column_stack([LABELS, np.arange(42).reshape(6, 7) + 300]).astype(">i4")
    (tmp_path / "qmnist-train-images-idx3-ubyte.gz").write_bytes(gzip.compress(idx(IMAGES[..., 0])))
    (tmp_path / "qmnist-train-labels-idx2-int").write_bytes(struct.pack(">HBB2I", 0, 12, 2, 6, 8) + details.tobytes())
    np.savetxt(tmp_path / "qmnist-train-labels.tsv.gz", details, "%d", "\t")
    assert_holds(jd.load_data(tmp_path).train, IMAGES[..., :1], LABELS)


def test_kmnist_comes_as_pairs_of_npz_files(tmp_path):
    for part, count in (("train", 6), ("test", 2)):
        np.savez(tmp_path / f"kmnist-{part}-imgs.npz", IMAGES[:count, ..., 0])
        np.savez(tmp_path / f"kmnist-{part}-labels.npz", LABELS[:count])
    (tmp_path / "kmnist_classmap.csv").write_text("index,codepoint,char\n0,U+304A,お\n", "utf-8")
    assert_holds(jd.load_data(tmp_path).test, IMAGES[:2, ..., :1], LABELS[:2])


def write_set(stem, images, labels, form="idx"):
    stem.parent.mkdir(exist_ok=True)
    if form == "idx":
        Path(f"{stem}-images-idx3-ubyte").write_bytes(idx(images[..., 0]))
        Path(f"{stem}-labels-idx1-ubyte").write_bytes(idx(labels.astype(np.uint8)))
    elif form == "csv":
        np.savetxt(f"{stem}.csv", np.column_stack([labels, images.reshape(len(images), -1)]), "%d", ",")
    elif form == "npz":
        np.savez(stem, images=images, labels=labels)
    else:
        savemat(f"{stem}.mat", {"dataset": {"train": {"images": images.reshape(len(images), -1), "labels": labels}}})


@pytest.mark.parametrize("form", ["idx", "csv", "npz", "mat"])
@pytest.mark.parametrize("name", ["a/emnist-digits-train", "a/My_EMNIST", "emnist/train"])
@pytest.mark.parametrize("transposed", [True, False])
def test_handwriting_called_emnist_ends_upright(tmp_path_factory, digits, form, name, transposed):
    stem, images = tmp_path_factory.mktemp("set") / name, digits.test.images
    write_set(stem, images.swapaxes(1, 2) if transposed else images, digits.test.labels, form)
    assert_holds(jd.load_data(stem.parent).train, images, digits.test.labels)


def test_a_model_turns_files_as_its_own_data_was_turned(cli, digits):
    stored = digits.train.images.swapaxes(1, 2)
    write_set(Path("emnist-train"), stored, digits.train.labels, "npz")
    write_set(Path("few"), stored[:5], digits.train.labels[:5], "npz")
    jd.save(run := jd.fit(quick(), jd.load_data("emnist-train.npz")), "m")
    answers = [json.loads(line)["label"] for line in cli("infer", "--model", "m", "few.npz", "--json").out.splitlines()]
    assert answers == jd.predict(run, digits.train.images[:5]).labels
    assert answers == jd.predict(run, stored[:5].reshape(5, -1)).labels
    assert "transposed back" in cli("evaluate", "--model", "m", "--data", "few.npz").err


def test_of_several_emnist_sets_one_is_chosen_and_gets_its_characters(tmp_path):
    for name in ("letters", "balanced"):
        for part in ("train", "test"):
            write_set(tmp_path / f"emnist-{name}-{part}", IMAGES, LABELS + 1)
    (tmp_path / "emnist-balanced-mapping.txt").write_text("1 120\n2 121\n3 122\n")
    with pytest.raises(jd.InputError, match=r"Name one: .*emnist-balanced, .*emnist-letters\."):
        jd.load_data(tmp_path)
    archive = shutil.make_archive(tmp_path.with_name(f"{tmp_path.name}-packed"), "zip", tmp_path)
    assert jd.load_data(Path(archive, "emnist-letters")).class_names == tuple("ABC")
    letters, balanced = (jd.load_data(tmp_path / f"emnist-{name}") for name in ("letters", "balanced"))
    assert (letters.class_names, balanced.class_names, len(letters.test)) == (tuple("ABC"), tuple("xyz"), 6)
