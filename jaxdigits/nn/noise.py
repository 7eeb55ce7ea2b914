"""Uniform random numbers from an integer hash of a key and a position.

On a CPU this runs and compiles many times faster than `jax.random.uniform`. It also gives an
element the same number whatever the memory layout, the precision or the blocking of the batch.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxdigits.nn.layer import Shape


def positions(shape: Shape) -> Array:
    """Each element's index in row-major order."""
    strides = (np.uint32(math.prod(shape[axis + 1 :])) for axis in range(len(shape)))
    return sum(
        (lax.broadcasted_iota(jnp.uint32, shape, axis) * each for axis, each in enumerate(strides)), jnp.uint32(0)
    )


def uniform_at(key: Array, position: Array) -> Array:
    """A float32 in [0, 1) for each uint32 position."""
    first, *_, last = jax.random.key_data(key)
    first = _hash(first, last)  # so that keys such as 0 and 1, which differ in one bit, are unrelated
    bits = _hash(position * np.uint32(0x9E3779B9) + first, _hash(last, first))
    return (bits >> 8).astype(jnp.int32).astype(jnp.float32) * 2.0**-24


def _hash(bits: Array, salt: Array) -> Array:
    """With MurmurHash3's multipliers."""
    bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B) + salt
    return (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)


def uniform(key: Array, shape: Shape, low: float = 0.0, high: float = 1.0) -> Array:
    """A float32 array, uniform in [low, high)."""
    return low + (high - low) * uniform_at(key, positions(shape))
