"""Progress: a bar in a terminal or notebook, and whole lines only in a log file."""

import sys
from collections.abc import Callable, Mapping
from typing import Any

from tqdm import tqdm

from framework.engine import processes, running_time

_SECONDS_BETWEEN_LINES = 30.0


class Display:
    """Speed and time left leave out compiling."""

    def __init__(self, shown: bool, step: int, total: int | None) -> None:
        self._shown, self._total = shown, total
        self._first = self._step = step
        self._start = self._last_line = running_time()
        self._bar: Any = None
        if shown and (sys.stderr.isatty() or "ipykernel" in sys.modules):
            from tqdm.auto import tqdm as bar  # it warns on import in a notebook without widgets

            layout = "{desc} {n_fmt} steps{postfix}" if total is None else "{l_bar}{bar}| {n_fmt}/{total_fmt}{postfix}"
            self._bar = bar(
                desc="compiling", initial=step, total=total, leave=False, dynamic_ncols=True, bar_format=layout
            )

    def advance(self, step: int, title: str, figures: Callable[[], Mapping[str, float]]) -> None:
        self._step = step
        if self._bar is not None:
            self._bar.set_description_str(title, refresh=False)
            cost = [f"cost {value:.4g}" for name, value in figures().items() if name == "cost"]
            self._bar.set_postfix_str(", ".join([*cost, *self._speed()]), refresh=False)
            self._bar.update(step - self._bar.n)
        elif self._shown and running_time() - self._last_line > _SECONDS_BETWEEN_LINES:
            self.line(
                f"{title}, step {step}", {f"train_{name}": value for name, value in figures().items() if name == "cost"}
            )

    def line(self, title: str, figures: Mapping[str, float]) -> None:
        if self._shown:
            self._last_line = running_time()
            shown = [f"{name} {value:.4g}" for name, value in figures.items() if "." not in name]  # no layer's stats
            say("  ".join([title, *shown, *self._speed()]))

    def _speed(self) -> list[str]:
        speed = (self._step - self._first) / max(running_time() - self._start, 1e-9)
        if not speed:
            return []
        left = [] if self._total is None else [f"{tqdm.format_interval(max(self._total - self._step, 0) / speed)} left"]
        return [f"{speed:,.0f} steps/s" if speed >= 10 else f"{speed:.2g} steps/s", *left]

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


def say(text: str) -> None:
    """Print a line above the bar, in the first process only."""
    if processes.is_first():
        tqdm.write(text, file=sys.stderr)
