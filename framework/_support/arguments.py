"""Checks on the numbers that layers, optimizers and schedules are made with."""

import math
from numbers import Integral, Real


def real(value: object, what: str, *, least: float = -math.inf, most: float = math.inf) -> float:
    """`value` as a finite Python float in [least, most]. A NumPy float64 would widen a float32 graph."""
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{what} must be a number, not {value!r}.")
    number = float(value)
    if not math.isfinite(number):
        raise ValueError(f"{what} must be finite, not {number}.")
    if number < least:
        raise ValueError(f"{what} must be at least {least:g}, not {number:g}.")
    if number > most:
        raise ValueError(f"{what} must be at most {most:g}, not {number:g}.")
    return number


def positive(value: object, what: str) -> float:
    number = real(value, what)
    if number <= 0:
        raise ValueError(f"{what} must be above 0, not {number:g}.")
    return number


def fraction(value: object, what: str) -> float:
    """A number in [0, 1), such as a decay or a drop probability."""
    number = real(value, what)
    if not 0 <= number < 1:
        raise ValueError(f"{what} must be at least 0 and below 1, not {number:g}.")
    return number


def count(value: object, what: str, *, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{what} must be an integer, not {value!r}.")
    if int(value) < least:
        raise ValueError(f"{what} must be at least {least}, not {value}.")
    return int(value)
