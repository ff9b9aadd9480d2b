"""The type of the options that all optimizers share."""

from typing import TypedDict

from framework.optimizers.params import Amounts


class Options(TypedDict, total=False):
    """The keyword arguments that `Optimizer` describes, as a type for `**options: Unpack[Options]`.

    >>> from framework.optimizers import SGD
    >>> SGD(0.1, **Options(clip_norm=1.0, l2=1e-4)).clip_norm
    1.0
    """

    accumulate: int
    skip_below: float | None
    l1: Amounts
    l2: Amounts
    clip_value: float | None
    clip_norm: float | None
    rate_factors: Amounts
    rows_only: bool
    weight_decay: Amounts
    max_norm: Amounts
    average: float | None
    average_state: bool | None
