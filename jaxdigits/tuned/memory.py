"""`keep_memory`: the one setting of the whole process that a loop of single steps gains from."""

import ctypes
import platform

M_TRIM_THRESHOLD, M_MMAP_MAX, M_ARENA_MAX = -1, -4, -8  # from glibc's malloc.h


def keep_memory() -> bool:
    """Make the process keep the memory that it frees. Call this first, before JAX has computed anything.

    A compiled call takes all its temporaries in one allocation. Above 32 MB, glibc hands that back to the system
    after every call, and the next one waits for fresh pages. Returns whether the allocator is glibc's, as on
    most Linux systems. Elsewhere it does nothing.
    """
    if platform.libc_ver()[0] != "glibc":
        return False
    mallopt = ctypes.CDLL(None).mallopt  # a thread's own arena holds at most 64 MB, so all must share the main one
    return all(mallopt(*setting) for setting in [(M_ARENA_MAX, 1), (M_MMAP_MAX, 0), (M_TRIM_THRESHOLD, -1)])
