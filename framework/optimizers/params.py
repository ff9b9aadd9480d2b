"""The params and gradients that an optimizer is given, and settings that differ from param to param."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import pytensor.tensor as T
from pytensor.compile import SharedVariable

from framework._support.selection import compile_pattern, matching, select
from framework.engine import Shared, Tensor

Params: TypeAlias = Sequence[Shared] | Mapping[str, Shared]
Grads: TypeAlias = Sequence[Tensor] | Mapping[str, Tensor]
Amounts: TypeAlias = float | Mapping[Any, float] | None


def by_path(params: Params) -> dict[str, Shared]:
    """`params` as a dict. Those in a list go by their names, or by position where a name is missing or repeated."""
    if isinstance(params, Mapping):
        named = dict(params)
    elif isinstance(params, Iterable) and not isinstance(params, SharedVariable):
        params = list(params)
        names = [getattr(param, "name", None) for param in params]
        uses = Counter(names)
        paths = [name if name and uses[name] == 1 else f"{name or 'param'}#{i}" for i, name in enumerate(names)]
        named = dict(zip(paths, params, strict=True))
    else:
        raise TypeError(f"params must be a list or a dict of shared variables, not {params!r}.")
    if not named:
        raise ValueError("The optimizer was given no params. A model has them once it is built.")
    seen: dict[Shared, str] = {}
    for path, param in named.items():
        if not isinstance(param, SharedVariable):
            raise TypeError(f"{path}: only a shared variable can be trained, and this is a {type(param).__name__}.")
        if not param.dtype.startswith("float"):
            raise TypeError(f"{path}: a param must hold floats, and this one is {param.dtype}.")
        if seen.setdefault(param, path) != path:
            raise ValueError(f"{seen[param]} and {path} are one variable. List each param once.")
    return named


def matched(named: Mapping[str, Shared], grads: Grads) -> dict[Shared, Tensor]:
    """Each param's gradient, in the param's dtype."""
    if isinstance(grads, Mapping):
        if grads.keys() != named.keys():
            raise ValueError(f"The params are {list(named)} but the gradients are for {list(grads)}.")
        grads = [grads[path] for path in named]
    if not isinstance(grads, Sequence):
        raise TypeError(f"grads must be a list with a gradient for each param, not {grads!r}: use pytensor.grad.")
    if len(grads) != len(named):
        raise ValueError(f"There are {len(named)} params but {len(grads)} gradients.")
    result = {}
    for (path, param), grad in zip(named.items(), map(T.as_tensor_variable, grads), strict=True):
        shape, given = param.get_value(borrow=True).shape, grad.type.shape
        if len(given) != len(shape) or any(size not in (None, due) for size, due in zip(given, shape, strict=True)):
            raise ValueError(f"{path} has shape {shape} but its gradient has {given}. Are the two lists in one order?")
        result[param] = T.cast(grad, param.dtype)
    return result


class IfTrained(str):
    """A pattern that may pick none of an optimizer's params, since all that it matches may be frozen."""


class PerParam:
    """A setting given as one number for all params, or as {choice of params: number}, where the last match wins."""

    def __init__(self, amounts: Amounts, name: str, check: Callable[[object, str], float], least_axes: int = 0):
        self.name = name
        self._least_axes = least_axes
        self._everywhere = None if amounts is None or isinstance(amounts, Mapping) else check(amounts, name)
        entries = amounts.items() if isinstance(amounts, Mapping) else ()
        self._entries = [(choice, check(amount, f"{name}[{choice!r}]")) for choice, amount in entries]
        self._labels = [self._label(choice) for choice, _ in self._entries]

    def resolve(self, named: Mapping[str, Shared], neutral: float = 0) -> dict[Shared, float]:
        """The params that get an amount other than `neutral`, which has no effect."""
        amounts: dict[Shared, float] = {}
        entries = [("", self._everywhere)] if self._everywhere is not None else self._entries
        for index, (choice, amount) in enumerate(entries):
            if isinstance(choice, IfTrained) and not matching(named, choice, self.name):
                continue
            chosen = select(named, choice, self.name)
            fitting = [param for param in chosen.values() if param.ndim >= self._least_axes]
            if not fitting:
                raise ValueError(
                    f"{self.name} acts on params with {self._least_axes} axes or more, "
                    f"and none of these has them: {', '.join(chosen)}."
                )
            amounts.update(dict.fromkeys(fitting, amount))
            if not isinstance(choice, str | re.Pattern):
                self._labels[index] = ", ".join(chosen)
        return {param: amount for param, amount in amounts.items() if amount != neutral}

    def setting(self) -> float | list[list[str | float]] | None:
        """The setting as JSON. A layer or a variable goes by its params' paths once these are known."""
        pairs = zip(self._labels, self._entries, strict=True)
        return [[label, amount] for label, (_, amount) in pairs] or self._everywhere

    def _label(self, choice: object) -> str:
        if isinstance(choice, str | re.Pattern):
            return compile_pattern(choice, self.name).pattern
        return type(choice).__name__
