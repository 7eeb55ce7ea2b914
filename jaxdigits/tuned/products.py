"""The matrix product as a primitive, so that the backward products are as fast as the forward one.

Autodiff would take them in float32 whatever the precision, and with a transposed left factor,
which XLA hands to a library of half the speed.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jaxdigits.tuned.rows import barrier, varies

SMALL = 8  # the ratio of sizes from which a transposition pays
PANEL = 16
PACKING = 40  # copying a value takes as long as this many multiplications

type Flips = tuple[bool, bool]  # whether each factor is transposed first


def product(a: Array, b: Array, precision: str, flips: Flips = (False, False)) -> Array:
    """a @ b in float32, from float32 factors rounded to `precision`. Both have the same leading axes."""
    if varies(jax.typeof(a)) or varies(jax.typeof(b)):  # JAX must see which factor it is
        return _plain(a, b, precision, flips)
    return product_p.bind(a, b, precision=precision, flips=flips)


def _plain(a: Array, b: Array, precision: str, flips: Flips) -> Array:
    a, b = (x.astype(precision).mT if flip else x.astype(precision) for x, flip in zip((a, b), flips, strict=True))
    return jnp.matmul(a, b, preferred_element_type=jnp.float32)


def _arranged(a: Array, b: Array, precision: str, flips: Flips) -> Array:
    """Transpose a small factor in memory, or swap the factors, so that the large one is read as it lies."""
    height, width, depth = a.shape[flips[0] - 2], b.shape[-1 - flips[1]], a.shape[-1 - flips[0]]
    if flips == (False, True) and min(height, width) * SMALL <= depth and _cost(width, height) < _cost(height, width):
        return barrier(_plain(b, a, precision, flips)).mT
    if flips == (True, False) and width * SMALL <= min(height, depth):
        return barrier(_plain(_flipped(b, precision), a, precision, (False, False))).mT
    if flips[0] and (height * SMALL <= width or precision != "float32"):
        return _plain(_flipped(a, precision), b, precision, (False, flips[1]))
    return _plain(a, b, precision, flips)


def efficiency(width: int) -> float:
    """The share of its best speed at which the library computes a product with that many columns."""
    if width % 32 == 0:
        return 1.0
    return 0.75 if width % 16 == 0 else float(np.interp(width, [64, 256], [0.5, 0.9]))


def _cost(height: int, width: int) -> float:
    """For each term of a product whose right factor is transposed. The library first copies that into panels."""
    return width * (height / efficiency(width) + PACKING)


def _flipped(x: Array, precision: str) -> Array:
    return barrier(barrier(x).mT.astype(precision))


def _shape(a: Any, b: Any, precision: str, flips: Flips) -> Any:
    return a.update(shape=(*a.shape[:-2], a.shape[flips[0] - 2], b.shape[-1 - flips[1]]))


def _left_cotangent(dy: Array, _: Any, b: Array, precision: str, flips: Flips) -> Array:
    if flips[0]:
        return product(b, dy, precision, (flips[1], True))
    return product(dy, b, precision, (False, not flips[1]))


def _right_cotangent(dy: Array, a: Array, _: Any, precision: str, flips: Flips) -> Array:
    if flips[1]:
        return product(dy, a, precision, (True, flips[0]))
    return product(a, dy, precision, (not flips[0], False))


product_p = Primitive("product")
product_p.def_impl(_plain)
product_p.def_abstract_eval(_shape)
ad.defbilinear(product_p, _left_cotangent, _right_cotangent)
batching.primitive_batchers[product_p] = lambda xs, axes, **how: (jax.vmap(partial(_arranged, **how), axes)(*xs), 0)
mlir.register_lowering(product_p, mlir.lower_fun(_arranged, multiple_results=False))
