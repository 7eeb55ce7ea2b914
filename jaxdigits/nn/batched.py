"""Evaluate any number of images with few compilations and flat memory."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
from jax import Array

from jaxdigits.nn.forward import apply
from jaxdigits.nn.layer import Params
from jaxdigits.nn.model import Model
from jaxdigits.nn.tuned.network import known

SIZES = (1, 16, 128, 512, 1024)
MOST_CALLS = 4  # beyond that, the next size is used
LARGEST_IN_BLOCKS, LARGEST_WHOLE = 512, 128  # on a CPU, where only known layers run in blocks
MOST_THREADS = 8


def logits(model: Model, params: Params, images: np.ndarray) -> np.ndarray:
    """(N, classes) in evaluation mode. For one image, the plain path compiles sooner and is as quick."""
    return in_batches(model, lambda batch: apply(model, params, batch, tuned=len(batch) > 1), images)


def in_batches(model: Model, function: Callable[[np.ndarray], Array], images: np.ndarray) -> np.ndarray:
    """Join the results for batches of one size, the last filled up with zeros.

    On a CPU each core takes whole batches, which keeps a batch in that core's cache.
    """
    size = batch_size(model, len(images))

    def result(start: int) -> np.ndarray:
        batch = images[start : start + size]
        if len(batch) < size:
            batch = np.concatenate([batch, np.zeros((size - len(batch), *batch.shape[1:]), batch.dtype)])
        return np.asarray(function(batch))

    starts = range(0, max(len(images), 1), size)
    if len(starts) == 1 or not _on_cpu():
        return np.concatenate([*map(result, starts)])[: len(images)]
    with ThreadPoolExecutor(min(os.cpu_count() or 1, MOST_THREADS)) as pool:
        return np.concatenate([*pool.map(with_settings(result), starts)])[: len(images)]


def batch_size(model: Model, count: int) -> int:
    """One of a few, so that there are few programs to compile."""
    size = next((size for size in SIZES if count <= MOST_CALLS * size), SIZES[-1])
    return min(size, LARGEST_IN_BLOCKS if known(model) else LARGEST_WHOLE) if _on_cpu() else size


def _on_cpu() -> bool:
    device = jax.default_device.value or jax.default_backend()
    return getattr(device, "platform", device) == "cpu"


def with_settings[**P, Result](function: Callable[P, Result]) -> Callable[P, Result]:
    """`function` for another thread, which would not see the JAX settings of this one."""
    device, wide, precision = jax.default_device.value, jax.enable_x64.value, jax.default_matmul_precision.value

    def run(*arguments: P.args, **options: P.kwargs) -> Result:
        with jax.default_device(device), jax.enable_x64(wide), jax.default_matmul_precision(precision):
            return function(*arguments, **options)

    return run
