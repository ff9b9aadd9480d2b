"""Drawing history, forecasts and intervals."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from framework._support.extras import require
from framework._support.files import PathLike, expanded
from framework.forecasting.fitted import Fitted, History

LEVELS = (0.025, 0.1, 0.5, 0.9, 0.975)

_COLUMNS = 2
_HISTORY = "#444444"
_FORECAST = "#1f6fb4"
_HORIZONS_SHOWN = 5


def draw(fitted: Fitted, history: History, quantiles: np.ndarray, chosen: Sequence[int], path: PathLike | None) -> Any:
    """A panel for each chosen series. `quantiles` is (series, horizon, LEVELS)."""
    columns = min(len(chosen), _COLUMNS)
    rows = math.ceil(len(chosen) / columns)
    size: dict[str, Any] = {"figsize": (5.5 * columns, 2.8 * rows), "layout": "constrained"}
    # pyplot only for a figure that is to be shown: it keeps every figure alive, and may want a screen.
    module = require("matplotlib.pyplot" if path is None else "matplotlib.figure", "Plotting")
    figure = module.figure(**size) if path is None else module.Figure(**size)
    for place, series in enumerate(chosen, 1):
        _draw_series(figure.add_subplot(rows, columns, place), fitted, history, series, quantiles[series])
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False)
    if path is not None:
        figure.savefig(expanded(path), dpi=110)
    return figure


def _draw_series(axes: Any, fitted: Fitted, history: History, series: int, quantiles: np.ndarray) -> None:
    panel = history.panel
    horizon = fitted.shape.horizon
    y = panel.y[panel.firsts[series] :][: panel.lengths[series]]
    y = y[-max(_HORIZONS_SHOWN * horizon, 3 * max(fitted.shape.seasons, default=12)) :]
    ticks = panel.starts[series] + panel.lengths[series] + np.arange(-len(y), horizon)
    times = history.style.times(fitted.clock.times(ticks, history.anchors, np.full(len(ticks), series))).to_pylist()
    past, ahead = times[: len(y)], times[len(y) :]

    lowest, low, median, high, highest = quantiles.T
    axes.plot(past, y, color=_HISTORY, linewidth=1, marker=".", markersize=2, label="history")
    axes.plot(ahead, median, color=_FORECAST, marker=".", markersize=3, label="forecast")
    axes.fill_between(ahead, low, high, color=_FORECAST, alpha=0.3, linewidth=0, label="80%")
    axes.fill_between(ahead, lowest, highest, color=_FORECAST, alpha=0.12, linewidth=0, label="95%")
    axes.set_title(history.ids[series], parse_math=False)  # A name with dollar signs stays text.
    if fitted.clock.unit != "number":
        dates = require("matplotlib.dates", "Plotting")
        zone = past[0].tzinfo if history.style.zone else None
        axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(axes.xaxis.get_major_locator(), zone))
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
