"""Progress: a bar in a terminal or notebook, and whole lines only in a log file."""

import sys
import threading
import warnings
from collections.abc import Callable, Mapping
from typing import Any

from tqdm import TqdmWarning, tqdm

from framework.engine import processes, running_time

_SECONDS_BETWEEN_LINES = 30.0
_LOCK = threading.RLock()


def _without_processes(bar: type) -> Any:
    """tqdm's own lock is one of `multiprocessing`, and making it fixes how the user's program must start processes."""
    return type(bar.__name__, (bar,), {"get_lock": classmethod(lambda cls: _LOCK), "_lock": _LOCK})


_Console = _without_processes(tqdm)


class Display:
    """Shows a run that has taken `step` steps of `total`, if that is known. Speed and time left leave out compiling."""

    def __init__(self, is_shown: bool, step: int, total: int | None) -> None:
        self._is_shown = is_shown
        self._total = total
        self._first_step = self._step = step
        self._started = self._last_line = running_time()
        self._bar: Any = None
        if is_shown and (sys.stderr.isatty() or "ipykernel" in sys.modules):
            # In a notebook without widgets the bar is text, which is no reason for a warning.
            with warnings.catch_warnings(action="ignore", category=TqdmWarning):
                from tqdm import auto

            layout = "{desc} {n_fmt} steps{postfix}" if total is None else "{l_bar}{bar}| {n_fmt}/{total_fmt}{postfix}"
            self._bar = _without_processes(auto.tqdm)(
                desc="compiling", initial=step, total=total, leave=False, dynamic_ncols=True, bar_format=layout
            )

    def advance(self, step: int, title: str, figures: Callable[[], Mapping[str, float]]) -> None:
        """`figures` gives the training figures so far. It is called only if the cost among them is to be shown."""
        self._step = step
        if self._bar is not None:
            cost = [f"cost {value:.4g}" for name, value in figures().items() if name == "cost"]
            self._bar.set_description_str(title, refresh=False)
            self._bar.set_postfix_str(", ".join([*cost, *self._speed()]), refresh=False)
            self._bar.update(step - self._bar.n)
        elif self._is_shown and running_time() - self._last_line > _SECONDS_BETWEEN_LINES:
            so_far = figures()
            self.line(f"{title}, step {step}", {"train_cost": so_far["cost"]} if "cost" in so_far else {})

    def line(self, title: str, figures: Mapping[str, float]) -> None:
        """Print the figures, but for the rates and the layers' stats, whose names have a dot."""
        if not self._is_shown:
            return
        self._last_line = running_time()
        names = [name for name in figures if "." not in name and not name.startswith("learning_rate")]
        say("  ".join([title, *(f"{name} {figures[name]:.4g}" for name in names), *self._speed()]))

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()

    def _speed(self) -> list[str]:
        speed = (self._step - self._first_step) / max(running_time() - self._started, 1e-9)
        if not speed:
            return []
        parts = [f"{speed:,.0f} steps/s" if speed >= 10 else f"{speed:.2g} steps/s"]
        if self._total is not None:
            parts.append(f"{tqdm.format_interval(max(self._total - self._step, 0) / speed)} left")
        return parts


def say(text: str) -> None:
    """Print a line above the bar, in the first process only."""
    if processes.is_first():
        _Console.write(text, file=sys.stderr)
