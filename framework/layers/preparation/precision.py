"""Features whose variation is lost in the rounding of floats, such as timestamps in float32."""

import numpy as np

from framework.layers.preparation.moments import Moments

# A constant that was computed in a few different ways is off by this many rounding errors.
_ROUNDINGS = 4
# The error that rounding may make in a prepared feature, whose spread is about 1, before it is refused.
_TOLERATED = 1e-3
# Values that differ by less than this share of their size are one constant, with the noise of sums in float64.
_NOISE = 1e-12


def is_constant(moments: Moments, dtype: str) -> np.ndarray:
    """Whether each feature varies by no more than rounding, in the data's own dtype or in this one."""
    eps = max(moments.eps, float(np.finfo(dtype).eps))
    return np.asarray(moments.high - moments.low <= _ROUNDINGS * eps * _magnitude(moments))


def refuse_if_rounded_away(who: str, moments: Moments, spread: np.ndarray) -> None:
    """Refuse features that vary, but by so little for their size that narrowing them to float32 blurs them."""
    varies = moments.high - moments.low > _NOISE * _magnitude(moments)
    lost = np.flatnonzero(varies & (moments.float32_error > _TOLERATED * spread))
    if not lost.size:
        return
    low, high = (float(np.ravel(bound)[lost[0]]) for bound in (moments.low, moments.high))
    others = f", and {lost.size - 1} more are like it" if lost.size > 1 else ""
    raise ValueError(
        f"{who}: feature {lost[0]} runs from {low!r} to {high!r}, and float32 loses much of that to rounding{others}. "
        "Make the model with dtype='float64'. Or take the offset out first: Dataset.from_frame does so for inputs, "
        "and datasets.origins_of finds it in any matrix."
    )


def _magnitude(moments: Moments) -> np.ndarray:
    return np.maximum(np.abs(moments.low), np.abs(moments.high))
