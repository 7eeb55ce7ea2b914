"""Image classification sets from the tensorflow-datasets catalogue."""

import sys
from collections.abc import Iterable
from typing import Any

import numpy as np

from jaxdigits.data import emnist
from jaxdigits.data.fitting import REDUCED_SIDE, Shape, resize_image, working_size
from jaxdigits.data.names import PART_WORDS
from jaxdigits.data.raw import OnProgress, RawData, check_size
from jaxdigits.errors import InputError, reading

INSTALL = 'In the jaxdigits folder, run: pip install ".[tfds]"'
NO_BUILD = "TensorFlow has no build for Python 3.15 or later, so make an environment with Python 3.14."


def read_tfds(name: str, shape: Shape | None, on_progress: OnProgress) -> dict[str, RawData]:
    """The splits. A set that is not prepared yet is downloaded and prepared first."""
    try:
        import tensorflow_datasets as tfds
    except ImportError:
        raise InputError(f"tfds:{name} needs tensorflow-datasets. {_remedy()}") from None

    with reading(f"tfds:{name}", "a TFDS data set"):
        try:
            builder = tfds.builder(name)
            image, label = (_key(builder, kind) for kind in (tfds.features.Image, tfds.features.ClassLabel))
            if not builder.is_prepared():
                builder.download_and_prepare(file_format="array_record")
            height, width, channels = builder.info.features[image].shape
            native = (width, height) if builder.name == "emnist" else (height, width)
            size = (REDUCED_SIDE, REDUCED_SIDE) if None in native else working_size(np.array([native]))
            shape = shape or (*size, channels or 3)
            parts = {
                part: _read(builder, word, image, label, shape, on_progress)
                for part, words in PART_WORDS.items()
                for word in words
                if word in builder.info.splits
            }
        except tfds.core.DatasetNotFoundError:
            raise InputError(f"The TFDS catalogue has no data set {name!r}.") from None
        except ImportError as error:
            raise InputError(f"tfds:{name} needs the module {error.name or error}. {_remedy()}") from None
    if not parts:
        raise InputError(f"tfds:{name} has the splits {list(builder.info.splits)}, and none is train or test.")
    mapping = emnist.mapping_of([getattr(builder.builder_config, "name", "")]) if builder.name == "emnist" else None
    return {part: emnist.with_characters(found, mapping, f"tfds:{name}") for part, found in parts.items()}


def _remedy() -> str:
    return f"{NO_BUILD} {INSTALL}" if sys.version_info >= (3, 15) else INSTALL


def _key(builder: Any, kind: type) -> str:
    features = builder.info.features
    for key in [*(builder.info.supervised_keys or ()), "image", "label", *features]:
        if isinstance(key, str) and key in features and isinstance(features[key], kind):
            return key
    raise InputError(f"tfds:{builder.name} is not an image classification set: it has no {kind.__name__} feature.")


def _read(builder: Any, split: str, image: str, label: str, shape: Shape, on_progress: OnProgress) -> RawData:
    count = builder.info.splits[split].num_examples
    check_size([count, *shape], 1, f"tfds:{builder.name}")
    images, labels = np.zeros((count, *shape), np.uint8), np.zeros(count, int)
    for index, example in enumerate(_examples(builder, split)):
        pixels = example[image].swapaxes(0, 1) if builder.name == "emnist" else example[image]
        images[index], labels[index] = resize_image(pixels, shape), example[label]
        on_progress(f"Reading {split}", index + 1, count)
    if labels.max() < 0:  # TFDS marks withheld labels with -1
        return RawData(images, origin="")
    return RawData(images, labels, f"the feature {label!r}", class_names=tuple(builder.info.features[label].names))


def _examples(builder: Any, split: str) -> Iterable[dict[str, Any]]:
    if builder.info.file_format.value == "tfrecord":  # prepared earlier by TensorFlow
        return builder.as_dataset(split).as_numpy_iterator()
    return builder.as_data_source(split)
