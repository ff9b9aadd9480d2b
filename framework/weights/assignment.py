"""Putting named arrays into named variables, all or nothing."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from weakref import WeakKeyDictionary, WeakSet

import numpy as np

from framework.engine import Shared

# The variables, such as averages, that are given any value that is loaded into another.
_followers: WeakKeyDictionary[Shared, WeakSet[Shared]] = WeakKeyDictionary()


@dataclass(frozen=True)
class LoadReport:
    """What `Model.load` took from a file, and what it skipped.

    Args:
        loaded: The paths of the variables that were set.
        skipped: For each path that was left out, the reason.

    >>> print(LoadReport(("hidden.W",), {"out.W": "it is not in the file"}))
    Loaded 1, skipped 1.
      out.W: it is not in the file.
    """

    loaded: tuple[str, ...]
    skipped: Mapping[str, str]

    def __str__(self) -> str:
        return f"Loaded {len(self.loaded)}, skipped {len(self.skipped)}." + _listing(self.skipped)


def _listing(problems: Mapping[str, str]) -> str:
    return "".join(f"\n  {name}: {problem}." for name, problem in problems.items())


def compare(
    variables: Mapping[str, Shared], arrays: Mapping[str, np.ndarray], *, source: str, strict: bool
) -> LoadReport:
    """What `assign` would do. If `strict`, anything that it would skip is an error."""
    problems = _problems(variables, arrays, exact=False)
    if strict and problems:
        raise ValueError(f"{source} does not fit the model:{_listing(problems)}\nPass strict=False to skip these.")
    loaded = tuple(name for name in variables if name not in problems)
    if problems and not loaded:
        raise ValueError(f"Nothing in {source} fits the model:{_listing(problems)}")
    return LoadReport(loaded, problems)


def mismatches(variables: Mapping[str, Shared], arrays: Mapping[str, np.ndarray]) -> str:
    """Every difference in names, shapes and dtypes, a line each."""
    return _listing(_problems(variables, arrays, exact=True))


def _problems(variables: Mapping[str, Shared], arrays: Mapping[str, np.ndarray], *, exact: bool) -> dict[str, str]:
    found = {name: _problem(variables.get(name), arrays.get(name), exact) for name in {**variables, **arrays}}
    return {name: problem for name, problem in found.items() if problem}


def _problem(variable: Shared | None, array: np.ndarray | None, exact: bool) -> str:
    if variable is None:
        return "the model has no such variable"
    if array is None:
        return "it is not in the file"
    present = variable.get_value(borrow=True)
    if array.shape != present.shape:
        return f"the file holds {array.shape} but the model needs {present.shape}"
    if array.dtype == present.dtype or (not exact and _can_cast(array, present.dtype)):
        return ""
    return f"the file holds {array.dtype} but the model needs {present.dtype}"


def _can_cast(array: np.ndarray, dtype: np.dtype) -> bool:
    """Floats may be rounded, but nothing may overflow or lose its fraction."""
    with np.errstate(all="ignore"):
        cast = array.real.astype(dtype)
    if dtype.kind == "f" and array.dtype.kind != "c":
        return bool((np.isfinite(cast) == np.isfinite(array)).all())
    return bool((cast == array).all())


def load_together(variable: Shared, follower: Shared) -> None:
    """Give `follower` any value that is loaded into `variable`: an average must not outlive its weights."""
    _followers.setdefault(variable, WeakSet()).add(follower)


def was_loaded(variable: Shared) -> bool:
    """Whether `assign` has ever set this variable."""
    return getattr(variable.tag, "was_loaded", False)


def assign(
    variables: Mapping[str, Shared], arrays: Mapping[str, np.ndarray], *, source: str, strict: bool = True
) -> LoadReport:
    """Set each variable to the array of its name, as loading does. After an error nothing has changed.

    Unlike `set_value`, it also resets any average that an optimizer keeps of a variable.

    Args:
        variables: Shared variables by name.
        arrays: Their new values by name.
        source: What to call the arrays in an error, such as the path of their file.
        strict: If False, what does not fit is skipped.

    >>> from framework import Sequential, layers
    >>> model = Sequential([layers.Dense(1, bias=False)]).build([[1.0]])
    >>> assign(model.named_variables(), {"layers.0.W": np.array([[2.0]])}, source="My weights").loaded
    ('layers.0.W',)
    """
    report = compare(variables, arrays, source=source, strict=strict)
    values = {name: arrays[name].astype(variables[name].dtype, order="C") for name in report.loaded}
    for name, value in values.items():
        variable = variables[name]
        variable.set_value(value, borrow=True)
        variable.tag.was_loaded = True
        for follower in _followers.get(variable, ()):
            follower.set_value(value)
    return report


@contextmanager
def trying(variables: Mapping[str, Shared], arrays: Mapping[str, np.ndarray]) -> Iterator[None]:
    """Let the variables hold the arrays of their names for a while. They must fit. Nothing is copied."""
    own = {name: variable.get_value(borrow=True) for name, variable in variables.items()}
    try:
        for name, variable in variables.items():
            variable.set_value(arrays[name].astype(variable.dtype, copy=False), borrow=True)
        yield
    finally:
        for name, variable in variables.items():
            variable.set_value(own[name], borrow=True)
