"""Compilation modes. All but `NanGuardMode`, and those of `monitoring`, mean the same."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np


class Mode:
    """Takes Theano's choices of linker and optimizer, none of which changed a result."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def including(self, *tags: str) -> "Mode":
        return self

    excluding = requiring = including


class NanGuardMode(Mode):
    """Raises AssertionError when a function's input, output or update is NaN, infinite, or beyond 1e10."""

    def __init__(self, nan_is_error: bool = True, inf_is_error: bool = True, big_is_error: bool = True, **kwargs: Any):
        self.forbidden = {"NaN": nan_is_error, "Inf": inf_is_error, "Big value": big_is_error}

    def check(self, groups: Mapping[str, Iterable[Any]]) -> None:
        for what, values in groups.items():
            for value in (array for array in map(np.asarray, values) if array.dtype.kind == "f"):
                found = {"NaN": np.isnan(value), "Inf": np.isinf(value), "Big value": abs(value) > np.float64(1e10)}
                for fault, where in found.items():
                    if self.forbidden[fault] and where.any():
                        raise AssertionError(f"{fault} detected in {what} of a function.")


FAST_RUN = FAST_COMPILE = Mode()
_PLAIN = ("Mode", "FAST_RUN", "FAST_COMPILE", "DebugMode", "DEBUG_MODE", "ProfileMode", "PROFILE_MODE")


def get_mode(mode: Any = None) -> Mode:
    if isinstance(mode, Mode):
        return mode
    if mode == "NanGuardMode":
        return NanGuardMode()
    if isinstance(mode, str) and mode not in _PLAIN:
        raise ValueError(f"There is no mode {mode!r}. Leave it out, or use one of {', '.join(_PLAIN)}, NanGuardMode.")
    return FAST_RUN


get_default_mode = get_mode
