"""The backward pass with all that it finds on the way, by hand and by autodiff."""

from collections.abc import Callable
from typing import NamedTuple

import jax
from jax import Array

from jaxdigits.gradients import manual
from jaxdigits.nn.model import Model, activations
from jaxdigits.nn.objective import Targets, mean_cross_entropy
from jaxdigits.nn.params import Params, Weights
from jaxdigits.nn.tree import Node, backward_pass, layer_backward


class Trace(NamedTuple):
    """`values` are the input and each layer's output. `dx` has each layer's gradient for its input, then the loss's."""

    values: list[Array]
    dx: list[Array]
    grads: Params


@jax.jit
def both_traces(
    model: Model, params: Params, images: Array, targets: Targets, key: Array | None
) -> tuple[Trace, Trace]:
    """The manual trace and the automatic one."""
    nodes, values = model.nodes(params, key), activations(model, params, images, key)

    def trace(backward: Callable[[Node, Array, Array], tuple[Array, Weights]], dy: Array) -> Trace:
        cotangents, grads = backward_pass(nodes, values, {len(nodes): dy}, backward)
        dx = [backward(node, values[node.source], cotangents[number])[0] for number, node in enumerate(nodes, 1)]
        return Trace(values, [*dx, dy], grads)

    automatic = jax.grad(mean_cross_entropy)(values[-1], targets)
    by_hand = manual.cross_entropy_backward(values[-1], targets)
    return trace(layer_backward, by_hand), trace(_autodiff_backward, automatic)


def _autodiff_backward(node: Node, x: Array, dy: Array) -> tuple[Array, Weights]:
    def weighted_output(x: Array, params: Weights) -> Array:
        return (node.layer.forward(params, x, node.key) * dy).sum() + node.layer.penalty(params)

    return jax.grad(weighted_output, argnums=(0, 1))(x, node.params)
