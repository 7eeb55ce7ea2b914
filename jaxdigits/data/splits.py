"""Honest splits: stratified and seeded, with every group, and every image and its copies, on one side."""

from typing import NamedTuple

import numpy as np

from jaxdigits.data.copies import count_copies, units
from jaxdigits.data.dataset import Split
from jaxdigits.errors import InputError, SettingError

MAX_CANDIDATES = 200_000  # a few images are held out from among this many, whatever the size of the data


class Pool(NamedTuple):
    """The images to divide. Those of one unit (N,) stay together: a group if `grouped`, or else an image's copies."""

    labels: np.ndarray
    units: np.ndarray
    grouped: bool

    @classmethod
    def of(cls, split: Split, copies_apart: bool = True) -> Pool:
        ids = split.fingerprints() if copies_apart else np.arange(len(split))
        return cls(split.labels, units(ids, split.groups), split.groups is not None)

    def take(self, index: np.ndarray) -> Pool:
        return Pool(self.labels[index], self.units[index], self.grouped)

    def clear_of(self, marked: np.ndarray) -> np.ndarray:
        """A mask (N,) of the images whose unit has no `marked` (N,) image."""
        return ~np.isin(self.units, self.units[marked])

    def distinct(self) -> tuple[np.ndarray, np.ndarray | slice]:
        """One label for each unit, and the index that spreads a result for each unit over the images."""
        if not count_copies(self.units):
            return self.labels, slice(None)
        _, first, inverse = np.unique(self.units, return_index=True, return_inverse=True)
        return self.labels[first], inverse


def hold_out(pool: Pool, fraction: float, seed: int) -> np.ndarray:
    """A mask (N,) of about `fraction` of the images. Every class keeps at least one image outside it."""
    if pool.grouped:
        return _hold_out_groups(pool, fraction, seed)
    labels, spread = pool.distinct()
    few = len(labels) > MAX_CANDIDATES > 10 * fraction * len(labels)
    rng, mask = np.random.default_rng(seed), np.zeros(len(labels), bool)
    chosen = np.unique(rng.integers(len(labels), size=MAX_CANDIDATES)) if few else np.arange(len(labels))
    mask[chosen] = _hold_out_images(labels[chosen], fraction * (len(labels) / len(chosen)), seed)
    return mask[spread]


def assign_folds(pool: Pool, folds: int, seed: int) -> np.ndarray:
    """Each image's fold (N,). Groups are dealt out in sorted order, as in CK+'s usual protocol."""
    if not isinstance(folds, int | np.integer) or folds < 2:
        raise SettingError(f"Cross-validation needs a whole number of folds, at least 2, not {folds}.")
    if pool.grouped:
        turn = np.unique(pool.units, return_inverse=True)[1]
    else:
        labels, spread = pool.distinct()
        turn = _shuffled_by_class(labels, seed).argsort()[spread]
    if (count := turn.max(initial=-1) + 1) < folds:
        raise InputError(f"{count} {'groups' if pool.grouped else 'distinct images'} cannot fill {folds} folds.")
    return turn % folds


def describe(split: Split) -> str:
    """How `hold_out` and `assign_folds` divide this split."""
    return "stratified by class" if split.groups is None else f"by group ({len(np.unique(split.groups)):,} groups)"


def _hold_out_images(labels: np.ndarray, fraction: float, seed: int) -> np.ndarray:
    counts, order = np.bincount(labels), _shuffled_by_class(labels, seed)
    rank = np.empty(len(labels), int)
    rank[order] = np.arange(len(labels)) - (counts.cumsum() - counts)[labels[order]]
    quotas = np.diff(np.round(fraction * counts.cumsum()), prepend=0)
    return rank < np.minimum(quotas, counts - 1)[labels]


def _hold_out_groups(pool: Pool, fraction: float, seed: int) -> np.ndarray:
    sizes = np.unique(pool.units, return_counts=True)[1]
    members, totals = np.split(pool.units.argsort(kind="stable"), sizes.cumsum()[:-1]), np.bincount(pool.labels)
    held, mask = np.zeros_like(totals), np.zeros(len(pool.labels), bool)
    for group in np.random.default_rng(seed).permutation(len(members)):
        more = held + np.bincount(pool.labels[members[group]], minlength=len(totals))
        closer = np.abs(more - fraction * totals).sum() < np.abs(held - fraction * totals).sum()
        if (closer or not held.any()) and (more < np.maximum(totals, 1)).all():
            held, mask[members[group]] = more, True
    return mask


def _shuffled_by_class(labels: np.ndarray, seed: int) -> np.ndarray:
    order = np.random.default_rng(seed).permutation(len(labels))
    return order[labels[order].argsort(kind="stable")]
