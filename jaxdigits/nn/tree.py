"""The tree of layers. `walk` lays it out as a list of nodes, so that every pass over a model is a plain loop."""

import operator
from collections import Counter
from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxdigits.errors import InputError
from jaxdigits.nn.layer import Layer, Shape
from jaxdigits.nn.params import Params, Path, Weights, flatten, with_entry, with_leaves


class Node(NamedTuple):
    """A layer in its place, with its parameters and its key.

    Values are numbered: 0 is the input, and n + 1 the output of node n. A layer reads the value `source`. A container
    comes after the layers within it, and its output is the sum of the values `ends`.
    """

    path: Path
    layer: Layer
    params: Weights
    key: Array | None
    input_shape: Shape
    output_shape: Shape
    source: int
    ends: tuple[int, ...] = ()

    @property
    def name(self) -> str:
        """Such as "conv1" or "residual2/conv1"."""
        return "/".join(self.path)

    def full_name(self, array: str) -> str:
        """The name in the model of one of the layer's arrays, whose own name is empty if it is the whole tree."""
        return f"{self.name}/{array}".removesuffix("/")


class ShapeError(InputError):
    """A layer does not fit its input. The arguments are its path, that shape and the cause."""

    def __str__(self) -> str:
        path, shape, cause = self.args
        return f"Layer {'/'.join(path)}, whose input has shape {shape}: {cause}."


def walk(
    branches: Sequence[Sequence[Layer]], shape: Shape, params: Params, key: Array | None, depth: float = float("inf")
) -> tuple[list[Node], tuple[int, ...]]:
    """The nodes of branches that share an input of `shape`, and the number of each branch's last value.

    Containers are opened down to `depth`. Siblings are named by kind and count, and each gets a key of its own.
    """
    nodes: list[Node] = []

    def visit(branches: Sequence[Sequence[Layer]], parent: Node) -> tuple[int, ...]:
        total, seen, ends = sum(map(len, branches)), Counter[str](), []
        keys = None if parent.key is None else jax.random.split(parent.key, total)
        for branch in branches:
            source, shape = parent.source, parent.input_shape
            for layer in branch:
                if not isinstance(layer, Layer):
                    raise InputError(f"{layer!r} is not a layer. Pass instances, such as ReLU().")
                key = None if keys is None else keys[seen.total()]
                seen[layer.kind] += 1
                path = (*parent.path, name := f"{layer.kind}{seen[layer.kind]}")
                after = _output_shape(layer, shape, path)
                node = Node(path, layer, parent.params.get(name, {}), key, shape, after, source)
                opened = layer.branches and len(path) < depth
                nodes.append(node._replace(ends=visit(layer.branches, node)) if opened else node)
                source, shape = len(nodes), after
            ends.append(source)
        return tuple(ends)

    return nodes, visit(branches, Node((), Layer(), params, key, shape, shape, 0))


def forward_pass(nodes: Sequence[Node], x: Array) -> list[Array]:
    """Every value: the batch `x`, and then each node's output."""
    return forward_with_state(nodes, x)[0]


def forward_with_state(nodes: Sequence[Node], x: Array) -> tuple[list[Array], dict[str, Array]]:
    """Every value, and by name the arrays of the layers' state after this batch."""
    values, states = [x], {}
    for node in nodes:
        y, states[node.name] = _run(node, values)
        values.append(y)
    return values, flatten(states)


def node_output(node: Node, values: Sequence[Array]) -> Array:
    """One node's output, given the `values` of all nodes before it."""
    return _run(node, values)[0]


def _run(node: Node, values: Sequence[Array]) -> tuple[Array, dict[str, Weights]]:
    with jax.named_scope(node.name):
        if node.ends:
            return reduce(operator.add, (values[end] for end in node.ends)), {}
        y, state = node.layer.forward_with_state(node.params, x := values[node.source], node.key)
    if y.shape[1:] != node.output_shape:
        raise InputError(f"Layer {node.name} gave shape {y.shape[1:]}, but its output_shape is {node.output_shape}.")
    return y.astype(x.dtype), state


def layer_backward(node: Node, x: Array, dy: Array) -> tuple[Array, Weights]:
    """The layer's own `backward`, checked, with the gradient of its penalty added and zeros for its statistics."""
    try:
        with jax.named_scope(node.name):
            dx, grads = node.layer.backward(node.params, x, dy, node.key)
    except jax.errors.TracerArrayConversionError as error:
        raise InputError(f"The backward method of {node.name} calls NumPy. A layer must use jax.numpy.") from error
    grads = node.layer.with_zeros(grads, node.params)
    found, expected = (jax.tree.map(jnp.shape, tree) for tree in ((dx, grads), (x, node.params)))
    if found != expected:
        raise InputError(f"The backward method of {node.name} returned shapes {found}, not {expected}.")
    own, penalty = flatten(grads), flatten(node.layer.penalty_backward(node.params))
    return dx, with_leaves(grads, {name: own[name] + penalty[name] for name in penalty})


def backward_pass(
    nodes: Sequence[Node],
    values: Sequence[Array],
    cotangents: dict[int, Array],
    backward: Callable[[Node, Array, Array], tuple[Array, Weights]] = layer_backward,
) -> tuple[dict[int, Array], Params]:
    """The chain rule, from the `cotangents` of the last values to those of all, and to the parameters' gradients.

    A value that is read twice gets the sum of what comes back.
    """
    cotangents = dict(cotangents)
    grads: Params = {}

    def add(number: int, cotangent: Array) -> None:
        cotangents[number] = cotangents[number] + cotangent if number in cotangents else cotangent

    for number, node in reversed(list(enumerate(nodes, 1))):
        for end in node.ends:
            add(end, cotangents[number])
        if not node.ends:
            dx, own = backward(node, values[node.source], cotangents[number].astype(values[number].dtype))
            add(node.source, dx)
            grads = with_entry(grads, node.path, own) if jax.tree.leaves(own) else grads
    return cotangents, grads


def _output_shape(layer: Layer, shape: Shape, path: Path) -> Shape:
    try:
        return tuple(layer.output_shape(shape))
    except ShapeError as error:
        raise ShapeError((*path, *error.args[0]), *error.args[1:]) from None
    except InputError:
        raise
    except ValueError as error:
        raise ShapeError(path, shape, str(error)) from None
