"""Features whose variation is lost in the rounding of floats, such as timestamps in float32."""

import warnings

import numpy as np

from framework.layers.preparation.moments import Moments

# A constant that was computed in a few different ways is off by this many rounding errors.
_ROUNDINGS = 4
# The error that rounding may make in a prepared feature, whose spread is about 1, without a warning.
_TOLERATED = 1e-3


def is_constant(moments: Moments, dtype: str) -> np.ndarray:
    """Whether each feature varies by no more than rounding, in the data's own dtype or in this one."""
    eps = max(moments.eps, float(np.finfo(dtype).eps))
    return np.asarray(moments.high - moments.low <= _ROUNDINGS * eps * _magnitude(moments))


def warn_if_too_fine(who: str, moments: Moments, spread: np.ndarray, dtype: str) -> None:
    """Warn of features that vary, but by so little for their size that `dtype` cannot follow them."""
    varies = moments.high - moments.low > _ROUNDINGS * np.finfo("float64").eps * _magnitude(moments)
    steps = np.spacing(_magnitude(moments).astype(dtype))
    _warn(who, moments, varies & (steps > _TOLERATED * spread), dtype)


def warn_if_collapsed(who: str, moments: Moments, dtype: str) -> None:
    """Warn of features that vary, and become a single number in `dtype`."""
    is_single = np.asarray(moments.low, dtype) == np.asarray(moments.high, dtype)
    _warn(who, moments, is_single & ~is_constant(moments, "float64"), dtype)


def _magnitude(moments: Moments) -> np.ndarray:
    return np.maximum(np.abs(moments.low), np.abs(moments.high))


def _warn(who: str, moments: Moments, is_lost: np.ndarray, dtype: str) -> None:
    lost = np.flatnonzero(is_lost)
    if not lost.size:
        return
    low, high = (float(np.ravel(bound)[lost[0]]) for bound in (moments.low, moments.high))
    others = f", as do {lost.size - 1} more" if lost.size > 1 else ""
    wider = "" if dtype == "float64" else ", or give float64 data to a model with dtype='float64'"
    warnings.warn(
        f"{who}: feature {lost[0]} varies only from {low!r} to {high!r}{others}, and {dtype} loses much or all of that "
        f"to rounding. If it is no constant, subtract a typical value from the data beforehand{wider}.",
        stacklevel=4,
    )
