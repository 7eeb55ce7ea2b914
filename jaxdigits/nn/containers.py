"""The layers that hold other layers. A container's parameters are its children's, by name."""

from collections.abc import Sequence

import jax
from jax import Array

from jaxdigits.errors import InputError
from jaxdigits.nn.layer import Layer, Shape
from jaxdigits.nn.params import Params
from jaxdigits.nn.tree import backward_pass, forward_pass, walk


class Container(Layer):
    """What `Sequential` and `Residual` share. Passes over a model go through its children, and not its methods."""

    layers: Sequence[Layer]
    traced = ("layers",)

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if cls.__module__ != __name__ and "forward" in vars(cls):
            raise InputError(f"{cls.__name__} cannot replace a container's forward. Put a layer of your own inside it.")

    def __post_init__(self) -> None:
        if not all(isinstance(getattr(self, name), Sequence) for name in self.traced):
            raise InputError(f"{type(self).__name__} takes lists of layers, such as [Conv(8), ReLU()].")
        vars(self).update({name: tuple(getattr(self, name)) for name in self.traced})

    def __repr__(self) -> str:
        return f"{type(self).__name__}({sum(map(len, self.branches))} layers)"

    @property
    def branches(self) -> Sequence[Sequence[Layer]]:
        return [getattr(self, name) for name in self.traced]

    def output_shape(self, shape: Shape) -> Shape:
        nodes, ends = walk(self.branches, shape, {}, None, depth=1)
        first, *others = (nodes[end - 1].output_shape if end else shape for end in ends)
        if others and others != [first]:
            raise ValueError(
                f"its layers give {first} and its shortcut {others[0]}, so give the shortcut a Conv to match"
            )
        return first

    def init(self, key: Array, shape: Shape, scheme: str) -> Params:
        nodes, _ = walk(self.branches, shape, {}, key, depth=1)
        params = {
            node.name: node.layer.init(node.key, node.input_shape, scheme) for node in nodes if node.key is not None
        }
        return {name: weights for name, weights in params.items() if jax.tree.leaves(weights)}


class Sequential(Container):
    """`layers` applied in order, as one layer.

    >>> jd.Sequential([jd.Conv(8), jd.ReLU()]).output_shape((28, 28, 1))
    (26, 26, 8)
    """

    formula = "Y = fₙ(… f₁(X))"
    backward_formula = "dX = f₁'(… fₙ'(dY))"

    def forward(self, params: Params, x: Array, key: Array | None) -> Array:
        """Y = fₙ(… f₂(f₁(X)))"""
        nodes, _ = walk(self.branches, x.shape[1:], params, key, depth=1)
        return forward_pass(nodes, x)[-1]

    def backward(self, params: Params, x: Array, dy: Array, key: Array | None) -> tuple[Array, Params]:
        """Each layer's dX is the dY of the one before it. The gradients include those of the layers' penalties."""
        nodes, (end,) = walk(self.branches, x.shape[1:], params, key, depth=1)
        cotangents, grads = backward_pass(nodes, forward_pass(nodes, x), {end: dy})
        return cotangents[0], grads


class Residual(Container):
    """The sum of two sequences of layers on one input. An empty `shortcut` passes that input on.

    The shortcut's layers are numbered after the others: "conv3" follows two convolutions in `layers`.

    >>> jd.Residual([jd.Conv(8, 3, "same", stride=2)], [jd.Conv(8, 1, stride=2)]).output_shape((28, 28, 1))
    (14, 14, 8)
    """

    shortcut: Sequence[Layer] = ()
    traced = ("layers", "shortcut")  # type: ignore[assignment]
    formula = "Y = f(X) + s(X)"
    backward_formula = "dX = f'(dY) + s'(dY)"

    def forward(self, params: Params, x: Array, key: Array | None) -> Array:
        """Y = f(X) + s(X), for the layers f and the shortcut s"""
        nodes, (main, shortcut) = walk(self.branches, x.shape[1:], params, key, depth=1)
        values = forward_pass(nodes, x)
        return values[main] + values[shortcut]

    def backward(self, params: Params, x: Array, dy: Array, key: Array | None) -> tuple[Array, Params]:
        """A sum hands dY to both of its terms. X is read by both, so dX is the sum of what they hand back."""
        nodes, (main, shortcut) = walk(self.branches, x.shape[1:], params, key, depth=1)
        both = {main: dy, shortcut: dy} if main != shortcut else {main: 2 * dy}
        cotangents, grads = backward_pass(nodes, forward_pass(nodes, x), both)
        return cotangents[0], grads
