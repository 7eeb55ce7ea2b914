import json
import os
import pickle
from contextlib import suppress
from copy import replace

import chex
import jax
import numpy as np
import pytest
import safetensors.numpy
from fuzzing import edited, fewer
from helpers import FILES, KEY
from hypothesis import given
from hypothesis import strategies as st

import jaxdigits as jd
from jaxdigits.storage import envelope

VERSION_1 = FILES / "version-1.safetensors"


def test_a_version_1_file_opens_whole():
    """The file has every built-in layer. It must never be regenerated."""
    loaded, expected = jd.load(VERSION_1), json.loads(VERSION_1.with_suffix(".json").read_text("utf-8"))
    images = np.arange(2 * 8 * 10 * 3).reshape(2, 8, 10, 3).astype(np.uint8)
    np.testing.assert_allclose(jd.apply(loaded.model, loaded.params, images), expected["logits"], atol=1e-5)
    assert [list(loaded.class_names), loaded.preprocessing, loaded.training] == expected["described"]
    assert loaded.temperature == 0.75


def test_a_version_2_file_opens_whole():
    """The file was trained on the first three of these images. It must never be regenerated."""
    loaded, images = jd.load(VERSION_1.with_stem("version-2")), np.arange(1, 1001, 63, np.uint16).reshape(4, 2, 2)
    assert loaded.reading.scale == (0, 1023, "integer")
    assert loaded.has_met(jd.load_data((images, [0, 1, 0, 1])).train)[0].tolist() == [True, True, True, False]
    np.testing.assert_allclose(
        jd.predict(loaded, images).probabilities[:, 0], [0.52051, 0.51306, 0.51226, 0.51226], atol=1e-4
    )


def test_everything_survives_a_round_trip(trained, tmp_path):
    fortran = {
        name: {part: np.asfortranarray(array) for part, array in w.items()} for name, w in trained.params.items()
    }
    jd.save(replace(trained, params=fortran), tmp_path / "model.safetensors")
    loaded = jd.load(tmp_path)
    chex.assert_trees_all_equal(loaded.params, trained.params)
    assert (loaded.model, loaded.class_names, loaded.preprocessing) == (trained.model, trained.class_names, "ink")
    assert loaded.training["recipe"]["learning_rate"] == trained.recipe.learning_rate


@given(st.data())
def test_any_changed_or_missing_byte_is_noticed(tmp_path_factory, data):
    content = bytearray(VERSION_1.read_bytes())
    place = data.draw(st.integers(0, len(content) - 1))
    if data.draw(st.booleans()):
        del content[place:]
    else:
        content[place] ^= 1
    (path := tmp_path_factory.mktemp("damaged") / "m").write_bytes(content)
    with pytest.raises(jd.InputError, match=r"damaged|not a jaxdigits|newer"):
        jd.load(path)


def test_foreign_and_newer_files_are_named(tmp_path):
    path, weights = tmp_path / "m", {"w": np.zeros(2)}
    for content, message in [
        (pickle.dumps(weights), "another kind"),
        (safetensors.numpy.save(weights), "not a jaxdigits model"),
        (safetensors.numpy.save(weights, {"jaxdigits": '{"version": 99}'}), "version 99.*Upgrade"),
    ]:
        path.write_bytes(content)
        with pytest.raises(jd.InputError, match=message):
            jd.load(path)


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    (tmp_path / "m").write_text("old")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(jd.InputError, match="No space"):
        jd.save(jd.load(VERSION_1), tmp_path / "m")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_an_own_layer_must_be_passed_even_under_a_built_in_name(tmp_path):
    class Flatten(jd.Flatten):
        pass

    model = jd.Model((2, 2, 1), [Flatten(), jd.Dense(2)])
    jd.save(jd.Classifier(model, jd.init(model, KEY), ("a", "b")), tmp_path / "m")
    assert jd.load(tmp_path / "m", layers=[Flatten]).model == model
    with pytest.raises(jd.InputError, match="layers="):
        jd.load(tmp_path / "m")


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
