import json
import sys
from pathlib import Path

import jax
import numpy as np
import onnx
import pytest
from helpers import KEY, NESTED, models
from hypothesis import example, given, settings

import jaxdigits as jd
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


def test_the_command_writes_both_forms_with_a_free_batch_size(cli):
    classifier, images = fresh(jd.get_model("face-small"))
    jd.save(classifier, "m")
    assert cli("export", "--model", "m", "--out", "m.jax", "--out", "m.onnx").status == 0
    function = jax.export.deserialize(bytearray(Path("m.jax").read_bytes()))
    for count in (1, 3):
        np.testing.assert_allclose(
            function.call(images[:count])[1], classifier.probabilities(images)[:count], atol=1e-4
        )
    notes = {entry.key: entry.value for entry in onnx.load("m.onnx").metadata_props}
    assert json.loads(notes["class_names"]) == list(classifier.class_names)
    assert cli("export", "--out", "m.zip").status == 2


def test_what_cannot_be_exported_is_named(tmp_path, monkeypatch):
    class Mine(jd.Tanh):
        pass

    classifier, _ = fresh(jd.Model((2, 2, 1), [jd.Flatten(), Mine(), jd.Dense(2)]))
    with pytest.raises(jd.InputError, match="own layer"):
        jd.export(classifier, tmp_path / "m.onnx")
    monkeypatch.delitem(sys.modules, "jaxdigits.storage.onnx_graph")
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(jd.InputError, match="pip install onnx"):
        jd.export(classifier, tmp_path / "m.onnx")
