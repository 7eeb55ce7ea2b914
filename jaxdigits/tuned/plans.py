"""How a convolution is cut into tiles, and which method computes them."""

import itertools
import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from jaxdigits.nn.layer import Shape
from jaxdigits.nn.linear import Conv
from jaxdigits.tuned.products import PANEL

# Orders of the axes of (N, H, W, C). Few channels fill no vector, so they lie outermost, as planes.
ROWS, PLANES = (1, 2, 0, 3), (3, 1, 2, 0)
FEW_CHANNELS, NARROW = 4, 31  # the most channels for patches, and for planes
POINTS = np.array([0, 1, -1, 2, -2, 0.5, -0.5])  # more interpolation points would cost float32 accuracy


class Axis(NamedTuple):
    """One spatial axis of a tiled convolution."""

    inputs: int
    outputs: int
    kernel: int
    margin: int
    tile: int
    stride: int = 1  # with any other, a tile is one output

    @property
    def span(self) -> int:
        """The inputs that one tile reads."""
        return self.tile + self.kernel - 1

    @property
    def tiles(self) -> int:
        return -(-self.outputs // self.tile)

    def slide(self, matrix: np.ndarray, length: int, margin: int) -> np.ndarray:
        """`matrix` applied at every tile of an axis of `length`, zero-padded: (matrix rows x tiles, length)."""
        starts = self.tile * self.stride * np.arange(self.tiles) - margin
        reads = np.arange(matrix.shape[1])[:, None, None] + starts[:, None] == np.arange(length)
        return np.tensordot(matrix, reads, 1).reshape(-1, length)

    def evaluate(self, terms: int) -> np.ndarray:
        """The values of a polynomial of `terms` coefficients at span - 1 points and at infinity."""
        return np.vstack([np.vander(POINTS[: self.span - 1], terms, increasing=True), np.eye(terms)[-1]])

    def winograd_in(self) -> np.ndarray:
        return self.slide(np.linalg.inv(self.evaluate(self.span)).T.round(12), self.inputs, self.margin)

    def winograd_out(self) -> np.ndarray:
        return self.slide(self.evaluate(self.tile), self.outputs, 0).T

    def patch_in(self) -> np.ndarray:
        return self.slide(np.eye(self.span), self.inputs, self.margin)

    def spread(self) -> np.ndarray:
        """(tile, span, kernel): where each kernel element lies for each output of a tile."""
        return np.stack([np.eye(self.span, self.kernel, -shift) for shift in range(self.tile)])


class Plan(NamedTuple):
    """How one convolution is computed."""

    down: Axis
    across: Axis
    channels: int
    filters: int
    pool: int
    winograd: bool

    @property
    def takes(self) -> Shape:
        """The order of the input's axes."""
        return ROWS if self.winograd and self.channels > NARROW else PLANES

    @property
    def gives(self) -> Shape:
        """The order of the output's axes."""
        return self.takes if self.winograd or self.pool > 1 else ROWS

    @property
    def planes(self) -> int:
        """The channels of transformed planes, with zeros up to a whole panel if few are missing."""
        missing = -self.channels % PANEL
        return self.channels + missing * (self.winograd and missing * 5 <= self.channels)

    @property
    def points(self) -> int:
        """The rows of all tiles' patches."""
        return math.prod(axis.span * axis.tiles for axis in (self.down, self.across))

    @property
    def footprint(self) -> int:
        """The floats for each image in the largest temporary."""
        outputs = self.points if self.winograd else self.down.outputs * self.across.outputs
        return max(self.points * self.channels, outputs * self.filters)

    @property
    def cost(self) -> int:
        """Of Winograd's method: its products, and its transforms weighted for their memory traffic."""
        transforms = 2 * (self.down.span + self.across.span) * (self.channels + self.filters)
        return self.points * (self.channels * self.filters + transforms)


def plan(layer: Conv, shape: Shape, pool: int) -> Plan:
    """The cheapest plan for an input of `shape`. Outputs that the pool would drop are left out."""
    channels, outputs = shape[2], layer.output_shape(shape)
    down, across = (
        Axis(shape[i], outputs[i] // pool * pool, layer.window[i], layer.margins(shape)[i][0], pool, layer.stride)
        for i in (0, 1)
    )
    patches = Plan(down, across, channels, layer.filters, pool, winograd=False)
    return _cheapest(patches) if layer.stride == 1 else patches


@lru_cache(256)
def _cheapest(patches: Plan) -> Plan:
    tilings = [[axis._replace(tile=tile) for tile in range(1, len(POINTS) + 3 - axis.kernel)] for axis in patches[:2]]
    options = [
        patches._replace(down=down, across=across, winograd=True) for down, across in itertools.product(*tilings)
    ]
    return min(options, key=lambda option: option.cost) if options and patches.channels > FEW_CHANNELS else patches
