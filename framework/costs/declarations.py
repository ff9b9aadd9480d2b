"""What a cost or a metric says about itself, in attributes of the function."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])


def built_in(*, higher_is_better: bool) -> Callable[[Function], Function]:
    """Mark a built-in cost or metric, whose other arguments are options that no field of the data fills."""

    def mark(function: Any) -> Any:
        function.higher_is_better = higher_is_better
        function.takes_fields = ("mask", "weights")
        return function

    return mark


def declared(function: Any, attribute: str) -> Any:
    """An attribute of a cost or metric, or of the function under a `functools.partial`. None if it has none."""
    if isinstance(function, functools.partial) and not hasattr(function, attribute):
        return declared(function.func, attribute)
    return getattr(function, attribute, None)


def name_of(function: Any) -> str:
    """The name of a cost or metric in the history."""
    while isinstance(function, functools.partial) and not hasattr(function, "__name__"):
        function = function.func
    return str(getattr(function, "__name__", type(function).__name__))
