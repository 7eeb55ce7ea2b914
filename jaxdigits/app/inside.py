"""What goes on inside a model for one image, as pictures and a table."""

import base64
import math
from typing import Any

import numpy as np

from jaxdigits.data.pictures import to_png
from jaxdigits.gradients.explain import explain
from jaxdigits.inference import batched
from jaxdigits.inference.classifier import Classifier
from jaxdigits.nn.activations import ACTIVATIONS
from jaxdigits.nn.edges import Edges
from jaxdigits.nn.linear import Conv, Linear

PATCHES = 16  # along each side of the image
MAX_TILES = 64
RED, BLUE = np.array([255, 110, 60]), np.array([70, 160, 255])
GUTTER = 150


def look_inside(classifier: Classifier, image: np.ndarray) -> dict[str, Any]:
    """For the model's input `image` (H, W, C). Gradients are of the loss for the model's own answer."""
    model, (label, support) = classifier.model, _support(classifier, image)
    traces = explain(model, classifier.params, image, label)
    shown = [
        each for each, node in zip(traces, model.nodes(), strict=False) if type(node.layer) in ACTIVATIONS.values()
    ]
    return {
        "label": classifier.class_names[label],
        "seen": _png(image),
        "support": _png(np.minimum(_coloured(support) + 0.25 * image.mean(axis=2, keepdims=True), 255)),
        "filters": _filters(classifier),
        "activations": [
            {"name": each.name, "shape": each.output.shape, "picture": _activations(each.output)}
            for each in shown or traces[:-1]
        ],
        "gradients": [
            {"name": f"{trace.name} {part[2:]}", "shape": gradient.manual.shape, "error": gradient.error}
            | {"manual": float(np.linalg.norm(gradient.manual)), "automatic": float(np.linalg.norm(gradient.auto))}
            for trace in traces
            for part, gradient in trace.gradients.items()
            if part != "dX"
        ],
    }


def _support(classifier: Classifier, image: np.ndarray) -> tuple[int, np.ndarray]:
    """The answer, and for each pixel (H, W) how much its lead falls when a patch there is covered."""
    down, across = (
        abs((np.arange(side) + 0.5) / side - (np.arange(PATCHES)[:, None] + 0.5) / PATCHES) < 1.3 / PATCHES
        for side in image.shape[:2]
    )
    masks = (down[:, None, :, None] & across[None, :, None, :]).reshape(-1, *image.shape[:2])
    covered = np.where(masks[..., None], np.median(image).astype(np.uint8), image)
    whole = batched.logits(classifier.model, classifier.params, image[None])
    each = [batched.logits(classifier.model, classifier.params, part) for part in np.split(covered, PATCHES)]
    logits, label = np.concatenate([whole, *each]), int(whole.argmax())
    lead = logits[:, label] - np.delete(logits, label, axis=1).max(axis=1, initial=-1e9)
    return label, np.tensordot(lead[0] - lead[1:], masks, 1) / np.maximum(masks.sum(axis=0), 1)


def _filters(classifier: Classifier) -> dict[str, str] | None:
    """The first layer's kernel, if it looks at the image itself."""
    model = classifier.model
    for node in model.nodes(classifier.params):
        if isinstance(layer := node.layer, Edges):
            return {"name": node.name, "picture": _sheet(layer.kernel(1)[:, :, 0])}
        if isinstance(layer, Linear):
            kernel = node.params["kernel"]
            if not (isinstance(layer, Conv) or math.prod(node.input_shape) == math.prod(model.input_shape)):
                break
            tiles = np.reshape(kernel, kernel.shape if isinstance(layer, Conv) else (*model.input_shape, -1))
            return {"name": node.name, "picture": _sheet(np.asarray(tiles).mean(axis=2))}
    return None


def _activations(output: np.ndarray) -> str:
    if output.ndim == 3:
        return _sheet(output)
    values = output.ravel()
    return _png(_coloured(np.pad(values, (0, -len(values) % 64)).reshape(-1, 64)))


def _sheet(maps: np.ndarray) -> str:
    """The first maps of (H, W, count) side by side, 16 to a row."""
    tiles = _coloured(np.moveaxis(maps[..., :MAX_TILES], -1, 0))
    columns = min(len(tiles), 16)
    tiles = np.pad(tiles, ((0, -len(tiles) % columns), (0, 1), (0, 1), (0, 0)), constant_values=GUTTER)
    rows = tiles.reshape(-1, columns, *tiles.shape[1:]).swapaxes(1, 2)
    return _png(rows.reshape(-1, columns * tiles.shape[2], 3)[:-1, :-1])


def _coloured(values: np.ndarray) -> np.ndarray:
    """Black for zero, towards red above it and towards blue below it."""
    scaled = (values / (np.quantile(abs(values), 0.995) or abs(values).max() or 1)).clip(-1, 1)[..., None]
    return abs(scaled) * np.where(scaled > 0, RED, BLUE)


def _png(pixels: np.ndarray) -> str:
    return f"data:image/png;base64,{base64.b64encode(to_png(pixels.astype(np.uint8))).decode()}"
