"""`keep_memory`: the one setting of the whole process that a loop of single steps gains from."""

import ctypes
import logging
import platform
from functools import cache

import jax

M_TRIM_THRESHOLD, M_MMAP_MAX, M_ARENA_MAX = -1, -4, -8  # from glibc's malloc.h


@cache
def keep_memory() -> bool:
    """Make the process keep the memory that it frees. Call this first, before JAX has computed anything.

    A compiled call takes all its temporaries in one allocation. Above 32 MB, glibc hands that back to the system
    after every call, and the next one waits for fresh pages. Returns whether it took effect, which needs glibc.

    >>> jd.keep_memory()  # doctest: +SKIP
    True
    """
    from jax._src.xla_bridge import backends_are_initialized

    if platform.libc_ver()[0] != "glibc":
        return False
    if backends_are_initialized():
        logging.getLogger("jaxdigits").warning("keep_memory() has no effect: call it before JAX makes any array.")
        return False
    # Only the main thread's arena holds blocks above 64 MB. So run on the caller's thread, and make no more arenas.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    mallopt = ctypes.CDLL(None).mallopt
    return all(mallopt(*setting) for setting in [(M_ARENA_MAX, 1), (M_MMAP_MAX, 0), (M_TRIM_THRESHOLD, -1)])
