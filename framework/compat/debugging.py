"""Test values, and the helpers that libraries took from `theano.tests` for their own tests."""

import gc
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Constant, Variable

from framework._support.notices import warn
from framework.compat import gradient
from framework.compat.config import config
from framework.compat.tensor import allclose_by_dtype
from framework.engine import Shared
from framework.errors import HousekeepingWarning

_ballast: list[Any] = []


def get_test_value(v: Any) -> Any:
    """The value of a constant or a shared variable, or the `tag.test_value` that was put on another."""
    variable = v if isinstance(v, Variable) else pt.as_tensor_variable(v)
    if isinstance(variable, Constant):
        return variable.data
    if isinstance(variable, Shared):
        return variable.get_value(borrow=True)
    if not hasattr(variable.tag, "test_value"):
        raise AttributeError(f"{variable} has no test value, and none is computed: use variable.eval({{...}}).")
    return variable.tag.test_value


def get_debug_values(*variables: Any) -> list[Any]:
    """A list of one entry that holds the test values, if they are on and each variable has one, or else of none."""
    if config.compute_test_value == "off":
        return []
    try:
        values = tuple(map(get_test_value, variables))
    except AttributeError:
        return []
    return list(values) if len(values) == 1 else [values]


def debug_error_message(msg: str, kind: type[Exception] = ValueError) -> None:
    if config.compute_test_value != "warn":
        raise kind(msg)
    warn(msg, HousekeepingWarning)


def debug_assert(condition: Any, msg: str | None = None) -> None:
    if not condition:
        debug_error_message(msg or "debug_assert failed", AssertionError)


def disturb_mem() -> None:
    """Move later objects to other addresses, to show up code that depends on them."""
    gc.collect()
    _ballast[:] = [[None] * size for size in np.random.default_rng().integers(1, 64, 1000)]


def fetch_seed(pseed: int | None = None) -> int:
    return pseed or 666


def seed_rng(pseed: int | None = None) -> int:
    np.random.seed(fetch_seed(pseed))
    return fetch_seed(pseed)


def verify_grad(op: Any, pt: Any, n_tests: int = 2, rng: Any = None, *rest: Any, **named: Any) -> None:
    gradient.verify_grad(op, pt, n_tests, rng or np.random.RandomState(fetch_seed()), *rest, **named)


def assert_allclose(expected: Any, value: Any, rtol: float | None = None, atol: float | None = None) -> None:
    if not allclose_by_dtype(expected, value, rtol, atol):
        raise AssertionError(f"Expected {expected}, but got {value}.")
