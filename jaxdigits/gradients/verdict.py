"""The verdict on one parameter array."""

import numpy as np

from jaxdigits.gradients.diagnosis import likely_cause, relative_error
from jaxdigits.gradients.differences import Prober, directions
from jaxdigits.gradients.report import Row

TOLERANCE = 1e-5
MAX_ENTRIES = 256  # probed one by one in each array when there is no automatic gradient


def judge(
    name: str, manual: np.ndarray, auto: np.ndarray | None, prober: Prober, floor: float, batch: int | None
) -> Row:
    """Compare all entries with `auto`, if there is one, and some with central differences."""
    point, rng = prober.point, np.random.default_rng(0)
    usable = manual.shape == point.shape and np.isfinite(manual).all()
    claims = {"manual": manual if usable else np.zeros_like(point)} | ({} if auto is None else {"auto": auto})
    if auto is None:
        entries = np.sort(rng.permutation(point.size)[:MAX_ENTRIES])
    else:
        entries = np.unique([np.abs(claims["manual"] - auto).argmax(), np.abs(auto).argmax(), rng.integers(point.size)])
    slopes, errors = _probe(claims, entries, prober, rng)

    smooth = ~np.isnan(slopes)
    numeric = {side: float(np.max(error[smooth])) if smooth.any() else None for side, error in errors.items()}
    versus = None if auto is None else relative_error(manual, auto, floor)
    measured = [error for error in (versus, *numeric.values()) if error is not None]
    ok = bool(usable and measured and max(measured) < TOLERANCE)

    right = auto if auto is not None else claims["manual"].astype(np.float64)
    if auto is None:
        right.flat[entries[smooth[:-1]]] = slopes[:-1][smooth[:-1]]
    worst = np.unravel_index(np.abs(claims["manual"] - right).argmax(), point.shape)
    if ok:
        cause = None
    elif usable and not measured:
        cause = "the loss is not smooth here, so nothing could be checked"
    elif usable and auto is not None and (not np.isfinite(auto).all() or (numeric["auto"] or 0) >= TOLERANCE):
        cause = "the automatic gradient is not the slope of the loss: look for a custom rule, stop_gradient or float32"
    elif auto is None and usable and len(entries) < point.size:
        cause = likely_cause(manual.flat[entries], right.flat[entries], point.flat[entries], batch)
        if errors["manual"][:-1][smooth[:-1]].max(initial=0) < TOLERANCE:
            cause = f"the {len(entries)} entries that were probed are right, but some others are not"
    else:
        cause = likely_cause(manual, right, point, batch)
    index, kinks = tuple(map(int, worst)), int((~smooth).sum())
    return Row(name, point.shape, ok, versus, numeric["manual"], numeric.get("auto"), index, len(slopes), kinks, cause)


def _probe(
    claims: dict[str, np.ndarray], entries: np.ndarray, prober: Prober, rng: np.random.Generator
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The numeric slope along each direction (NaN across a kink), and each claimed gradient's error there."""
    trusted = claims.get("auto", claims["manual"])
    least = max(float(np.sqrt(np.mean(trusted.astype(np.float64) ** 2))), prober.noise / TOLERANCE, 1e-300)
    slopes, claimed = [], []
    for direction in directions(prober.point.shape, entries, rng):
        expected = float(np.vdot(trusted, direction))
        allowed = TOLERANCE * max(abs(expected), least)
        slope, roughness = prober.probe(direction, expected, allowed)
        slopes.append(np.nan if abs(slope - expected) < 10 * roughness else slope)
        claimed.append([np.vdot(claim, direction) for claim in claims.values()])
    found = np.array(slopes)
    return found, {
        side: np.abs(values - found) / np.maximum(np.maximum(np.abs(values), np.abs(found)), least)
        for side, values in zip(claims, np.transpose(claimed), strict=True)
    }
