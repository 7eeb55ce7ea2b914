"""Evaluate any number of images with few compilations and flat memory."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import jax
import numpy as np
from jax import Array

from jaxdigits.compiled import jit_for, program_cache
from jaxdigits.functional import apply
from jaxdigits.nn.model import Model
from jaxdigits.nn.params import Params

SIZES = (1, 16, 128, 512, 1024)
MAX_CALLS = 4  # beyond that, the next size is used
MAX_ON_CPU = 512
MAX_THREADS = 8


def logits(model: Model, params: Params, images: np.ndarray) -> np.ndarray:
    """(N, classes) in evaluation mode."""
    compiled = program_cache(jit_for(_platform(), _apply, donate=False))
    return in_batches(model, partial(compiled, None, model, params), images)


def _apply(_: None, model: Model, params: Params, images: Array) -> Array:
    return apply(model, params, images)


def stacked_logits(model: Model, params: Params, images: np.ndarray) -> np.ndarray:
    """(seeds, settings, N, classes), for a sweep's parameters with those two axes first."""
    return np.moveaxis(in_batches(model, partial(_apply_stack, model, jax.device_put(params)), images), 0, 2)


@jax.jit
def _apply_stack(model: Model, params: Params, images: Array) -> Array:
    return jax.vmap(jax.vmap(lambda each: apply(model, each, images), out_axes=1), out_axes=1)(params)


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
    if len(starts) == 1 or _platform() != "cpu":
        return np.concatenate([*map(result, starts)])[: len(images)]
    with ThreadPoolExecutor(min(os.process_cpu_count() or 1, MAX_THREADS)) as pool:
        return np.concatenate([*pool.map(with_settings(result), starts)])[: len(images)]


def batch_size(model: Model, count: int) -> int:
    """One of a few, so that there are few programs to compile."""
    size = next((size for size in SIZES if count <= MAX_CALLS * size), SIZES[-1])
    return min(size, MAX_ON_CPU) if _platform() == "cpu" else size


def _platform() -> str:
    device = jax.default_device.value or jax.default_backend()
    return getattr(device, "platform", device)


def with_settings[**P, Result](function: Callable[P, Result]) -> Callable[P, Result]:
    """`function` for another thread, which would not see the JAX settings of this one."""
    device, wide, precision = jax.default_device.value, jax.enable_x64.value, jax.default_matmul_precision.value

    def run(*arguments: P.args, **options: P.kwargs) -> Result:
        with jax.default_device(device), jax.enable_x64(wide), jax.default_matmul_precision(precision):
            return function(*arguments, **options)

    return run
