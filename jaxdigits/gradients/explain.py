"""One image's way forward and back through a model."""

from typing import NamedTuple

import jax
import numpy as np

from jaxdigits.gradients.automatic import both_traces
from jaxdigits.gradients.compare import as_float64, exactly
from jaxdigits.gradients.diagnosis import relative_error
from jaxdigits.nn.layer import Params
from jaxdigits.nn.model import Model, param_shapes
from jaxdigits.nn.objective import cross_entropy, penalty


class Gradient(NamedTuple):
    """One gradient, found both ways."""

    manual: np.ndarray
    auto: np.ndarray

    @property
    def error(self) -> float:
        return relative_error(self.manual, self.auto)


class Passage(NamedTuple):
    """One layer: its output, and the loss's gradients for its input ("dX") and its parameters."""

    name: str
    formula: str
    backward_formula: str
    output: np.ndarray
    gradients: dict[str, Gradient]


def explain(model: Model, params: Params, image: np.ndarray, label: int) -> list[Passage]:
    """Each layer and then the loss, for one `image` (H, W, C) in evaluation mode, in float64."""
    labels = jax.device_put(np.array([label], np.int32))
    with exactly():
        params = as_float64(params)
        manual, auto = jax.device_get(both_traces(model, params, image[None], labels, None, 0.0))
        value = np.asarray(cross_entropy(manual.values[-1], labels, 0.0) + penalty(model, params))
    outputs = [*manual.values[1:], value]
    steps = [
        (name, layer.formula, layer.backward_formula) for name, layer in zip(model.names, model.layers, strict=True)
    ]
    steps.append(("loss", "L = -log softmax(X)[label]", "dX = softmax(X) - onehot(label)"))
    learned, passages = param_shapes(model), []
    for index, (name, formula, backward_formula) in enumerate(steps):
        gradients = {"dX": Gradient(manual.slopes[index][0], auto.slopes[index][0])}
        for part in learned.get(name, {}):
            gradients[f"d {part}"] = Gradient(np.asarray(manual.grads[name][part]), np.asarray(auto.grads[name][part]))
        passages.append(Passage(name, formula, backward_formula, outputs[index][0], gradients))
    return passages
