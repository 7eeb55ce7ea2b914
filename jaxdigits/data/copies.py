"""Fingerprints of images, and the units that no split may divide: an image with its copies and its group."""

from collections.abc import Sequence

import numpy as np
from xxhash import xxh3_64_intdigest

from jaxdigits.data.pixels import is_grey

CHUNK = 2**10


def fingerprints(images: np.ndarray) -> np.ndarray:
    """uint64 (N,): a hash of each image's values, whatever the type that holds them. `images` is (N, H, W, C)."""
    hashes = np.empty(len(images), np.uint64)
    for start in range(0, len(images), CHUNK):
        chunk = images[start : start + CHUNK]
        chunk = chunk[..., :1] if chunk.shape[3] == 3 and is_grey(chunk) else chunk
        if chunk.dtype == np.uint8:
            rows = list(np.ascontiguousarray(chunk))
        else:
            with np.errstate(invalid="ignore", over="ignore"):
                small, large = chunk.astype(np.uint8, order="C"), chunk.astype(np.float32, order="C")
            exact = (small == large).all(axis=(1, 2, 3))
            rows = [(small if fits else large)[index] for index, fits in enumerate(exact)]
        hashes[start : start + CHUNK] = np.fromiter(map(xxh3_64_intdigest, rows), np.uint64, len(rows))
    return hashes


def count_copies(ids: np.ndarray) -> int:
    """How many of the fingerprints (N,) repeat an earlier one."""
    ordered = np.sort(ids)
    return int(np.count_nonzero(ordered[1:] == ordered[:-1]))


def distinct(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """The fingerprints in all of the arrays, sorted and each once."""
    ids = np.sort(np.concatenate([np.empty(0, np.uint64), *arrays]))
    return np.delete(ids, np.flatnonzero(ids[1:] == ids[:-1]))


def is_among(ids: np.ndarray, others: np.ndarray) -> np.ndarray:
    """`np.isin` for fingerprints, which is several times quicker for knowing that `others` are sorted."""
    return others.take(others.searchsorted(ids), mode="clip") == ids if len(others) else np.zeros(len(ids), bool)


def originals(ids: np.ndarray) -> np.ndarray:
    """(N,): the position of the first image that has each one's fingerprint."""
    if not count_copies(ids):
        return np.arange(len(ids))
    _, first, inverse = np.unique(ids, return_index=True, return_inverse=True)
    return first[inverse]


def units(ids: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """(N,): a number that is equal for copies and within a group. Groups that share an image become one."""
    first = originals(ids)
    if groups is None:
        return first
    names, numbers = np.unique(groups, return_inverse=True)
    if (numbers == numbers[first]).all():
        return numbers
    from scipy.sparse import coo_array, csgraph  # SciPy is slow to import

    links = coo_array((np.ones(len(ids)), (numbers, numbers[first])), (len(names), len(names)))
    return csgraph.connected_components(links, directed=False)[1][numbers]
