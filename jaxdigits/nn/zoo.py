"""The built-in layers and the named networks."""

from collections.abc import Sequence
from typing import NamedTuple

from jaxdigits.errors import check_choice
from jaxdigits.nn.activations import ACTIVATIONS, GELU, ReLU
from jaxdigits.nn.containers import Residual, Sequential
from jaxdigits.nn.dropout import Dropout
from jaxdigits.nn.edges import Edges
from jaxdigits.nn.edits import with_activation, with_classes, with_hidden
from jaxdigits.nn.layer import Layer, Shape
from jaxdigits.nn.linear import Conv, Dense
from jaxdigits.nn.model import Model
from jaxdigits.nn.normalization import BatchNorm, GroupNorm, LayerNorm, Standardize
from jaxdigits.nn.pooling import AvgPool, Flatten, GlobalAvgPool, MaxPool

LAYERS = (
    *(Dense, Conv, Edges, MaxPool, AvgPool, GlobalAvgPool, Flatten, Dropout, Sequential, Residual),
    *(BatchNorm, LayerNorm, GroupNorm, Standardize, *ACTIVATIONS.values()),
)


class Network(NamedTuple):
    summary: str
    input_shape: Shape
    layers: Sequence[Layer]


def pooled(conv: Conv | Edges) -> list[Layer]:
    return [conv, ReLU(), MaxPool()]


def normalized(filters: int, size: int = 3, *, same: bool = True, pool: bool = False) -> list[Layer]:
    """A convolution with batch normalisation, which makes its bias redundant. Pooling first saves work."""
    return [Conv(filters, size, "same" if same else "valid", bias=False), *[MaxPool()] * pool, BatchNorm(), ReLU()]


def residual(filters: int, stride: int = 1) -> list[Layer]:
    """ResNet's basic block. With a stride, its shortcut is a 1x1 convolution."""
    first, second = Conv(filters, 3, "same", stride, bias=False), Conv(filters, 3, "same", bias=False)
    shortcut = [Conv(filters, 1, "same", stride, bias=False), BatchNorm()] if stride > 1 else []
    return [Residual([first, BatchNorm(), ReLU(), second, BatchNorm()], shortcut), ReLU()]


# fmt: off
NETWORKS = {
    "mlp": Network("Reference: one hidden layer of 10", (28, 28, 1), [
        Flatten(), Dense(10), ReLU(), Dense(10),
    ]),
    "lenet": Network("Reference: LeNet", (28, 28, 1), [
        *pooled(Conv(16, 5)), *pooled(Conv(32, 5)),
        Flatten(), Dense(256), ReLU(), Dense(10),
    ]),
    "svhn-cnn": Network("Reference: four convolutions with dropout", (32, 32, 3), [
        Conv(32, 3, "same"), ReLU(), *pooled(Conv(32, 3, "same")), Dropout(0.25),
        Conv(64, 3, "same"), ReLU(), *pooled(Conv(64, 3, "same")), Dropout(0.25),
        Flatten(), Dense(512, l2=1e-4), ReLU(), Dropout(0.5), Dense(10, l2=1e-4),
    ]),
    "face-cnn": Network("Reference: three convolutions", (48, 48, 3), [
        *pooled(Conv(6, 5, "same")), *pooled(Conv(16, 5, "same")), *pooled(Conv(64, 3)),
        Flatten(), Dense(128), ReLU(), Dropout(0.5), Dense(7),
    ]),
    "resnet": Network("ResNet-8", (32, 32, 3), [
        *normalized(16), *residual(16), *residual(32, stride=2), *residual(64, stride=2),
        GlobalAvgPool(), Dense(10),
    ]),
    "mnist-small": Network("Edge filters and one convolution", (28, 28, 1), [
        *pooled(Edges()), *pooled(Conv(32, 4)),
        Flatten(), Dense(96), GELU(), Dense(10),
    ]),
    "mnist-large": Network("Five convolutions with batch normalisation", (28, 28, 1), [
        *normalized(32, 5, same=False, pool=True), *normalized(48), *normalized(64, pool=True),
        *normalized(96, same=False), *normalized(128, same=False),
        Flatten(), Dense(10),
    ]),
    "svhn-small": Network("Edge filters and three convolutions with batch normalisation, on grey", (32, 32, 1), [
        Standardize(), *pooled(Edges(size=5)), *normalized(32, same=False, pool=True),
        Conv(96, bias=False), BatchNorm(), GELU(), Conv(96, bias=False), BatchNorm(), GELU(),
        Flatten(), Dense(10),
    ]),
    "svhn-large": Network("Five convolutions with batch normalisation", (32, 32, 3), [
        Standardize(), *normalized(32, 5, same=False, pool=True), *normalized(64, same=False),
        *normalized(96, pool=True), *normalized(160, same=False), *normalized(192),
        Flatten(), Dense(10),
    ]),
    "cifar-cnn": Network("Six convolutions with batch normalisation, and a global maximum", (32, 32, 3), [
        *normalized(64, 4, same=False, pool=True), *normalized(64, same=False), *normalized(192, pool=True),
        *normalized(192), *normalized(256, same=False), *normalized(256),
        MaxPool(4), Flatten(), Dense(10),
    ]),
    "face-small": Network("Two convolutions with batch normalisation, on grey", (48, 48, 1), [
        Standardize(), *normalized(32, 5, same=False, pool=True), *normalized(64, same=False, pool=True),
        Flatten(), Dropout(0.5), Dense(7),
    ]),
}
# fmt: on


def get_model(
    name: str,
    *,
    input_shape: Shape | None = None,
    classes: int | None = None,
    hidden: Sequence[int] | None = None,
    activation: str | None = None,
) -> Model:
    """A named network, optionally with another input (H, W, C), class count, hidden dense sizes or activation.

    >>> jd.get_model("lenet", classes=26)
    Model(28x28x1 to 26 classes, 10 layers)
    """
    check_choice("model", name, NETWORKS)
    model = Model(input_shape or NETWORKS[name].input_shape, NETWORKS[name].layers)
    return with_activation(with_hidden(with_classes(model, classes), hidden), activation)


def auto_model(shape: Shape) -> Model:
    """Convolutions that halve the image until it is under 8 pixels, and one more."""
    layers: list[Layer] = []
    height, width, _ = shape
    for filters in (32, 64, 64, 96):
        if pool := max(height, width) >= 8 and min(height, width) >= 2:
            height, width = height // 2, width // 2
        layers += normalized(filters, pool=pool)
        if not pool:
            break
    return Model(shape, [*layers, Flatten(), Dropout(0.1), Dense(2)])
