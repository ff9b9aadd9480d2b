"""Values that change with the step count, such as a learning rate or a KL weight.

An optimizer accepts any function of a symbolic step as its rate. The step counts the updates made so far, from 0.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as T
from pytensor.graph import Variable

from framework._support.arguments import count, positive, real
from framework.engine import Shared, Tensor

__all__ = ["Schedule", "cosine", "exponential", "linear", "step_decay"]


class Schedule(ABC):
    """A function of the step count: the base of the built-in schedules.

    Called on an integer it gives a float, and on a symbolic step a symbolic value.

    >>> schedule = linear(0.0, 1.0, 4)
    >>> schedule(1), schedule(T.lscalar()).ndim
    (0.25, 0)
    """

    def __call__(self, step: int | Tensor, variables: Mapping[str, Shared] | None = None) -> float | Tensor:
        """The value at `step`. An optimizer passes `variables` that stand for the `constants`."""
        if not isinstance(step, Variable):
            return float(self._at(np.int64(count(step, "A schedule's step", least=0)), np, **self.constants()))
        constants = {}
        for name, value in self.constants().items():
            given = T.constant(np.asarray(value)) if variables is None else variables[name]
            constants[name] = given if isinstance(value, int) else _floating(given)
        return T.cast(self._at(step, T, **constants), pytensor.config.floatX)

    @abstractmethod
    def constants(self) -> dict[str, int | float]:
        """The numbers in the formula. Schedules of one kind differ only in these, and so share a compiled step."""

    def updates(self, variable: Shared, steps: Shared) -> list[tuple[Shared, Tensor]]:
        """Make a variable of your own follow the schedule.

        Args:
            variable: The shared scalar that holds the value. Start it at `schedule(0)`.
            steps: A shared integer that counts the steps. Start it at 0.

        Returns:
            The pairs (variable, new value) that advance both by one step. Add them to a layer's `updates` in training.
        """
        if not steps.dtype.startswith(("int", "uint")):
            raise TypeError(f"The step counter is {steps.dtype}, which stops counting when it is large. Make it int64.")
        following = T.cast(steps + 1, steps.dtype)
        return [(steps, following), (variable, T.cast(self(following), variable.dtype))]

    @staticmethod
    @abstractmethod
    def _at(step: Any, xp: ModuleType, *args: Any, **kwargs: Any) -> Any:
        """The formula, written with the functions that NumPy and PyTensor both have. `xp` is one of the two."""


@dataclass(frozen=True)
class _Cosine(Schedule):
    peak: float
    steps: int
    warmup: int
    floor: float

    def constants(self) -> dict[str, int | float]:
        return {
            "steps": self.steps,
            "warmup": self.warmup,
            "rise": self.peak / max(self.warmup, 1),
            "height": self.peak - self.floor,
            "floor": self.floor,
        }

    @staticmethod
    def _at(step: Any, xp: ModuleType, steps: Any, warmup: Any, rise: Any, height: Any, floor: Any) -> Any:
        left = _floating(xp.maximum(steps - step, 0)) / _floating(steps - warmup)
        # The same curve as (1 + cos) / 2, which would lose its last values to rounding in float32.
        falling = floor + height * xp.sin(math.pi / 2 * left) ** 2
        return xp.where(step < warmup, _floating(step + 1) * rise, falling)

    def __repr__(self) -> str:
        return f"cosine({self.peak}, {self.steps}, warmup={self.warmup}, floor={self.floor})"


@dataclass(frozen=True)
class _Decay(Schedule):
    initial: float
    factor: float
    every: int
    floor: float
    in_steps: bool

    def constants(self) -> dict[str, int | float]:
        # The value falls in stairs. A smooth decay has one at every step.
        stair = self.every if self.in_steps else 1
        return {
            "initial": self.initial,
            # The logarithm, because float32 rounds a factor such as 1 - 1e-8 to 1.
            "log_factor": math.log(self.factor),
            "stair": stair,
            "stairs": self.every / stair,
            "floor": self.floor,
        }

    @staticmethod
    def _at(step: Any, xp: ModuleType, initial: Any, log_factor: Any, stair: Any, stairs: Any, floor: Any) -> Any:
        periods = _floating(step // stair) / stairs
        return xp.maximum(initial * xp.exp(periods * log_factor), floor)

    def __repr__(self) -> str:
        name = "step_decay" if self.in_steps else "exponential"
        return f"{name}({self.initial}, {self.factor}, every={self.every}, floor={self.floor})"


@dataclass(frozen=True)
class _Linear(Schedule):
    start: float
    end: float
    steps: int

    def constants(self) -> dict[str, int | float]:
        return {"start": self.start, "end": self.end, "steps": self.steps}

    @staticmethod
    def _at(step: Any, xp: ModuleType, start: Any, end: Any, steps: Any) -> Any:
        done = _floating(xp.minimum(step, steps)) / _floating(steps)
        return start * (1 - done) + end * done

    def __repr__(self) -> str:
        return f"linear({self.start}, {self.end}, {self.steps})"


def cosine(peak: float, steps: int, *, warmup: int = 0, floor: float = 0.0) -> Schedule:
    """Rise in a line to `peak` over `warmup` steps, then fall along half a cosine to `floor` at `steps`, and stay.

    After the warm-up: floor + (peak - floor) · (1 + cos(π · (t - warmup) / (steps - warmup))) / 2 (Loshchilov and
    Hutter, 2017). During it: peak · (t + 1) / warmup, so that the first step counts.

    Args:
        peak: The greatest value.
        steps: The step at which the value reaches `floor`. It includes the warm-up.
        warmup: The number of steps over which the value rises.
        floor: The least value.

    Returns:
        A `Schedule`.

    >>> [round(cosine(1.0, 6, warmup=2)(t), 2) for t in range(8)]
    [0.5, 1.0, 1.0, 0.85, 0.5, 0.15, 0.0, 0.0]
    """
    peak = real(peak, "cosine: peak")
    steps = count(steps, "cosine: steps")
    warmup = count(warmup, "cosine: warmup", least=0)
    if warmup >= steps:
        raise ValueError(f"cosine: steps ({steps}) includes the warm-up ({warmup}), so it must be the larger.")
    return _Cosine(peak, steps, warmup, real(floor, "cosine: floor", most=peak))


def exponential(initial: float, factor: float, *, every: int = 1, floor: float = 0.0) -> Schedule:
    """Smooth decay that stays at its floor: max(initial · factor^(t / every), floor).

    Args:
        initial: The value at step 0.
        factor: What the value is multiplied by over each period: above 0 and at most 1.
        every: The number of steps in a period.
        floor: The least value.

    Returns:
        A `Schedule`.

    >>> [round(exponential(1.0, 0.5, floor=0.2)(t), 2) for t in range(5)]
    [1.0, 0.5, 0.25, 0.2, 0.2]
    """
    return _decay("exponential", initial, factor, every, floor, in_steps=False)


def step_decay(initial: float, factor: float, *, every: int, floor: float = 0.0) -> Schedule:
    """Decay in stairs: max(initial · factor^(t // every), floor).

    Args:
        initial: The value at step 0.
        factor: What the value is multiplied by over each period: above 0 and at most 1.
        every: The number of steps in a period.
        floor: The least value.

    Returns:
        A `Schedule`.

    >>> [round(step_decay(1.0, 0.1, every=2)(t), 2) for t in range(5)]
    [1.0, 1.0, 0.1, 0.1, 0.01]
    """
    return _decay("step_decay", initial, factor, every, floor, in_steps=True)


def linear(start: float, end: float, steps: int) -> Schedule:
    """A straight line from `start` at step 0 to `end` at `steps`, where it stays.

    Args:
        start: The value at step 0.
        end: The last value.
        steps: The step at which the value reaches `end`.

    Returns:
        A `Schedule`.

    >>> [linear(0.0, 1.0, 2)(t) for t in range(4)]
    [0.0, 0.5, 1.0, 1.0]
    """
    return _Linear(real(start, "linear: start"), real(end, "linear: end"), count(steps, "linear: steps"))


def _decay(name: str, initial: float, factor: float, every: int, floor: float, *, in_steps: bool) -> Schedule:
    initial = real(initial, f"{name}: initial", least=0)
    factor = positive(real(factor, f"{name}: factor", most=1), f"{name}: factor")
    floor = real(floor, f"{name}: floor", most=initial)
    return _Decay(initial, factor, count(every, f"{name}: every"), floor, in_steps)


def _floating(number: Any) -> Any:
    if isinstance(number, Variable):
        return number.astype(pytensor.config.floatX)
    return np.float64(number)
