"""The automatic twin of the manual trace: `jax.grad`, one layer at a time."""

import jax
from jax import Array

from jaxdigits.gradients.manual import Trace, backpropagate
from jaxdigits.nn.layer import Params, Weights
from jaxdigits.nn.model import Model, activations, stages
from jaxdigits.nn.objective import cross_entropy


@jax.jit
def both_traces(
    model: Model, params: Params, images: Array, labels: Array, key: Array | None, smoothing: Array | float
) -> tuple[Trace, Trace]:
    """The manual and the automatic way back through the model."""
    manual = backpropagate(model, params, images, labels, key, smoothing)
    values = activations(model, params, images, key)
    slopes = [jax.grad(lambda logits: cross_entropy(logits, labels, smoothing).mean())(values[-1])]
    grads = {}
    for stage, x in reversed(list(zip(stages(model, params, key), values, strict=False))):

        def linear_part(weights: Weights, x: Array) -> Array:
            return (stage.layer.forward(weights, x, stage.key) * slopes[0]).sum() + stage.layer.penalty(weights)  # noqa: B023

        grads[stage.name], dx = jax.grad(linear_part, argnums=(0, 1))(stage.params, x)
        slopes.insert(0, dx)
    return manual, Trace(values, slopes, {name: grads[name] for name in params})
