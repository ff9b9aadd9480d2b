"""Sample weights as numbers of repeats."""

import numpy as np

_WIDEST_RATIO = 1e12  # Beside a weight that is so many times larger, the exact size of a weight is of no account.


def as_counts(weights: np.ndarray) -> np.ndarray:
    """The weights, scaled up if need be so that each row that has any counts at least once.

    Whole numbers stay as they are, and equal weights that add up to 1 become ones.
    """
    weights = np.asarray(weights, "float64")
    weights = np.where(weights > 0, weights.clip(weights.max(initial=0) / _WIDEST_RATIO), 0)
    return weights / weights[weights > 0].min(initial=1)
