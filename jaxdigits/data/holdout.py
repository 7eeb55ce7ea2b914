"""Which images a run trains on, and which it holds out to validate and to calibrate."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxdigits.data import splits
from jaxdigits.data.dataset import Dataset, Split
from jaxdigits.data.raw import log
from jaxdigits.errors import InputError, SettingError

DEFAULT_SHARE, MAX_HELD_OUT = 0.2, 5000
CALIBRATION_SHARE, CALIBRATION_IMAGES, MIN_TO_SPARE = 0.05, 1000, 1000


class Division(NamedTuple):
    """`members` index the images to train on. `inherited` (N,) masks those that a fine-tuned model was trained on."""

    members: np.ndarray
    inherited: np.ndarray
    validation: Split | None
    calibration: Split | None
    share: float


def divide(
    data: Dataset,
    share: float | None,
    seed: int,
    *,
    calibrate: bool,
    ranked: bool,
    exclude: np.ndarray | None,
    seen_before: Callable[[Split], np.ndarray] | None,
    copies_apart: bool,
) -> Division:
    """Hold out `share` for validation, or if that is None, some where they are needed. `ranked` runs must have some.

    `seen_before` masks the images that a fine-tuned model was trained on. With `copies_apart`, no image is held out
    that this run or that model trains on, under any name.
    """
    train, validation, members = data.train, data.validation, np.arange(len(data.train), dtype=np.int32)
    if exclude is not None:
        members = members[~exclusion_mask(exclude, len(train))]
    pool = splits.Pool.of(train, copies_apart)
    inherited = seen_before(train) if seen_before and copies_apart else np.zeros(len(train), bool)

    def set_aside(share: float) -> tuple[np.ndarray, Split | None]:
        """The members that stay, and the rest. Of the images that are new to a parent, at least half stay."""
        if not len(free := members[pool.clear_of(inherited)[members]] if inherited.any() else members):
            return members, None
        share = min(share * (len(members) / len(free)), max(share, 0.5))
        held = free[splits.hold_out(pool.take(free), share, seed)]
        return np.setdiff1d(members, held, assume_unique=True), train.take(held) if len(held) else None

    if validation and copies_apart:
        validation = _not_trained_on(validation, train.fingerprints()[members], seen_before)
    if share is None:
        needed = not validation and (ranked or not (data.test or exclude is not None))
        share = min(DEFAULT_SHARE, MAX_HELD_OUT / len(train)) if needed else 0.0
    if share and not validation:
        members, validation = set_aside(share)
        if not validation:
            few = "the share is too small, or each class has only one distinct image or group"
            log.info(
                "No images are held out: %s.", "the saved model has trained on too many" if inherited.any() else few
            )
    if ranked and not validation:
        raise InputError(
            "A sweep, early stopping or a target on validation accuracy needs validation images. None are held out."
        )
    calibration = validation
    if calibrate and not validation and exclude is None and len(members) >= MIN_TO_SPARE:
        members, calibration = set_aside(min(CALIBRATION_SHARE, CALIBRATION_IMAGES / len(members)))
    return Division(members, inherited, validation, calibration, share)


def exclusion_mask(exclude: np.ndarray | None, count: int) -> np.ndarray:
    """A user's mask of the images to leave out, checked, as booleans (count,)."""
    if exclude is not None and (np.shape(exclude) != (count,) or np.all(exclude)):
        raise SettingError(f"exclude must be a mask of shape ({count},) that leaves some images.")
    return np.zeros(count, bool) if exclude is None else np.asarray(exclude, bool)


def _not_trained_on(
    validation: Split, trained: np.ndarray, seen_before: Callable[[Split], np.ndarray] | None
) -> Split | None:
    seen = np.isin(validation.fingerprints(), trained) | (seen_before(validation) if seen_before else False)
    if not seen.any():
        return validation
    log.info("%d of %d validation images are trained on too, so they are not scored.", seen.sum(), len(seen))
    return None if seen.all() else validation.take(~seen)
