"""Random changes to training images, made on the device inside the compiled step."""

import math
from dataclasses import dataclass
from numbers import Real

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxdigits.errors import SettingError
from jaxdigits.nn.noise import uniform
from jaxdigits.tuned.gathers import resample

WARP_KNOTS = 4
SHARE_OF_SIDE = "a share of the image's side, from 0 to under 1 (2 pixels of 32 are 2 / 32)"
UNITS = {
    "shift": SHARE_OF_SIDE,
    "rotate": "an angle from 0 to 180 degrees",
    "scale": "a relative change of size, from 0 to under 1 (0.1 gives factors from 0.9 to 1.1)",
    "shear": "a slope, from 0 to under 1 (0.18 is about 10 degrees)",
    "warp": SHARE_OF_SIDE,
    "erase": SHARE_OF_SIDE,
}


@dataclass(frozen=True, repr=False)
class Augmentation:
    """Random changes to images (N, H, W, C), by their largest sizes.

    `shift`, `warp` and `erase` are shares of the image's side, so 2 pixels of 32 are `shift=2 / 32`. `warp` bends
    the image smoothly, and `erase` is the side of a rectangle set to the image's mean. `rotate` is in degrees.
    `scale=0.1` stretches each axis by its own factor from 0.9 to 1.1, and `shear` is a slope. `mirror` and `invert`
    each change half of the images. `nearest` reads the nearest pixel and not a blend, so a shifted image stays sharp.

    >>> jd.Augmentation(shift=2 / 28, rotate=10)(jax.random.key(0), images / 255).shape
    (4, 28, 28, 1)
    """

    shift: float = 0.0
    rotate: float = 0.0
    scale: float = 0.0
    shear: float = 0.0
    warp: float = 0.0
    erase: float = 0.0
    mirror: bool = False
    invert: bool = False
    nearest: bool = False

    def __post_init__(self) -> None:
        for name, unit in UNITS.items():
            size = getattr(self, name)
            if not (isinstance(size, Real) and float(size) >= 0 and (size <= 180 if name == "rotate" else size < 1)):
                raise SettingError(f"The augmentation's {name} is {unit}, so it cannot be {size!r}.")
        for name in ("mirror", "invert", "nearest"):
            if (switch := getattr(self, name)) not in (True, False):
                raise SettingError(f"The augmentation's {name} is True or False, not {switch!r}.")

    def __repr__(self) -> str:
        return f"Augmentation({', '.join(f'{name}={value!r}' for name, value in vars(self).items() if value)})"

    def __call__(self, key: Array, images: Array) -> Array:
        """Change float images (N, H, W, C), each in its own way."""
        count, height, width, _ = images.shape
        numbers = uniform(key, (10 + 2 * WARP_KNOTS**2, count, 1, 1), -1, 1)
        down = np.arange(height, dtype=np.float32).reshape(1, -1, 1) - (height - 1) / 2
        across = np.arange(width, dtype=np.float32).reshape(1, 1, -1) - (width - 1) / 2
        if self.shift or self.rotate or self.scale or self.shear or self.warp or self.mirror:
            images = resample(images, *self._sources(numbers, down, across))
        if self.invert:
            images = jnp.where(numbers[7, ..., None] > 0, 1 - images, images)
        if self.erase:
            inside = jnp.maximum(abs(2 * down / height - numbers[8]), abs(2 * across / width - numbers[9])) < self.erase
            images = jnp.where(inside[..., None], images.mean(axis=(1, 2), keepdims=True), images)
        return images

    def _sources(self, numbers: Array, down: np.ndarray, across: np.ndarray) -> tuple[Array, Array]:
        """The row and column (N, H, W) that each pixel is read from."""
        height, width = down.size, across.size
        angle = math.radians(self.rotate) * numbers[0]
        y = down * (1 + self.scale * numbers[1])
        x = across * (1 + self.scale * numbers[2]) + down * self.shear * numbers[3]
        x = jnp.where(bool(self.mirror) & (numbers[4] > 0), -x, x)
        rows = y * jnp.cos(angle) - x * jnp.sin(angle) + height * self.shift * numbers[5] + (height - 1) / 2
        columns = y * jnp.sin(angle) + x * jnp.cos(angle) + width * self.shift * numbers[6] + (width - 1) / 2
        if self.warp:
            knots = self.warp * numbers[10:].reshape(2, WARP_KNOTS, WARP_KNOTS, -1)
            bend = jnp.einsum("aijn,hi,wj->anhw", knots, _interpolation(height), _interpolation(width))
            rows, columns = rows + height * bend[0], columns + width * bend[1]
        return (jnp.rint(rows), jnp.rint(columns)) if self.nearest else (rows, columns)


def _interpolation(length: int) -> np.ndarray:
    """(length, knots): the weights of linear interpolation between evenly spaced knots."""
    distance = np.subtract.outer(np.linspace(0, WARP_KNOTS - 1, length), np.arange(WARP_KNOTS))
    return np.maximum(1 - abs(distance), 0).astype(np.float32)
