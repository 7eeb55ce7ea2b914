"""Which images a classifier has met, so that none of them is scored as unseen."""

import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxdigits.data.copies import distinct, is_among
from jaxdigits.data.dataset import Split

SAME_POOL = 0.05  # of the images that a version-1 file recorded; fewer are chance duplicates


class Exposure(NamedTuple):
    """Sorted fingerprints: of what a classifier or its parents were `trained` on, and of what it `held_out`."""

    trained: np.ndarray = np.empty(0, np.uint64)
    held_out: np.ndarray = np.empty(0, np.uint64)

    def __repr__(self) -> str:
        return f"Exposure({len(self.trained):,} trained on, {len(self.held_out):,} held out)"

    @classmethod
    def of(cls, trained: Sequence[np.ndarray], held_out: Sequence[np.ndarray]) -> Exposure:
        """From several arrays of fingerprints for each."""
        return cls(distinct(trained), distinct(held_out))


def masks(exposure: Exposure, training: dict[str, Any], split: Split) -> tuple[np.ndarray, np.ndarray]:
    """Masks (N,) of the images that were trained on and that were held out. `training` is the classifier's record."""
    trained, held_out = (
        is_among(split.fingerprints(), ids) if len(ids) else np.zeros(len(split), bool) for ids in exposure
    )
    if pool := training.get("pool"):  # version 1 has CRC-32 values of the held-out images, and of a few of the rest
        contents = map(np.ndarray.tobytes, split.images) if split.files is None else map(_bytes, split.files)
        present = np.array([zlib.crc32(content) for content in contents])
        if np.isin(pool["trained"], present).mean() >= SAME_POOL:
            held_out |= np.isin(present, pool["held_out"])
            trained |= ~held_out
    return trained, held_out & ~trained


def _bytes(file: str) -> bytes:
    return Path(file).read_bytes()
