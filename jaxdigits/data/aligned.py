"""Arrays that JAX on a CPU reads in place. It copies those that do not start on a cache line, as NumPy's rarely do."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

CACHE_LINE = 64


def aligned_empty(shape: Sequence[int], dtype: DTypeLike) -> np.ndarray:
    room = np.empty(math.prod(shape) * np.dtype(dtype).itemsize + CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, room.data, -room.ctypes.data % CACHE_LINE)


def aligned(array: np.ndarray) -> np.ndarray:
    """The array or a copy. NumPy asks for huge pages, which makes its copy several times quicker than JAX's."""
    if array.flags.c_contiguous and array.ctypes.data % CACHE_LINE == 0:
        return array
    copy = aligned_empty(array.shape, array.dtype)
    copy[...] = array
    return copy
