"""Whatever a parser is given, it reads it faithfully or raises `InputError` with a cause."""

import copy
import gzip
import io
import json
import struct
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import jax
import numpy as np
import pytest
from drawings import strokes
from helpers import write_pictures
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.io import savemat
from starlette.testclient import TestClient

import jaxdigits as jd
from jaxdigits.app import server, shelf, trainer
from jaxdigits.cli import job, options
from jaxdigits.data import found, idx
from jaxdigits.storage import envelope
from jaxdigits.training.recipes import RECIPES

FILES = Path(__file__).parent / "files"
IMAGES = np.random.default_rng(0).integers(2, 256, (4, 3, 3), np.uint8)
LABELS = np.array([0, 1, 1, 0], np.uint8)
OUR_SLIPS = (LookupError, TypeError, AttributeError, StopIteration, ArithmeticError, RecursionError)

fewer = settings(max_examples=settings().max_examples // 3)
json_values = st.recursive(
    st.sampled_from([None, True, -1, 0, 1, 3, 0.5, 1e300, float("nan"), 2**70, "", "x", "auto", "same", "Dense"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["x", "trained"]), inner, max_size=2),
    max_leaves=3,
)


@st.composite
def damaged(draw, content):
    """With a few bytes put in place of a few others, or cut off."""
    start = draw(st.integers(0, len(content)))
    return content[:start] + draw(st.binary(max_size=3)) + content[start + draw(st.sampled_from([0, 1, 3, 10**9])) :]


@st.composite
def edited(draw, document):
    """With one value, at any depth, replaced or removed."""

    def places(node):
        for key in node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
            yield node, key
            yield from places(node[key])

    every = list(places(document := copy.deepcopy(document)))
    node, key = every[draw(st.integers(0, len(every) - 1))]
    node[key] = draw(json_values)
    if not draw(st.integers(0, 4)):
        del node[key]
    return document


@pytest.fixture
def folder(tmp_path_factory):
    """Makes a new folder for each example."""
    return lambda: tmp_path_factory.mktemp("example")


def attempt(path, slips=OUR_SLIPS):
    """The data, or None if it is refused by name and for a cause that we foresaw."""
    cause, message = None, str(path)
    try:
        return jd.load_data(path)
    except jd.InputError as error:
        cause, message = error.__cause__, str(error)
    assert not isinstance(cause, slips)
    assert str(path) in message or "split" in message
    return None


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
    with patch.object(found.log, "info") as note:
        if not (read := attempt(root)):
            return
    used = [(Path(file), label) for s in read.splits.values() for file, label in zip(s.files, s.labels, strict=True)]
    assert all(read.class_names[label] in file.relative_to(root).parts for file, label in used)
    reported = {call.args[1] for call in note.call_args_list}
    for file in root.rglob("p.png"):
        assert sum(file == each for each, _ in used) == 1 or reported & {file, *file.parents}


SAVED = [envelope.unpack("model", FILES / f"version-{number}.safetensors") for number in (1, 2)]


@fewer
@given(st.sampled_from(SAVED), st.data())
def test_a_model_file_that_opens_can_run(folder, saved, data):
    (path := folder() / "m").write_bytes(envelope.pack("model", data.draw(edited(saved[0])), saved[1]))
    with suppress(jd.InputError):
        loaded = jd.load(path)
        images = np.zeros((1, *loaded.model.input_shape), np.uint8)
        logits = jax.eval_shape(lambda: jd.apply(loaded.model, loaded.params, images, tuned=False))
        assert logits.shape == (1, len(loaded.class_names))
        assert jd.Ensemble.of([loaded]).class_names == loaded.class_names


@fewer
@given(edited(json.loads((FILES / "version-1-run" / "run.json").read_bytes())))
def test_an_edited_run_description_is_settled_or_refused(folder, digits, described):
    ((root := folder()) / job.JOB).write_text(json.dumps(described))
    with suppress(jd.InputError), patch.object(options, "read_data", return_value=digits):
        resumed = job.resumed_job(root, {})
        resumed.write(root)
        assert job.resumed_job(root, {}).recipe.to_json() == resumed.recipe.to_json()


@given(st.lists(st.floats(allow_nan=False)), st.sampled_from([",", ", ", " "]), st.text("01,. -e_x²٣", max_size=6))
def test_a_list_option_gives_its_numbers_or_is_named(values, separator, text):
    assert options.numbers("lr", separator.join(map(repr, values))) == values
    with suppress(jd.InputError):
        assert len(options.numbers("hidden", text, int)) == len(text.replace(",", " ").split())


@given(json_values | edited({"recipe": "mlp", "epochs": 2, "learning_rate": 0.1, "target_accuracy": None}))
def test_the_pages_settings_stay_within_their_limits(form):
    with suppress(jd.InputError):
        recipe = trainer.chosen_recipe(form)
        assert recipe.model == RECIPES[form["recipe"]].model
        assert all(0 < (getattr(recipe, name) or most) <= most for name, most in trainer.LIMITS.items())


@pytest.mark.filterwarnings("ignore::UserWarning")  # Pillow's, on damaged metadata
@fewer
@given(st.sampled_from(["PNG", "JPEG", "GIF", "TIFF", "BMP", "WEBP"]), st.data())
def test_a_damaged_upload_gets_an_answer_or_a_message(ready, kind, data):
    client = TestClient(server.create_app(shelf.Shelf("ready", ready)), "http://127.0.0.1:8000")
    strokes("7").resize((20, 20)).save(file := io.BytesIO(), kind)
    response = client.post("/api/read", content=data.draw(damaged(file.getvalue())))
    assert {200: "top", 400: "error"}[response.status_code] in response.json()
