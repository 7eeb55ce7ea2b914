"""`export`: a classifier for other runtimes, from pixels to logits and probabilities."""

import json
from copy import replace
from os import PathLike
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxdigits.data.scale import BYTES, UNIT, Scale
from jaxdigits.errors import check_choice, needing
from jaxdigits.inference.classifier import Classifier
from jaxdigits.inference.ensemble import check_single
from jaxdigits.nn.model import activations, check_params
from jaxdigits.storage.files import write_atomically

FORMATS = (".onnx", ".jax")


def export(classifier: Classifier, path: str | PathLike[str]) -> None:
    """Write ONNX (".onnx") or a serialised `jax.export` function (".jax").

    Either takes images (N, H, W, C) for any N, on the scale that `input_scale` gives, and gives logits and
    probabilities, each (N, classes).

    >>> jd.export(classifier, "digits.jax")
    >>> jax.export.deserialize(bytearray(Path("digits.jax").read_bytes())).call(images)[1].shape
    (4, 10)
    """
    check_choice("export format", suffix := Path(path).suffix.lower(), FORMATS)
    check_single(classifier)
    check_params(classifier.model, classifier.params)
    write_atomically(Path(path), _onnx(classifier) if suffix == ".onnx" else _stablehlo(classifier))


def input_scale(classifier: Classifier) -> Scale:
    """What an export takes: the training data's own values, as uint8 where they fit that or ran from 0 to 1."""
    scale = classifier.reading.scale or BYTES
    if scale == UNIT or scale[:2] == BYTES[:2]:
        return BYTES
    return Scale(scale.low, scale.high, "uint8" if scale.kind != "float" and scale.within(BYTES, 0) else "float")


def _onnx(classifier: Classifier) -> bytes:
    with needing("onnx", "ONNX export"):
        from jaxdigits.storage.onnx_graph import to_onnx

    notes = {"class_names": json.dumps(classifier.class_names), "preprocessing": classifier.preprocessing}
    scale = input_scale(classifier)
    return to_onnx(classifier, scale, notes | {"pixel_range": json.dumps(scale[:2])})


def _stablehlo(classifier: Classifier) -> bytes:
    model, params = replace(classifier.model, precision="float32"), jax.device_get(classifier.params)
    scale = input_scale(classifier)

    def classify(images: Array) -> tuple[Array, Array]:
        if scale != BYTES:
            images = jnp.rint(((images - float(scale.low)) / scale.span).clip(0, 1) * 255) / 255
        logits = activations(model, params, images, None)[-1]
        return logits, jax.nn.softmax(logits / classifier.temperature)

    dtype = np.uint8 if scale.kind == "uint8" else np.float32
    images = jax.ShapeDtypeStruct((*jax.export.symbolic_shape("N"), *model.input_shape), dtype)
    return bytes(jax.export.export(jax.jit(classify), platforms=("cpu", "cuda", "rocm", "tpu"))(images).serialize())
