import json
import sys
from copy import replace
from pathlib import Path

import jax
import numpy as np
import onnx
import pytest
from drawings import STROKES, painted, photographed, strokes
from helpers import KEY, NESTED, models
from hypothesis import example, given, settings
from PIL import Image

import jaxdigits as jd
from jaxdigits.data.dataset import Reading
from jaxdigits.data.scale import Scale
from jaxdigits.nn.zoo import NETWORKS, auto_model


def fresh(model):
    images = np.random.default_rng(0).integers(256, size=(3, *model.input_shape), dtype=np.uint8)
    params = jd.update_statistics(model, jd.init(model, KEY), images)
    return jd.Classifier(model, params, tuple(map(str, range(model.classes))), temperature=0.5), images


@pytest.fixture(scope="module")
def runtime():
    return pytest.importorskip("onnxruntime")


def check_onnx(runtime, model, path):
    classifier, images = fresh(model)
    jd.export(classifier, path)
    onnx.checker.check_model(path, full_check=True)
    session, expected = runtime.InferenceSession(path), jd.apply(model, classifier.params, images, tuned=False)
    for count in (1, 3):
        logits, probabilities = session.run(["logits", "probabilities"], {"images": images[:count]})
        np.testing.assert_allclose(logits, expected[:count], atol=1e-4)
        np.testing.assert_allclose(probabilities, jax.nn.softmax(2 * logits), atol=1e-5)


@pytest.mark.parametrize("name", [*NETWORKS, "auto"])
def test_onnx_runtime_agrees_on_every_network(runtime, name, tmp_path):
    check_onnx(runtime, auto_model((20, 36, 3)) if name == "auto" else jd.get_model(name), tmp_path / "m.onnx")


@settings(max_examples=5)
@given(models())
@example(NESTED)
def test_onnx_runtime_agrees_on_any_network(runtime, tmp_path_factory, model):
    check_onnx(runtime, model, tmp_path_factory.mktemp("onnx") / "m.onnx")


@pytest.fixture(params=[".jax", ".onnx"])
def exported(request, tmp_path):
    """Exports a classifier, and returns the file's function from images to logits and probabilities."""

    def read(classifier):
        jd.export(classifier, path := tmp_path / f"m{request.param}")
        if request.param == ".jax":
            return jax.export.deserialize(bytearray(path.read_bytes())).call
        session = pytest.importorskip("onnxruntime").InferenceSession(path)
        return lambda images: session.run(None, {"images": images})

    return read


def test_an_export_reads_pictures_of_writing_as_predict_does(exported, ready, tmp_path):
    pictures = [photographed(strokes(digit)) for digit in STROKES]
    pictures += [painted(strokes("7"), "navy", "ivory"), Image.new("L", (90, 60), 255)]
    pictures[0].save(tmp_path / "one.jpg")
    pictures[0], function = tmp_path / "one.jpg", exported(ready)
    expected = jd.predict(ready, pictures)
    assert expected.labels == [*STROKES, "7", None]
    np.testing.assert_allclose(function(jd.preprocess(ready, pictures))[1], expected.probabilities, atol=1e-4)


@pytest.mark.parametrize("scale", [None, Scale(0, 16, "uint8"), Scale(-1, 1), Scale(1e9, 1e9 + 1)], ids=str)
def test_an_exported_ensemble_agrees_with_predict_on_any_scale(exported, scale):
    first, second = (fresh(jd.get_model("mlp", input_shape=(6, 8, 3), hidden=[size]))[0] for size in (3, 5))
    ensemble = jd.Ensemble.of(replace(each, reading=Reading(scale)) for each in (first, replace(second, temperature=2)))
    pictures = [painted(strokes(digit), "navy", "ivory") for digit in "27"]
    logits, probabilities = exported(ensemble)(jd.preprocess(ensemble, pictures))
    np.testing.assert_allclose(probabilities, jd.predict(ensemble, pictures).probabilities, atol=1e-5)
    np.testing.assert_allclose(np.exp(logits), probabilities, atol=1e-5)


def test_the_command_writes_both_forms_with_a_free_batch_size(cli):
    classifier, images = fresh(jd.get_model("face-small"))
    jd.save(classifier, "m")
    result = cli("export", "--model", "m", "--model", "m", "--out", "m.jax", "--out", "m.onnx")
    assert result.status == 0
    function = jax.export.deserialize(bytearray(Path("m.jax").read_bytes()))
    for count in (1, 3):
        np.testing.assert_allclose(
            function.call(images[:count])[1], classifier.probabilities(images)[:count], atol=1e-4
        )
    notes = {entry.key: entry.value for entry in onnx.load("m.onnx").metadata_props}
    assert json.loads(notes["class_names"]) == list(classifier.class_names)
    for text in (result.err, notes["input"], function.fun_name):
        assert "jaxdigits.preprocess" in text
    assert cli("export", "--out", "m.zip").status == 2


def test_what_cannot_be_exported_is_named(tmp_path, monkeypatch):
    class Mine(jd.Tanh):
        pass

    classifier, _ = fresh(jd.Model((2, 2, 1), [jd.Flatten(), Mine(), jd.Dense(2)]))
    with pytest.raises(jd.InputError, match="own code"):
        jd.export(classifier, tmp_path / "m.onnx")
    monkeypatch.delitem(sys.modules, "jaxdigits.storage.onnx_graph")
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(jd.InputError, match="pip install onnx"):
        jd.export(classifier, tmp_path / "m.onnx")
