"""Choosing params by layer, by variable or by a regular expression on their paths."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Protocol, TypeAlias, runtime_checkable

from pytensor.compile import SharedVariable


@runtime_checkable
class HasVariables(Protocol):
    def named_variables(self) -> dict[str, SharedVariable]: ...


Choice: TypeAlias = "str | re.Pattern[str] | SharedVariable | HasVariables | Sequence[Choice]"


def select(named: Mapping[str, SharedVariable], choice: Choice, purpose: str) -> dict[str, SharedVariable]:
    """The entries of `named` that `choice` picks. Picking none is an error."""
    if isinstance(choice, str | re.Pattern):
        chosen = {named[path] for path in matching(named, choice, purpose)}
    elif isinstance(choice, SharedVariable):
        chosen = {choice}
    elif isinstance(choice, HasVariables):
        chosen = set(choice.named_variables().values())
    elif isinstance(choice, Sequence):
        chosen = {variable for part in choice for variable in select(named, part, purpose).values()}
    else:
        raise TypeError(f"{purpose}: choose params by a layer, a param, a pattern or a list of them, not {choice!r}.")
    picked = {path: variable for path, variable in named.items() if variable in chosen}
    if not picked:
        raise ValueError(f"{purpose}: {choice!r} picks no param. The params are: {', '.join(named) or 'none'}.")
    return picked


def matching(paths: Collection[str], pattern: str | re.Pattern[str], purpose: str) -> list[str]:
    """A whole path means just that layer or variable, so "layers.1" leaves out layers.10. Others match anywhere."""
    exact = [path for path in paths if f"{path}.".startswith(f"{pattern}.")]
    return exact or list(filter(compile_pattern(pattern, purpose).search, paths))


def compile_pattern(pattern: str | re.Pattern[str], purpose: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except re.error as error:
        raise ValueError(
            f"{purpose}: {pattern!r} is not a regular expression ({error}). For any characters, write '.*'."
        ) from None
