"""Honest splits: stratified and seeded, with every group on one side."""

import numpy as np

from jaxdigits.data.dataset import Split
from jaxdigits.errors import InputError, SettingError


def hold_out(split: Split, fraction: float, seed: int) -> np.ndarray:
    """A mask (N,) of about `fraction` of the images. Every class keeps at least one image outside it."""
    if split.groups is None:
        counts = np.bincount(split.labels)
        order = _shuffled_by_class(split.labels, seed)
        rank = np.empty(len(split), int)
        rank[order] = np.arange(len(split)) - (counts.cumsum() - counts)[split.labels[order]]
        quotas = np.diff(np.round(fraction * counts.cumsum()), prepend=0)
        return rank < np.minimum(quotas, counts - 1)[split.labels]

    members = _members(split.groups)
    totals = np.bincount(split.labels)
    held, mask = np.zeros_like(totals), np.zeros(len(split), bool)
    for group in np.random.default_rng(seed).permutation(len(members)):
        more = held + np.bincount(split.labels[members[group]], minlength=len(totals))
        closer = np.abs(more - fraction * totals).sum() < np.abs(held - fraction * totals).sum()
        if (closer or not mask.any()) and (more < np.maximum(totals, 1)).all():
            held, mask[members[group]] = more, True
    return mask


def assign_folds(split: Split, folds: int, seed: int) -> np.ndarray:
    """Each image's fold (N,). Groups are dealt out in sorted order, as in CK+'s usual protocol."""
    if not isinstance(folds, int | np.integer) or folds < 2:
        raise SettingError(f"Cross-validation needs a whole number of folds, at least 2, not {folds}.")
    if split.groups is None:
        turn = _shuffled_by_class(split.labels, seed).argsort()
    else:
        turn = np.unique(split.groups, return_inverse=True)[1]
    if (units := turn.max() + 1) < folds:
        raise InputError(f"{units} {'images' if split.groups is None else 'groups'} cannot fill {folds} folds.")
    return turn % folds


def describe(split: Split) -> str:
    """How `hold_out` and `assign_folds` divide this split."""
    return "stratified by class" if split.groups is None else f"by group ({len(np.unique(split.groups)):,} groups)"


def _shuffled_by_class(labels: np.ndarray, seed: int) -> np.ndarray:
    order = np.random.default_rng(seed).permutation(len(labels))
    return order[labels[order].argsort(kind="stable")]


def _members(groups: np.ndarray) -> list[np.ndarray]:
    _, counts = np.unique(groups, return_counts=True)
    return np.split(groups.argsort(kind="stable"), counts.cumsum()[:-1])
