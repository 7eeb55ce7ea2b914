"""One image's way forward and back through a model."""

from typing import NamedTuple

import jax
import numpy as np

from jaxdigits.gradients.compare import as_float64, exactly
from jaxdigits.gradients.diagnosis import relative_error
from jaxdigits.gradients.traces import both_traces
from jaxdigits.nn.model import Model, abstract_params
from jaxdigits.nn.objective import Targets, cross_entropy, penalty
from jaxdigits.nn.params import Params, flatten


class Gradient(NamedTuple):
    """One gradient, found both ways."""

    manual: np.ndarray
    auto: np.ndarray

    @property
    def error(self) -> float:
        return relative_error(self.manual, self.auto)


class LayerTrace(NamedTuple):
    """One layer: its output, and the loss's gradients for its input ("dX") and its parameters."""

    name: str
    formula: str
    backward_formula: str
    output: np.ndarray
    gradients: dict[str, Gradient]


def explain(model: Model, params: Params, image: np.ndarray, label: int) -> list[LayerTrace]:
    """Each layer and then the loss, for one `image` (H, W, C) in evaluation mode, in float64."""
    labels = jax.device_put(np.array([label], np.int32))
    with exactly():
        params = as_float64(params)
        manual, auto = jax.device_get(both_traces(model, params, image[None], Targets(labels), None))
        value = np.asarray(cross_entropy(manual.values[-1], labels, 0.0) + penalty(model, params))
    manual_grads, auto_grads, traces = flatten(manual.grads), flatten(auto.grads), []
    for index, node in enumerate(model.nodes(abstract_params(model))):
        gradients = {"dX": Gradient(manual.dx[index][0], auto.dx[index][0])}
        for part in {} if node.ends else flatten(node.params):
            name = node.full_name(part)
            if node.layer.learns(part):
                gradients[f"d {part or 'params'}"] = Gradient(manual_grads[name], auto_grads[name])
        output = manual.values[index + 1][0]
        traces.append(LayerTrace(node.name, node.layer.formula, node.layer.backward_formula, output, gradients))
    formulas = "L = -log softmax(X)[label]", "dX = softmax(X) - onehot(label)"
    return [*traces, LayerTrace("loss", *formulas, value[0], {"dX": Gradient(manual.dx[-1][0], auto.dx[-1][0])})]
