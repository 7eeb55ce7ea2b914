"""How a convolution is cut into tiles, and which method computes them."""

import itertools
import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from jaxdigits.tuned.layouts import Shape
from jaxdigits.tuned.products import PANEL, efficiency

# Orders of the axes of (N, H, W, C). Few channels fill no vector, so planes have the batch innermost.
ROWS, PLANES = (1, 2, 0, 3), (1, 3, 2, 0)
FEW_CHANNELS, NARROW = 4, 31  # the most channels for patches, and the most filters for which these give planes
COPY = 8  # of a value in the cache, in multiplications
POINTS = np.array([0, 1, -1, 2, -2, 0.5, -0.5])  # more interpolation points would cost float32 accuracy


class Axis(NamedTuple):
    """One spatial axis of a tiled convolution or of a pool. `margin` is the padding before the first input."""

    inputs: int
    outputs: int
    kernel: int
    margin: int
    tile: int
    stride: int = 1  # with any other, a tile is one output
    dilation: int = 1  # of the input, as in a transposed convolution

    @property
    def span(self) -> int:
        """The inputs that one tile reads."""
        return self.tile + self.kernel - 1

    @property
    def tiles(self) -> int:
        return -(-self.outputs // self.tile)

    def places(self, count: int) -> np.ndarray:
        """(count, tiles): where each tile's first `count` reads lie, with the padding outside the input's range."""
        return np.arange(count)[:, None] + self.tile * self.stride * np.arange(self.tiles) - self.margin

    def slide(self, matrix: np.ndarray) -> np.ndarray:
        """`matrix` applied at every tile of the zero-padded input: (matrix rows x tiles, inputs)."""
        reads = self.places(matrix.shape[1])[..., None] == self.dilation * np.arange(self.inputs)
        return np.tensordot(matrix, reads, 1).reshape(-1, self.inputs)

    def evaluate(self, terms: int) -> np.ndarray:
        """The values of a polynomial of `terms` coefficients at span - 1 points and at infinity."""
        return np.vstack([np.vander(POINTS[: self.span - 1], terms, increasing=True), np.eye(terms)[-1]])

    def winograd_in(self) -> np.ndarray:
        return self.slide(np.linalg.inv(self.evaluate(self.span)).T.round(12))

    def winograd_out(self) -> np.ndarray:
        return self._replace(inputs=self.outputs, margin=0, dilation=1).slide(self.evaluate(self.tile)).T

    def patch_in(self) -> np.ndarray:
        return self.slide(np.eye(self.span))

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
    rows: bool = False  # whether Winograd's method works on rows

    def __str__(self) -> str:
        method = f"Winograd's method on {self.down.tile}x{self.across.tile} tiles" if self.winograd else "patches"
        return method + ", with the max pool after it" * (self.pool > 1)

    def for_images(self, images: int) -> Plan:
        """In the faster layout. A product's width is that of the channels in rows, and of all tiles in planes.

        In planes the maps are the right factor, which the library copies first. That counts with few channels.
        """
        tiles = self.down.tiles * self.across.tiles * images
        rows = 1 / efficiency(self.channels) + 1 / efficiency(self.filters)
        planes = (2 + COPY / self.channels + COPY / self.filters) / efficiency(tiles)
        planes += (images < 32) + 0.1  # with few images, its rows are short too
        return self._replace(rows=self.winograd and self.channels >= PANEL and rows < planes)

    @property
    def takes(self) -> Shape:
        """The order of the input's axes."""
        return ROWS if self.rows else PLANES

    @property
    def gives(self) -> Shape:
        """The order of the output's axes."""
        return self.takes if self.winograd or self.pool > 1 or self.filters <= NARROW else ROWS

    @property
    def planes(self) -> int:
        """The channels of transformed planes, with zeros up to a whole panel if few are missing."""
        missing = -self.channels % PANEL
        return self.channels + missing * (self.winograd and missing * 4 <= self.channels)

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


def plan(down: Axis, across: Axis, channels: int, filters: int, pool: int) -> Plan:
    """The cheapest plan. Outputs that the pool would drop are left out."""
    down, across = (axis._replace(outputs=axis.outputs // pool * pool, tile=pool) for axis in (down, across))
    patches = Plan(down, across, channels, filters, pool, winograd=False)
    return _cheapest(patches) if down.stride == across.stride == 1 else patches


@lru_cache(256)
def _cheapest(patches: Plan) -> Plan:
    tilings = [[axis._replace(tile=tile) for tile in range(1, len(POINTS) + 3 - axis.kernel)] for axis in patches[:2]]
    options = [
        patches._replace(down=down, across=across, winograd=True) for down, across in itertools.product(*tilings)
    ]
    return min(options, key=lambda option: option.cost) if options and patches.channels > FEW_CHANNELS else patches
