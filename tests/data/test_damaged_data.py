"""Whatever a reader is given, it reads it faithfully or raises `InputError` with a cause."""

import gzip
import io
import struct
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
from fuzzing import attempt, damaged, fewer
from helpers import write_pictures
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import savemat

import jaxdigits as jd
from jaxdigits.data import idx, raw

IMAGES = np.random.default_rng(0).integers(2, 256, (4, 3, 3), np.uint8)


LABELS = np.array([0, 1, 1, 0], np.uint8)


CELLS = st.sampled_from(
    ["0", "1", "7", "255", "0.5", "0,5", "-1", "1e99", "nan", "", " ", '"', "label", "id", "p1", "é"]
)


@given(
    st.integers(0, 7).flatmap(lambda n: st.lists(st.lists(CELLS, min_size=n, max_size=n + 1), max_size=5)), st.data()
)
def test_any_grid_of_cells(folder, rows, data):
    (path := folder() / "t.csv").write_text("\n".join(map(data.draw(st.sampled_from(",;\t ")).join, rows)), "utf-8")
    if read := attempt(path):
        assert len(read.train) <= len(rows)


@given(st.integers(0, 3), st.integers(0, 9), st.lists(CELLS, max_size=2), st.booleans())
def test_a_changed_cell_costs_no_row_and_changes_no_other(folder, row, column, cells, header):
    rows = [[str(label + 3), *map(str, image.ravel())] for image, label in zip(IMAGES, LABELS, strict=True)]
    rows[row][column : column + 1] = cells
    lines = [["label", *(f"p{n}" for n in range(9))]] * header + rows
    (path := folder() / "t.csv").write_text("\n".join(map(";".join, lines)), "utf-8")
    if (read := attempt(path)) and header:
        np.testing.assert_array_equal(np.delete(read.train.images[..., 0], row, 0), np.delete(IMAGES, row, 0))


@given(st.sampled_from(sorted(idx.DTYPES)), st.booleans(), st.data())
def test_a_damaged_idx_file_is_refused_unless_only_its_values_changed(folder, code, zipped, data):
    values = (IMAGES // 2).astype(idx.DTYPES[code])
    whole = struct.pack(">HBB3I", 0, code, 3, *values.shape) + values.tobytes()
    whole = gzip.compress(whole, mtime=0) if zipped else whole
    ((root := folder()) / "labels-idx1-ubyte").write_bytes(struct.pack(">HBBI", 0, 8, 1, 4) + LABELS.tobytes())
    (root / "images-idx3-ubyte").write_bytes(whole)
    np.testing.assert_array_equal(jd.load_data(root).train.images[..., 0], values)
    (root / "images-idx3-ubyte").write_bytes(content := data.draw(damaged(whole)))
    if read := attempt(root):
        assert np.array_equal(read.train.images[..., 0], values) if zipped else len(content) == len(whole)


@pytest.mark.parametrize("name", ["a.npz", "a.mat", "images.npy"])
@fewer
@given(data=st.data())
def test_a_damaged_archive_keeps_its_count_or_is_refused(folder, name, data):
    np.save((root := folder()) / "labels.npy", LABELS)
    {
        "a.npz": lambda file: np.savez(file, images=IMAGES, labels=LABELS),
        "a.mat": lambda file: savemat(file, {"X": IMAGES.T[:, :, None], "y": LABELS}, do_compression=True),
        "images.npy": lambda file: np.save(file, IMAGES),
    }[name](file := io.BytesIO())
    (root / name).write_bytes(data.draw(damaged(file.getvalue())))
    if read := attempt(root / name, slips=()):  # the libraries raise what they like
        assert read.train.labels.tolist() == LABELS.tolist()


ARRAYS = st.sampled_from(
    [IMAGES, IMAGES / 255, IMAGES[:2], IMAGES[:0], IMAGES[0], LABELS, LABELS[:2], LABELS + 1j, np.eye(4), np.array(3)]
) | st.sampled_from(["S2", "U2", "V2", "M8[D]", "f2", "?", "u1,u1"]).map(lambda kind: np.full(4, 200).astype(kind))


@given(st.dictionaries(st.sampled_from(["x", "y", "Labels", "x_test", "y_test", "val_x", "groups", "z"]), ARRAYS))
def test_any_arrays_under_any_names(folder, arrays):
    np.savez(path := folder() / "a.npz", **{"x": IMAGES, "y": LABELS} | arrays)
    if read := attempt(path):
        assert all(split.images.shape == (len(split), *read.shape) for split in read.splits.values())


@fewer
@given(
    st.sets(st.lists(st.sampled_from(["train", "test", "Val", "cat", "10", "é 犬"]), max_size=3).map(tuple), max_size=6)
)
def test_every_picture_in_a_tree_is_in_one_split_under_its_folder_or_is_reported(folder, places):
    root = write_pictures(folder(), {Path(*place, "p.png"): IMAGES[0] for place in places})
    with patch.object(raw.log, "info") as note:
        if not (read := attempt(root)):
            return
    used = [(Path(file), label) for s in read.splits.values() for file, label in zip(s.files, s.labels, strict=True)]
    assert all(read.class_names[label] in file.relative_to(root).parts for file, label in used)
    reported = {call.args[1] for call in note.call_args_list}
    for file in root.rglob("p.png"):
        assert sum(file == each for each, _ in used) == 1 or reported & {file, *file.parents}
