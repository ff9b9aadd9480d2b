"""`Trainer.profile`: where the time of a run goes."""

import itertools
from collections.abc import Generator
from contextlib import ExitStack, closing
from dataclasses import dataclass

import numpy as np

from framework._support.arguments import count
from framework._support.views import text_table
from framework.datasets import Window
from framework.engine import running_time
from framework.model import layer_times
from framework.trainers.functions import Functions
from framework.trainers.settings import Plan
from framework.trainers.step_functions import TrainingFunction

_MOST_OPERATIONS = 12  # That are printed.


@dataclass(frozen=True, repr=False)
class Profile:
    """What `Trainer.profile` measured. It prints as a report.

    Args:
        seconds: "building" the graphs and "compiling" the step, which a Trainer does once; and of each step, the
            wait for its "data" and the time of the "steps" themselves.
        steps: How many steps were timed.
        layers: By path, the seconds that a layer takes on one batch when it runs alone: forwards and backwards, with
            the layers inside it. A step also has the cost and the optimizer, and fuses layers, so the sums differ.
        without_kernel: The heavy operations of a step that have no native kernel, and are left to XLA or Python.

    >>> print(Profile({"building": 0.5, "compiling": 1.0, "data": 0.001, "steps": 0.003}, 50, {}, []))
    Building   500.0 ms  once
    Compiling     1.0 s  once
    Data         1.0 ms  a step, 25%
    Steps        3.0 ms  a step, 75%: 250 steps/s over 50 steps
    <BLANKLINE>
    No heavy operation lacks a native kernel.
    """

    seconds: dict[str, float]
    steps: int
    layers: dict[str, float]
    without_kernel: list[str]

    def __repr__(self) -> str:
        return "\n\n".join(filter(None, [self._phases(), self._layers(), self._operations()]))

    def _phases(self) -> str:
        data, steps = self.seconds["data"], self.seconds["steps"]
        speed = f"{1 / (data + steps):,.{0 if data + steps < 0.1 else 2}f} steps/s over {self.steps:,} steps"
        notes = {
            "building": "once",
            "compiling": "once",
            "data": f"a step, {data / (data + steps):.0%}",
            "steps": f"a step, {steps / (data + steps):.0%}: {speed}",
        }
        return text_table([(name.title(), _duration(self.seconds[name]), note) for name, note in notes.items()], [1])

    def _layers(self) -> str:
        outermost = [path for path in self.layers if not any(path.startswith(f"{other}.") for other in self.layers)]
        total = sum(self.layers[path] for path in outermost) or 1.0
        if not self.layers:
            return ""
        rows = [(path, _duration(seconds), f"{seconds / total:.0%}") for path, seconds in self.layers.items()]
        return text_table([("Layer", "Alone", "Share"), *rows], right=[1, 2])

    def _operations(self) -> str:
        if not self.without_kernel:
            return "No heavy operation lacks a native kernel."
        lines = self.without_kernel[:_MOST_OPERATIONS]
        if rest := self.without_kernel[_MOST_OPERATIONS:]:
            lines.append(f"and {len(rest)} smaller ones")
        return "\n  ".join(["Without a native kernel:", *lines])


def _duration(seconds: float) -> str:
    for unit, size in (("s", 1), ("ms", 1e-3)):
        if seconds >= size:
            return f"{seconds / size:,.1f} {unit}"
    return f"{seconds * 1e6:.0f} us"


def measure(functions: Functions, plan: Plan, steps: int, *, by_layer: bool) -> Profile:
    """Take steps and time them, and take all of that back."""
    steps = count(steps, "profile: steps")
    training = functions.training(plan.train)
    with ExitStack() as stack:
        stack.callback(training.undoer())
        windows = stack.enter_context(closing(_windows(training, plan, plan.shuffling_seed(functions.recipe))))
        # The first window is not timed: the store is filled for it, and a program's first call is slower.
        first = next(windows)
        _take_steps(training, first, 1, 0)
        batch = _first_batch(first)
        without_kernel = training.loop.without_kernel(training.batches(first))

        # This clock stands still for compiling, as for a short last batch.
        taken = fetched = 0
        waiting = stepping = 0.0
        while taken < steps:
            asked = running_time()
            window = next(windows)
            arrived = running_time()
            fetched += len(window.rows)
            taken += _take_steps(training, window, steps - taken, taken)
            waiting += arrived - asked
            stepping += running_time() - arrived

    seconds = {
        "building": functions.seconds_building,
        "compiling": training.loop.seconds_compiling,
        "data": waiting / fetched,
        "steps": stepping / steps,
    }
    layers = layer_times(functions.recipe.model, batch, plan.train.static) if by_layer else {}
    return Profile(seconds, steps, layers, without_kernel)


def _windows(training: TrainingFunction, plan: Plan, seed: int | None) -> Generator[Window, None, None]:
    """For as many epochs as are wanted."""
    for epoch in itertools.count():
        with closing(training.windows(plan.train, plan.batch_size, seed=seed, epoch=epoch)) as windows:
            is_empty = True
            for window in windows:
                is_empty = False
                yield window
        if is_empty:
            raise ValueError("The training data has run out of batches. Profile fewer steps.")


def _take_steps(training: TrainingFunction, window: Window, most: int, steps_before: int) -> int:
    wanted = min(most, len(window.rows))
    taken = 0
    while taken < wanted:
        outcome = training.run(window, taken, wanted - taken, steps_before + taken, "the training data", explain=True)
        if outcome.error:
            raise outcome.error
        taken += len(outcome.outputs)
    return taken


def _first_batch(window: Window) -> dict[str, np.ndarray]:
    rows = window.rows[0]
    return {name: np.asarray(values)[rows[slice(*window.columns_of(name))]] for name, values in window.data.items()}
