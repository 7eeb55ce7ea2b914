"""Bring pixels to a model's size and channels. Training and inference both go through here."""

import numpy as np
from PIL import Image

from jaxdigits.data.aligned import aligned_empty
from jaxdigits.errors import InputError

type Shape = tuple[int, ...]
MAX_KEPT_SIDE = 64
REDUCED_SIDE = 48
MIN_SIDE = 8
SHEET_PIXELS = 2**16


def as_picture(image: np.ndarray) -> Image.Image:
    """A uint8 image (H, W, C) to look at: RGB if it has three channels or more, and otherwise grey."""
    return Image.fromarray(image[..., :3] if image.shape[2] >= 3 else image[..., 0])


def resize_image(image: np.ndarray, shape: Shape) -> np.ndarray:
    """Stretch a uint8 image (H, W, C) to `shape` with antialiasing, so that nothing is cropped away."""
    height, width, channels = shape
    if image.shape == shape:
        return image
    if not {image.shape[2], channels} <= {1, 3}:
        raise InputError(f"Images of shape {image.shape} cannot be fitted to {shape}: only grey and RGB convert.")
    picture = as_picture(image).resize((width, height), Image.Resampling.BILINEAR, reducing_gap=3)
    return np.asarray(picture.convert("L" if channels == 1 else "RGB")).reshape(shape)


def resize_images(images: np.ndarray, shape: Shape) -> np.ndarray:
    """`resize_image` for each of (N, H, W, C)."""
    if images.shape[1:] == shape:
        return images
    if images.shape[1:3] == shape[:2] and {images.shape[3], shape[2]} == {1, 3}:
        fitted, step = aligned_empty((len(images), *shape), np.uint8), -(-SHEET_PIXELS // (shape[0] * shape[1]))
        for start in range(0, len(images), step):  # only the channels change, so many convert as one picture
            sheet = images[start : start + step].reshape(-1, *images.shape[2:])
            fitted[start : start + step] = resize_image(sheet, (*sheet.shape[:2], shape[2])).reshape(-1, *shape)
        return fitted
    return np.fromiter((resize_image(image, shape) for image in images), np.dtype((np.uint8, shape)), len(images))


def working_size(sizes: np.ndarray) -> tuple[int, int]:
    """The (height, width) to train at, for images of `sizes` (N, 2): their own if that is one small size."""
    if (sizes == sizes[0]).all() and sizes.max() <= MAX_KEPT_SIDE:
        return int(sizes[0, 0]), int(sizes[0, 1])
    typical = np.median(sizes, axis=0)
    scaled = typical * min(1, REDUCED_SIDE / typical.max())
    height, width = (max(MIN_SIDE, 4 * round(side / 4)) for side in scaled)
    return height, width
