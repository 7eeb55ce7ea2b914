"""The tuned pass over a model's nodes. A layer that has no kernel here, a subclass too, runs its own `forward`."""

import math
import operator
from collections import Counter
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import jax
from jax import Array
from jax.ad_checkpoint import checkpoint_name

from jaxdigits.nn.activations import ACTIVATIONS, ReLU
from jaxdigits.nn.dropout import Dropout
from jaxdigits.nn.layer import Shape
from jaxdigits.nn.linear import Conv, Dense
from jaxdigits.nn.normalization import BatchNorm, GroupNorm, LayerNorm
from jaxdigits.nn.pooling import AvgPool, GlobalAvgPool, MaxPool
from jaxdigits.nn.tree import Node, node_output
from jaxdigits.tuned.convolution import convolve
from jaxdigits.tuned.elementwise import Moments, along, batch_moments, dropout, example_norm, normalize, relu
from jaxdigits.tuned.plans import PLANES, ROWS, Plan, plan
from jaxdigits.tuned.pooling import MAX_POOL, avg_pool, max_pool
from jaxdigits.tuned.products import product
from jaxdigits.tuned.rows import KEPT, barrier, rearrange

ANY_LAYOUT = {*ACTIVATIONS.values(), Dropout, BatchNorm, LayerNorm, GroupNorm}

type Values = dict[int, Array]  # numbered as a `Node` numbers them


class Step(NamedTuple):
    """A node that gives the value `number`. A layout is an order of the axes (N, H, W, C).

    It reads each of its `inputs`, which maps a value's number to its layout, in the layout `takes`.
    """

    node: Node
    number: int
    inputs: tuple[tuple[int, Shape], ...]
    takes: Shape
    gives: Shape
    plan: Plan | None = None
    fused: bool = False  # a pool that its convolution has done already
    moments: Moments | None = None  # of the whole batch, for batch normalisation of a block

    @property
    def channels(self) -> int:
        """The axis that holds them."""
        return self.takes.index(max(self.takes))


def lay_out(nodes: Sequence[Node]) -> list[Step]:
    """Choose each convolution's plan and each value's layout."""
    steps: list[Step] = []
    layouts, pools = [tuple(range(4))], _fused_pools(nodes)
    for number, node in enumerate(nodes, 1):
        inputs = tuple((source, layouts[source]) for source in node.ends or [node.source])
        layer, found, how, fused = node.layer, inputs[0][1], None, number in pools.values()
        takes, gives = tuple(range(len(node.input_shape) + 1)), tuple(range(len(node.output_shape) + 1))
        if type(layer) is Conv:
            how = plan(layer, node.input_shape, 2 if number in pools else 1)
            takes, gives = how.takes, how.gives
        elif node.ends or fused or type(layer) in ANY_LAYOUT:
            takes = gives = found
        elif type(layer) is GlobalAvgPool:
            takes, gives = found, (0, 1) if found.index(0) < found.index(3) else (1, 0)
        elif (type(layer) is MaxPool or type(layer) is AvgPool) and layer.size <= MAX_POOL:
            takes = gives = PLANES if type(layer) is AvgPool and found == PLANES else ROWS
        steps.append(Step(node, number, inputs, takes, gives, how, fused))
        layouts.append(gives)
    return steps


def footprint(steps: Sequence[Step]) -> int:
    """The floats for each image in the largest temporary."""
    shapes = [shape for step in steps for shape in (step.node.input_shape, step.node.output_shape)]
    return max([*map(math.prod, shapes), *(step.plan.footprint for step in steps if step.plan)])


def forward(steps: Sequence[Step], images: Array, precision: str, first: Array | int = 0) -> Array:
    """The last step's output (N, ...) for float `images`, which are a batch's examples from index `first` on."""
    return result(steps, run(steps, {0: images}, precision, first))


def result(steps: Sequence[Step], values: Values) -> Array:
    """The last step's value, with its axes in their usual order."""
    return rearrange(values[steps[-1].number], steps[-1].gives, tuple(sorted(steps[-1].gives)))


def run(steps: Sequence[Step], values: Values, precision: str, first: Array | int) -> Values:
    """`values`, and those that the steps give."""
    values = dict(values)
    for step in steps:
        with jax.named_scope(step.node.name):
            x = reduce(operator.add, (rearrange(values[source], found, step.takes) for source, found in step.inputs))
            values[step.number] = x if step.node.ends or step.fused else _layer(step, x, precision, first)
    return values


def _layer(step: Step, x: Array, precision: str, first: Array | int) -> Array:
    layer, params, key = step.node.layer, step.node.params, step.node.key
    if step.plan:
        x = checkpoint_name(convolve(x, params["kernel"], step.plan, precision), KEPT)
        return x + along(params["bias"], x, step.gives.index(3)) if type(layer) is Conv and layer.bias else x
    if type(layer) is Dense:
        return layer.add_bias(params, checkpoint_name(product(x, params["kernel"], precision), KEPT))
    if type(layer) is MaxPool and layer.size <= MAX_POOL:
        return max_pool(x, layer.size)
    if type(layer) is AvgPool and layer.size <= MAX_POOL:
        return avg_pool(x, layer.size, step.takes)
    if type(layer) is GlobalAvgPool:
        return barrier(x).mean((step.takes.index(1), step.takes.index(2)))
    if type(layer) is ReLU:
        return relu(x)
    if type(layer) is Dropout and key is not None:
        return dropout(layer, key, x, step.takes, first)
    if type(layer) is BatchNorm:
        x = barrier(x)
        found = step.moments or (layer.stored_moments(params) if key is None else batch_moments(x, step.channels))
        return normalize(params, x, step.channels, found, layer.epsilon)
    if type(layer) is LayerNorm or type(layer) is GroupNorm:
        return example_norm(layer, params, barrier(x), step.takes)
    return (
        layer.forward(params, x, key) if type(layer) in ANY_LAYOUT else node_output(step.node._replace(source=0), [x])
    )


def _fused_pools(nodes: Sequence[Node]) -> dict[int, int]:
    """Maps the number of each convolution's value to that of the 2x2 max pool that is fused into it.

    A maximum commutes with the bias and with ReLU, which are four times cheaper after it.
    """
    reads = Counter(source for node in nodes for source in node.ends or [node.source])
    pools = {}
    for number, node in enumerate(nodes, 1):
        if type(node.layer) is MaxPool and node.layer.size == 2:
            source = node.source
            while source and reads[source] == 1 and type(nodes[source - 1].layer) is ReLU:
                source = nodes[source - 1].source
            if source and reads[source] == 1 and type(conv := nodes[source - 1].layer) is Conv and conv.stride == 1:
                pools[source] = number
    return pools
