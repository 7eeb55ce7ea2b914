import sys
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import jaxdigits as jd

IMAGES = np.random.default_rng(0).integers(0, 256, (6, 5, 7, 3), np.uint8)


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    """A real TFDS set, prepared on disk."""
    pytest.importorskip("array_record")
    tfds = pytest.importorskip("tensorflow_datasets")

    class Shapes(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            features = {
                "picture": tfds.features.Image(shape=(5, 7, 3)),
                "kind": tfds.features.ClassLabel(names=["z", "a"]),
            }
            return tfds.core.DatasetInfo(
                builder=self, features=tfds.features.FeaturesDict(features), disable_shuffling=True
            )

        def _split_generators(self, _):
            return {"train": self._generate_examples(6), "test": self._generate_examples(2)}

        def _generate_examples(self, count):
            return ((index, {"picture": Image.fromarray(IMAGES[index]), "kind": index % 2}) for index in range(count))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tfds.core.constants, "DATA_DIR", str(tmp_path_factory.mktemp("tfds")))
        patch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)
        Shapes().download_and_prepare(file_format="array_record")
        yield Shapes


def test_a_prepared_set_is_read(prepared):
    data = jd.load_data("tfds:shapes")
    np.testing.assert_array_equal(data.train.images, IMAGES)
    assert (data.class_names, data.train.labels.tolist(), len(data.test)) == (("z", "a"), [0, 1] * 3, 2)


def test_emnist_is_swapped_once(prepared, monkeypatch):
    builder = prepared()
    monkeypatch.setattr(builder, "name", "emnist")
    monkeypatch.setattr("tensorflow_datasets.builder", lambda _: builder)
    monkeypatch.setattr(builder, "as_data_source", prepared().as_data_source)
    np.testing.assert_array_equal(jd.load_data("tfds:emnist").train.images, IMAGES.swapaxes(1, 2))


def test_emnists_letters_are_the_classes_that_occur(prepared, monkeypatch):
    builder = prepared()
    source = [{"picture": IMAGES[0], "kind": 1}, {"picture": IMAGES[1], "kind": 26}] * 3
    monkeypatch.setattr(builder, "name", "emnist")
    monkeypatch.setattr(type(builder), "builder_config", SimpleNamespace(name="letters"))
    monkeypatch.setattr(builder, "as_data_source", lambda split: source[: 6 if split == "train" else 2])
    monkeypatch.setattr("tensorflow_datasets.builder", lambda _: builder)
    assert jd.load_data("tfds:emnist/letters").class_names == ("A", "Z")


def test_a_missing_extra_gets_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow_datasets", None)
    with pytest.raises(jd.InputError, match=r"pip install .*\[tfds\]") as caught:
        jd.load_data("tfds:mnist")
    assert ("with Python 3.14" in str(caught.value)) == (sys.version_info >= (3, 15))
