"""`keep_memory`: the one setting of the whole process that a loop of single steps gains from."""

import ctypes
import logging
import mmap
import platform
from functools import cache

import jax

M_TRIM_THRESHOLD, M_MMAP_MAX, M_ARENA_MAX = -1, -4, -8  # from glibc's malloc.h
HUGE_BYTES = 2**30


@cache
def keep_memory() -> bool:
    """Make the process keep the memory that it frees. Call this first, before JAX has computed anything.

    A compiled call takes all its temporaries in one allocation. Above 32 MB, glibc hands that back to the system
    after every call, and the next one waits for fresh pages. Returns whether it took effect, which needs glibc.
    The commands that train call it themselves.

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
    libc = ctypes.CDLL(None)
    kept = all(libc.mallopt(*setting) for setting in [(M_ARENA_MAX, 1), (M_MMAP_MAX, 0), (M_TRIM_THRESHOLD, -1)])
    _use_huge_pages(libc)
    return kept


def _use_huge_pages(libc: ctypes.CDLL) -> None:
    """Extend the heap by addresses that take no memory until they are used, and then take it in huge pages."""
    libc.malloc.restype, size = ctypes.c_void_p, ctypes.c_size_t(HUGE_BYTES)
    if start := libc.malloc(size):
        libc.madvise(ctypes.c_void_p(start - start % mmap.PAGESIZE), size, mmap.MADV_HUGEPAGE)
        libc.free(ctypes.c_void_p(start))
