"""How far apart two gradients are, and what the pattern of the difference suggests."""

import numpy as np

NOT_FINITE = "NaN or infinite"
PATTERN = 1e-4  # how closely a pattern must hold to be named


def relative_error(a: np.ndarray, b: np.ndarray, floor: float = 0.0) -> float:
    """‖a - b‖ / max(‖a‖, ‖b‖, floor), or infinity if the shapes differ or a value is not finite."""
    if a.shape != b.shape or not (np.isfinite(a).all() and np.isfinite(b).all()):
        return np.inf
    a, b = a.astype(np.float64), b.astype(np.float64)
    return float(np.linalg.norm(a - b) / np.max([np.linalg.norm(a), np.linalg.norm(b), floor, 1e-300]))


def likely_cause(wrong: np.ndarray, right: np.ndarray, point: np.ndarray, batch: int | None) -> str | None:
    """Name the mistake that turns `right` into `wrong` for the parameter array `point`, if it is a plain one."""

    def close(a: np.ndarray, b: np.ndarray) -> bool:
        return relative_error(a, b) < PATTERN

    if not np.isfinite(wrong).all():
        return NOT_FINITE
    if not wrong.any():
        return "all zero: the backward pass never reaches this array"
    if right.ndim > 1 and (close(wrong, right.T) or close(wrong, right.swapaxes(-1, -2))):
        return "transposed"
    if wrong.shape != right.shape:
        return f"shape {wrong.shape}, not {right.shape}"
    if right.ndim == 4 and close(wrong, right[::-1, ::-1]):
        return "flipped in height and width"
    if right.size > 1 and close(wrong, (factor := _factor(wrong, right)) * right):
        return _name_factor(factor, batch)
    if right.size > 1 and close(wrong - right, (factor := _factor(wrong - right, point)) * point):
        return f"off by {factor:.4g} times the parameter: check the L2 term, whose gradient is 2λW"
    return None


def _factor(a: np.ndarray, b: np.ndarray) -> float:
    return float(np.vdot(a, b) / max(np.vdot(b, b), 1e-300))


def _name_factor(factor: float, batch: int | None) -> str:
    if np.isclose(factor, -1, rtol=PATTERN):
        return "the sign is flipped"
    if batch and batch > 1 and np.isclose(factor, batch, rtol=PATTERN):
        return f"{batch} times too large: not divided by the batch size"
    if batch and batch > 1 and np.isclose(factor, 1 / batch, rtol=PATTERN):
        return f"{batch} times too small: divided by the batch size twice"
    return f"off by a constant factor of {factor:.6g}"
