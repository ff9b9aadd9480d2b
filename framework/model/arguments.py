"""The arguments that `predict` and `build` pass to a method: arrays become inputs, and the rest is compiled in."""

import copy
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from framework.engine import Shared, Tensor
from framework.model import fields


class ArrayArgument(NamedTuple):
    dtype: np.dtype
    row_shape: tuple[int | None, ...]

    def symbolic(self) -> Tensor:
        return fields.symbolic(None, self.dtype, self.row_shape)


class PlainArgument(NamedTuple):
    kind: type  # since 1, 1.0 and True are equal
    value: Any

    def symbolic(self) -> Any:
        return self.value


class TupleArgument(tuple["Argument", ...]):
    def symbolic(self) -> tuple[Any, ...]:
        return tuple(part.symbolic() for part in self)


Argument = ArrayArgument | PlainArgument | TupleArgument


class Arguments:
    """`arrays` holds the arrays in order. Calls with an equal `signature` can share a graph."""

    def __init__(self, method: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], dtype: str) -> None:
        if len(args) == 1 and isinstance(given := args[0], Mapping):
            args, kwargs = (), fields.chosen(method, {**given, **kwargs}) | kwargs
        self.arrays: list[Any] = []
        self._names: list[str] = []
        self._float = np.dtype(dtype)
        positional = TupleArgument([self._add(value, f"input {i}") for i, value in enumerate(args, 1)])
        self.signature = positional, tuple([(name, self._add(value, name)) for name, value in kwargs.items()])

    def _add(self, value: Any, name: str) -> Argument:
        if value is None or isinstance(value, bool | int | float | str | Shared):
            return PlainArgument(type(value), value)
        if isinstance(value, tuple) and value and all(isinstance(part, np.ndarray | tuple) for part in value):
            return TupleArgument([self._add(part, name) for part in value])
        if isinstance(value, Tensor):
            raise TypeError(f"{name} is symbolic. Pass arrays here; on a symbolic input, call the model itself.")
        array = fields.as_rows(value, name)
        if not array.shape:
            return self._add(array[()].item(), name)
        self.arrays.append(array)
        self._names.append(name)
        return ArrayArgument(self._float if array.dtype.kind == "f" else array.dtype.newbyteorder("="), array.shape[1:])

    def rows(self) -> int:
        lengths = [len(array) for array in self.arrays]
        if len(set(lengths)) > 1:
            listing = ", ".join(f"{name} has {length}" for name, length in zip(self._names, lengths, strict=True))
            raise ValueError(f"Every input needs one row per example, but their lengths differ: {listing}.")
        return lengths[0] if lengths else 0

    def with_any_length(self) -> "Arguments":
        """The same arrays, under a signature that leaves the second axis open wherever it is as long as the first's."""
        length = self.arrays[0].shape[1]

        def opened(argument: Any) -> Any:
            if isinstance(argument, ArrayArgument) and argument.row_shape[:1] == (length,):
                return ArrayArgument(argument.dtype, (None, *argument.row_shape[1:]))
            return TupleArgument(map(opened, argument)) if isinstance(argument, TupleArgument) else argument

        twin = copy.copy(self)
        positional, named = self.signature
        twin.signature = opened(positional), tuple([(name, opened(argument)) for name, argument in named])
        return twin

    def symbolic(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        positional, named = self.signature
        return positional.symbolic(), {name: argument.symbolic() for name, argument in named}
