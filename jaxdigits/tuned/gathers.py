"""Reading images at computed places, in passes that vectorise on a CPU."""

import jax.numpy as jnp
from jax import Array

from jaxdigits.tuned.rows import barrier


def take(array: Array, index: Array) -> Array:
    """`array[index]` for indices (N,) that are in bounds."""
    rows = array.reshape(len(array), -1).at[index].get(mode="promise_in_bounds")
    return barrier(rows).reshape(len(index), *array.shape[1:])


def resample(images: Array, rows: Array, columns: Array) -> Array:
    """Read images (N, H, W, C) at fractional places (N, H, W), bilinearly, with the edges repeated outwards."""
    count, height, width, channels = images.shape
    # Without the barriers, XLA works out the whole geometry again for each of the four corners.
    pixels, rows, columns = (
        barrier(images).reshape(-1, channels),
        barrier(rows.clip(0, height - 1)),
        barrier(columns.clip(0, width - 1)),
    )
    top, left = (jnp.floor(places).clip(max=max(side - 2, 0)) for places, side in ((rows, height), (columns, width)))
    corner = barrier((jnp.arange(count)[:, None, None] * height + top.astype(int)) * width + left.astype(int))

    def row(offset: int) -> Array:
        near, far = (pixels.at[corner + offset + step].get(mode="clip") for step in (0, min(1, width - 1)))
        return near + (columns - left)[..., None] * (far - near)

    upper, lower = row(0), row(min(1, height - 1) * width)
    return barrier(upper + (rows - top)[..., None] * (lower - upper))
