"""A history at a glance: a row for each figure, with a small curve in characters or, for a notebook, in SVG."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from framework._support.views import Markup, html_table, text_table

_BARS = "▁▂▃▄▅▆▇█"
_MOST_BARS = 40
_WIDTH, _HEIGHT = 240, 40  # Of a curve in SVG.


def as_text(history: Any) -> str:
    return text_table(_rows(history, _bars), right=[1, 2, 3])


def as_html(history: Any) -> str:
    return html_table(_rows(history, _line), f"{len(history.steps):,} entries")


def best(history: Any, name: str) -> float:
    """Of a figure that says which way is better, since its data or its maths last changed."""
    first_step = history.comparable_from.get(name, 0)
    comparable = [value for step, value in zip(history.steps, history[name], strict=True) if step >= first_step]
    choose = max if history.higher_is_better[name] else min
    return choose(filter(math.isfinite, comparable), default=math.nan)


def _rows(history: Any, curve: Callable[[Sequence[float]], str]) -> list[tuple[str, ...]]:
    rows: list[tuple[str, ...]] = [("Figure", "First", "Last", "Best", "Curve")]
    for name, values in history.items():
        best_value = f"{best(history, name):.4g}" if name in history.higher_is_better else ""
        rows.append((name, f"{values[0]:.4g}", f"{values[-1]:.4g}", best_value, curve(values)))
    return rows


def _heights(values: Sequence[float], most: int) -> list[float]:
    """The means of up to `most` stretches, from 0 for the lowest to 1. NaN where a stretch has nothing finite."""
    stretches = np.array_split(np.array(values), min(len(values), most))
    finite = [stretch[np.isfinite(stretch)] for stretch in stretches]
    means = [float(stretch.mean()) if len(stretch) else math.nan for stretch in finite]
    low = min(filter(math.isfinite, means), default=0.0)
    high = max(filter(math.isfinite, means), default=0.0)
    is_flat = math.isclose(low, high)
    return [0 * mean + 0.5 if is_flat else (mean - low) / (high - low) for mean in means]


def _bars(values: Sequence[float]) -> str:
    heights = _heights(values, _MOST_BARS)
    return "".join(_BARS[round(height * (len(_BARS) - 1))] if math.isfinite(height) else " " for height in heights)


def _line(values: Sequence[float]) -> Markup:
    heights = _heights(values, _WIDTH)
    spacing = _WIDTH / max(len(heights) - 1, 1)
    points = [(index * spacing, (1 - height) * _HEIGHT) for index, height in enumerate(heights)]
    text = " ".join(f"{x:.1f},{y:.1f}" for x, y in points if math.isfinite(y))
    return Markup(
        f'<svg width="{_WIDTH + 4}" height="{_HEIGHT + 4}" viewBox="-2 -2 {_WIDTH + 4} {_HEIGHT + 4}">'
        f'<polyline points="{text}" fill="none" stroke="#1f6fb4" stroke-width="1.5"/></svg>'
    )
