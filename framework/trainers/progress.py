"""Progress: a bar in a terminal or notebook, and whole lines only in a log file."""

import sys
import time
from collections.abc import Callable, Mapping
from typing import Any

from tqdm import tqdm

_SECONDS_BETWEEN_LINES = 30.0


class Progress:
    def __init__(self, shown: bool, step: int, total: int | None) -> None:
        self._shown, self._total = shown, total
        self._marks = [(time.perf_counter(), step)]
        self._last_line = self._last_bar = self._marks[0][0]
        self._bar: Any = None
        if shown and (sys.stderr.isatty() or "ipykernel" in sys.modules):
            from tqdm.auto import tqdm as bar  # it warns on import in a notebook without widgets

            self._bar = bar(initial=step, total=total, unit="step", leave=False, dynamic_ncols=True)

    def advance(self, step: int, epoch: int, figures: Callable[[], Mapping[str, float]]) -> None:
        if not self._shown:
            return
        now = time.perf_counter()
        # The first call compiles, so speed is measured from its end.
        self._marks[2:] = []
        self._marks.append((now, step))
        if self._bar is not None and now - self._last_bar > 0.1:
            self._last_bar = now
            self._bar.set_description(f"epoch {epoch}", refresh=False)
            self._bar.set_postfix_str(f"cost {figures()['cost']:.4g}", refresh=False)
            self._bar.update(step - self._bar.n)
        elif self._bar is None and now - self._last_line > _SECONDS_BETWEEN_LINES:
            self.line(f"epoch {epoch}, step {step}", {"train_cost": figures()["cost"]})

    def line(self, title: str, figures: Mapping[str, float]) -> None:
        if not self._shown:
            return
        self._last_line = now = time.perf_counter()
        parts = [title, *(f"{name} {value:.4g}" for name, value in figures.items())]
        (start, first), step = self._marks[max(len(self._marks) - 2, 0)], self._marks[-1][1]
        if step > first:
            speed = (step - first) / (now - start)
            parts.append(f"{speed:,.0f} steps/s" if speed >= 10 else f"{speed:.2g} steps/s")
            parts += [] if self._total is None else [f"{tqdm.format_interval(max(self._total - step, 0) / speed)} left"]
        say("  ".join(parts))

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


def say(text: str) -> None:
    tqdm.write(text, file=sys.stderr)
