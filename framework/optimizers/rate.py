"""An optimizer's learning rate, held in variables so that a new value compiles nothing."""

from collections.abc import Callable, Mapping
from typing import TypeAlias

import numpy as np
import pytensor
import pytensor.tensor as T
from pytensor.compile import Mode
from pytensor.graph import Variable

from framework._support.arguments import real
from framework.engine import BUILDING, Shared, Tensor, fingerprint
from framework.optimizers.state import variable
from framework.schedules import Schedule

Rate: TypeAlias = float | Callable[[Tensor], Tensor]


class LearningRate:
    """A number or a schedule, times `scale`. A built-in schedule's constants are variables too."""

    _built_digest: str | None = None  # of the graph that a user's own schedule gave, when a step was last built

    def __init__(self, rate: Rate) -> None:
        self.number = variable("learning_rate", 0, "float64")
        self.scale = variable("rate_scale", 1, "float64")
        self.schedule: Callable[[Tensor], Tensor] | None = None
        self._constants: dict[str, Shared] = {}
        self.set(rate, is_in_use=False)

    def get(self) -> Rate:
        if self.schedule is None:
            return float(self.number.get_value(borrow=True))
        return self.schedule

    def set(self, rate: Rate, *, is_in_use: bool) -> None:
        """Once the rate `is_in_use` by a graph, only the values of its variables can change."""
        if isinstance(rate, Mapping):
            raise TypeError(
                "learning_rate is one number or schedule. For a rate for each part, add factors on it, as in "
                "Adam(1e-4, rate_factors={'head': 10})."
            )
        if is_in_use and not self._has_same_graph(rate):
            raise ValueError(
                "The step is already built, so a number can give way only to a number, and a built-in schedule to "
                "another of its kind. Set rate_scale, which multiplies any rate, or make a new optimizer."
            )
        if not callable(rate):
            self.number.set_value(np.asarray(real(rate, "learning_rate", least=0)))
        self.schedule = rate if callable(rate) else None
        constants = rate.constants() if isinstance(rate, Schedule) else {}
        if is_in_use:
            for name, value in constants.items():
                self._constants[name].set_value(np.asarray(value))
        else:
            self._constants = {
                name: variable(f"schedule.{name}", value, "int64" if isinstance(value, int) else "float64")
                for name, value in constants.items()
            }

    def _has_same_graph(self, rate: Rate) -> bool:
        if isinstance(rate, Schedule):
            return type(rate) is type(self.schedule)
        return self.schedule is None and not callable(rate)

    def symbolic(self, updates: Tensor, dtype: str) -> Tensor:
        """The rate of the update that follows this many."""
        with pytensor.config.change_flags(floatX=dtype):
            if self.schedule is None:
                rate = self.number
            elif isinstance(self.schedule, Schedule):
                rate = self.schedule(updates, self._constants)
            else:
                rate = T.as_tensor_variable(self.schedule(updates))
                self._built_digest = _digest(self.schedule)
        if rate.ndim:
            raise ValueError(f"The schedule must give a scalar rate, and it gave shape {rate.type.shape}.")
        return T.cast(rate, dtype) * T.cast(self.scale, dtype)

    def after(self, updates: int) -> float:
        """As `symbolic`, but a number."""
        if self.schedule and self._built_digest and self._built_digest != _digest(self.schedule):
            raise ValueError(
                "The schedule reads a Python value that has changed since the step was built, so the steps would keep "
                "the old one. Keep that value in a shared variable, set rate_scale, or make a new optimizer."
            )
        rate = self.get()
        if isinstance(rate, Schedule):
            rate = rate(updates)
        elif callable(rate):
            rate = rate(T.constant(updates, dtype="int64"))
        if isinstance(rate, Variable):
            with BUILDING:
                rate = rate.eval(mode=Mode(linker="py", optimizer=None))
        return float(rate) * float(self.scale.get_value(borrow=True))


def _digest(schedule: Callable[[Tensor], Tensor]) -> str:
    with BUILDING, pytensor.config.change_flags(floatX="float64"):
        step = T.lscalar()
        return fingerprint([step], [T.as_tensor_variable(schedule(step))]).digest
