"""Which pixel values are black and white: chosen once for a data set, and applied to all that its model is given."""

import math
from typing import Literal, NamedTuple

import numpy as np

from jaxdigits.errors import InputError

OVERSHOOT = 0.1  # the share of a range that resampling may add to it
TOLERANCE = 0.5  # new images may exceed the training images' range by this share, and are clipped to it
SHALLOW = (1, 15, 16, 31, 32)  # whole numbers that peak at exactly one of these have fewer than 8 bits
STRAYS = 0.02  # the share of images whose extremes may be ignored, and of pixels that may be stuck
SAMPLE, MIN_SAMPLE, MIN_IMAGES = 2**18, 500, 20
CHUNK = 2**18


class Scale(NamedTuple):
    """Pixel values from `low` to `high`. Whole numbers of any type but uint8 are of the kind "integer"."""

    low: float
    high: float
    kind: Literal["uint8", "integer", "float"] = "float"

    def __str__(self) -> str:
        return f"{self.low:g} to {self.high:g}"

    @property
    def span(self) -> float:
        return self.high - self.low

    @property
    def is_bytes(self) -> bool:
        return self[:2] == (0, 255) and self.kind != "float"

    def within(self, other: Scale, slack: float) -> bool:
        """Whether it exceeds `other` by no more than the share `slack` at either end."""
        return other.low - slack * other.span <= self.low and self.high <= other.high + slack * other.span

    def levels(self, values: np.ndarray) -> np.ndarray:
        """`values` as uint8, with `low` at 0 and `high` at 255. Values beyond are clipped."""
        if values.dtype == np.uint8 and self[:2] == (0, 255):
            return np.ascontiguousarray(values)
        levels, step = np.empty(values.shape, np.uint8), -(-CHUNK * len(values) // values.size)
        exact = self.low or not 1e-30 < self.span < 1e30  # where float32 would lose the detail
        for start in range(0, len(values), step):
            chunk = values[start : start + step]
            with np.errstate(over="ignore"):
                shares = (
                    (chunk - np.float64(self.low)) / self.span
                    if exact
                    else np.divide(chunk, self.span, dtype=np.float32)
                )
            levels[start : start + step] = np.rint(shares.clip(0, 1, out=shares) * 255)
        return levels


BYTES, UNIT, SIGNED, WORDS = Scale(0, 255, "uint8"), Scale(0, 1), Scale(-1, 1), Scale(0, 65535, "integer")
# Each usual scale, with the least share of it that a data set must span
USUAL = ((UNIT, 1 / 16), (BYTES, 1 / 4), (SIGNED, 3 / 4), *((Scale(0, 2**bits - 1), 3 / 4) for bits in range(9, 17)))


def extent(values: np.ndarray, source: str) -> Scale:
    """The range of `values` (N, ...), without the strays that lie far outside the rest."""
    if values.dtype.kind not in "biuf":
        raise InputError(f"The pixels of {source} must be numbers, not {values.dtype}.")
    if values.dtype == np.uint8:  # a few images usually show that all 8 bits are in use
        return BYTES if values[:16].max() > 127 else Scale(0, int(values.max()), "uint8")
    low, high = float(values.min()), float(values.max())
    if not math.isfinite(low + high):
        first = np.isfinite(values).reshape(len(values), -1).all(axis=1).argmin()
        raise InputError(f"Image {first} of {source} has a NaN or infinite pixel.")
    sample = sampled(values, SAMPLE).astype(np.float64)
    whole = values.dtype.kind in "iu" or (high > 1 and np.count_nonzero(sample % 1) <= len(sample) // MIN_SAMPLE)
    if not (whole and 0 <= low <= high <= 255) and (inner := _without_strays(values, sample)).span:
        low = low if inner.low - low <= inner.span * OVERSHOOT / 2 else inner.low
        high = high if high - inner.high <= inner.span * OVERSHOOT / 2 else inner.high
    return Scale(low, high, "integer" if whole else "float")


def _without_strays(values: np.ndarray, sample: np.ndarray) -> Scale:
    """The range of nearly all images, but for stuck pixels. Too few images to show that lose their farthest values."""
    if len(values) < MIN_IMAGES:
        ordered, strays = np.sort(sample), int(len(sample) >= MIN_SAMPLE)
        return Scale(float(ordered[strays]), float(ordered[-1 - strays]))
    count = min(max(16 * SAMPLE * len(values) // values.size, MIN_IMAGES), len(values))
    rows = values[np.sort(np.random.default_rng(0).permutation(len(values))[:count])].reshape(count, -1)
    stuck = (rows == rows[0]).all(axis=0)
    rows, strays = rows[:, ~stuck] if 0 < stuck.sum() <= STRAYS * len(stuck) + 1 else rows, math.ceil(STRAYS * count)
    return Scale(float(np.sort(rows.min(axis=1))[strays]), float(np.sort(rows.max(axis=1))[-1 - strays]))


def sampled(values: np.ndarray, count: int) -> np.ndarray:
    """Up to `count` of the values, flat. They are drawn at random, since a stride could miss a class or a column."""
    if values.size <= count:
        return values.ravel()
    return values[np.unravel_index(np.sort(np.random.default_rng(0).integers(values.size, size=count)), values.shape)]


def choose_scale(found: Scale) -> Scale:
    """The scale of a data set whose extent is `found`: a usual one that keeps its detail, or else that extent."""
    if found.kind != "float" and found.within(BYTES, 0):
        return Scale(0, found.high if found.high in SHALLOW else 255, found.kind)
    for usual, least in USUAL:
        slack = OVERSHOOT if usual.high <= 255 else 0
        if found.within(usual, slack) and (found.span >= least * usual.span or not found.span):
            return Scale(usual.low, usual.high, found.kind)
    return found if found.span else Scale(min(found.low, 0), max(found.high, 0), found.kind)


def scale_for(found: Scale, known: Scale | None) -> Scale | None:
    """The scale of images whose extent is `found`, for a model trained on the scale `known`.

    That scale holds, however dim the images, unless they are plainly in another usual form. None means that neither
    is so. A model without a scale takes 0 to 1, 0 to 255 or 16 bits, by the largest value.
    """
    fits = known is not None and not known.is_bytes and found.within(known, TOLERANCE)
    if found.within(UNIT, OVERSHOOT) and (known is None or found.kind == "float"):
        black = known and known.low < found.low == 0  # which data around zero would hardly end at
        return known if known and fits and known.kind == "float" and not black else UNIT
    if found.kind == "uint8":
        shallow = known and known.kind != "float" and known.within(BYTES, 0) and found.within(known, OVERSHOOT)
        return known if shallow else BYTES
    if fits:
        return known
    if known and found == (0, 16, "integer"):  # scikit-learn's digits
        return found
    if found.within(SIGNED, OVERSHOOT) and found.low < 0:
        return SIGNED
    if found.within(BYTES, OVERSHOOT) and (found.high >= 16 if found.kind == "float" else found.low >= 0):
        return BYTES
    sixteen_bits = known is None or (known.high <= 255 and found.high >= 2**12)  # less may be 10 or 12 bits
    return WORDS if sixteen_bits and found.kind == "integer" and found.within(WORDS, 0) else None


def to_levels(values: np.ndarray, known: Scale | None, source: str) -> np.ndarray:
    """`values` (N, ...) as uint8, for a model trained on the scale `known`."""
    if not (scale := scale_for(found := extent(values, source), known)):
        trained = f", but the training images ran from {known}" if known else ""
        raise InputError(f"The pixels of {source} run from {found}{trained}. Scale them to {known or '0-1 or 0-255'}.")
    return scale.levels(values)


def rescaled(levels: np.ndarray, scale: Scale, known: Scale | None) -> np.ndarray:
    """uint8 `levels` that were read on their own `scale`, as they are on the scale `known` if that applies to them."""
    if scale[:2] == (known or BYTES)[:2]:
        return levels
    values = np.linspace(scale.low, scale.high, 256)
    values = values if scale.kind == "float" else values.round()
    wanted = scale_for(Scale(values[levels.min()], values[levels.max()], scale.kind), known) or scale
    return levels if wanted[:2] == scale[:2] else wanted.levels(values)[levels]
