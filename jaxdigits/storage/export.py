"""`export`: a classifier for other runtimes, from uint8 pixels to logits and probabilities."""

import json
from copy import replace
from os import PathLike
from pathlib import Path

import jax
import numpy as np
from jax import Array

from jaxdigits.errors import check_choice, needing
from jaxdigits.nn.forward import check_params
from jaxdigits.nn.model import activations
from jaxdigits.storage.classifier import Classifier
from jaxdigits.storage.ensemble import check_single
from jaxdigits.storage.files import write_atomically

FORMATS = (".onnx", ".jax")


def export(classifier: Classifier, path: str | PathLike[str]) -> None:
    """Write ONNX (".onnx") or a serialised `jax.export` function (".jax").

    Either takes uint8 images (N, H, W, C) for any N, and gives logits and probabilities, each (N, classes).
    """
    check_choice("export format", suffix := Path(path).suffix.lower(), FORMATS)
    check_single(classifier)
    check_params(classifier.model, classifier.params)
    write_atomically(Path(path), _onnx(classifier) if suffix == ".onnx" else _stablehlo(classifier))


def _onnx(classifier: Classifier) -> bytes:
    with needing("onnx", "ONNX export"):
        from jaxdigits.storage.onnx_graph import to_onnx

    notes = {"class_names": json.dumps(classifier.class_names), "preprocessing": classifier.preprocessing}
    return to_onnx(classifier, notes)


def _stablehlo(classifier: Classifier) -> bytes:
    model, params = replace(classifier.model, precision="float32"), jax.device_get(classifier.params)

    def classify(images: Array) -> tuple[Array, Array]:
        logits = activations(model, params, images, None)[-1]
        return logits, jax.nn.softmax(logits / classifier.temperature)

    images = jax.ShapeDtypeStruct((*jax.export.symbolic_shape("N"), *model.input_shape), np.uint8)
    return bytes(jax.export.export(jax.jit(classify), platforms=("cpu", "cuda", "rocm", "tpu"))(images).serialize())
