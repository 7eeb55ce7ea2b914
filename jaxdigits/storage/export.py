"""`export` writes a classifier for other runtimes, and `preprocess` makes the arrays that it takes."""

import json
import logging
from collections.abc import Sequence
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
from jaxdigits.inference.ensemble import Predictor, members_of
from jaxdigits.inference.inputs import Images, from_images
from jaxdigits.nn.model import activations, check_params
from jaxdigits.storage.files import write_atomically

FORMATS = (".onnx", ".jax")
PREPROCESS = "jaxdigits.preprocess(classifier, images)"

log = logging.getLogger("jaxdigits")


def export(classifier: Predictor, path: str | PathLike[str]) -> None:
    """Write a classifier or an ensemble as ONNX (".onnx") or as a serialised `jax.export` function (".jax").

    Either takes images (N, H, W, C) for any N, and gives logits and probabilities, each (N, classes). For the images
    that `preprocess` makes, the probabilities are those of `predict`. An ensemble's logits are their logarithms.

    >>> jd.export(classifier, "digits.jax")
    >>> exported = jax.export.deserialize(bytearray(Path("digits.jax").read_bytes()))
    >>> logits, probabilities = exported.call(jd.preprocess(classifier, images))
    >>> np.allclose(probabilities, jd.predict(classifier, images).probabilities, atol=1e-3)
    True
    """
    check_choice("export format", suffix := Path(path).suffix.lower(), FORMATS)
    for member in (members := members_of(classifier)):
        check_params(member.model, member.params)
    write_atomically(Path(path), _onnx(members) if suffix == ".onnx" else _stablehlo(members))
    log.info("%s takes %s", path, _describe_input(classifier))


def preprocess(classifier: Predictor, images: Images) -> np.ndarray:
    """The array (N, H, W, C) that the classifier's export takes, from anything that `predict` takes.

    It does what a graph cannot: it reads pictures, fits their size and channels, and runs the ink path.

    >>> jd.preprocess(jd.load(), np.full((200, 300, 3), 255, np.uint8)).shape
    (1, 28, 28, 1)
    """
    levels, scale = from_images(classifier, images), _input_scale(classifier)
    return levels if scale == BYTES else _values(scale)[levels]


def _input_scale(classifier: Predictor) -> Scale:
    """What an export takes: the training data's own values as float32, or else `BYTES`.

    Bytes stand for data from 0 to 1 or to 255, and for any whose 256 levels float32 cannot tell apart.
    """
    scale = classifier.reading.scale or BYTES
    if scale[:2] in (UNIT[:2], BYTES[:2]) or (scale.levels(_values(scale)) != np.arange(256)).any():
        return BYTES
    return Scale(scale.low, scale.high)


def _describe_input(classifier: Predictor) -> str:
    """What an export takes and how to make it, for its message and its metadata."""
    scale, shape = _input_scale(classifier), ", ".join(map(str, classifier.input_shape))
    form = ", in MNIST's form: light ink, centred on black" if classifier.preprocessing == "ink" else ""
    return (
        f"{_dtype(scale)} images (N, {shape}) with pixels from {scale}{form}. "
        f"For the answers of predict, make them with {PREPROCESS}."
    )


def _dtype(scale: Scale) -> np.dtype:
    return np.dtype(np.uint8 if scale == BYTES else np.float32)


def _values(scale: Scale) -> np.ndarray:
    """(256,): the float32 value of each level."""
    with np.errstate(over="ignore"):
        return np.linspace(scale.low, scale.high, 256).astype(np.float32)


def _onnx(members: Sequence[Classifier]) -> bytes:
    with needing("onnx", "ONNX export"):
        from jaxdigits.storage.onnx_graph import to_onnx

    first, scale = members[0], _input_scale(members[0])
    notes = {
        "class_names": json.dumps(first.class_names),
        "preprocessing": first.preprocessing,
        "pixel_range": json.dumps(scale[:2]),
        "input": _describe_input(first),
    }
    return to_onnx(members, scale, notes)


def _stablehlo(members: Sequence[Classifier]) -> bytes:
    scale = _input_scale(members[0])

    def classify(images: Array) -> tuple[Array, Array]:
        if scale != BYTES:
            images = jnp.rint(((images - float(scale.low)) / scale.span).clip(0, 1) * 255) / 255
        logits = [_logits(member, images) for member in members]
        calibrated = jnp.stack([each / member.temperature for each, member in zip(logits, members, strict=True)])
        mean = jax.nn.softmax(calibrated).mean(axis=0)
        return jnp.log(jnp.maximum(mean, np.finfo("f").tiny)) if members[1:] else logits[0], mean

    classify.__name__ = f"classify({PREPROCESS})"  # the only text that this format has room for
    images = jax.ShapeDtypeStruct((*jax.export.symbolic_shape("N"), *members[0].input_shape), _dtype(scale))
    return bytes(jax.export.export(jax.jit(classify), platforms=("cpu", "cuda", "rocm", "tpu"))(images).serialize())


def _logits(classifier: Classifier, images: Array) -> Array:
    """With the ink path, a blank image has logits of 0."""
    model, params = replace(classifier.model, precision="float32"), jax.device_get(classifier.params)
    logits = activations(model, params, images, None)[-1]
    return jnp.where(images.any(axis=(1, 2, 3))[:, None], logits, 0) if classifier.preprocessing == "ink" else logits
