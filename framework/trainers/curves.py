"""Drawing histories."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from framework._support.extras import require
from framework._support.files import PathLike, expanded
from framework._support.selection import compile_pattern

_COLOURS = {"train": "#1f6fb4", "valid": "#d9701a", "": "#555555"}
_DASHES = ("-", "--", ":", "-.")  # for when the ten colours are used up


def draw(history: Any, path: PathLike | None, only: str) -> Any:
    by_epoch = history.by_step is not history
    fine: Any = history.by_step if by_epoch else {}
    pattern = compile_pattern(only, "plot")
    panels: dict[str, dict[str, str]] = {}
    for name in filter(pattern.search, [*history, *fine]):
        split, _, rest = name.partition("_")
        split, title = (split, rest) if split in _COLOURS else ("", name)
        panels.setdefault(title, {})[split] = name
    in_steps = bool(fine) or not by_epoch

    def draw_panel(axes: Any, title: str) -> None:
        for split, name in panels[title].items():
            if name in fine:
                axes.plot(fine.steps, fine[name], color=_COLOURS[split], alpha=0.45, label=f"{split} by step".strip())
            if name in history:
                x = history.steps if in_steps else range(1, len(history.steps) + 1)
                axes.plot(x, history[name], color=_COLOURS[split], marker="." if len(x) < 50 else "", label=split)

    _require_some(panels, only, history)
    return _figure(panels, draw_panel, "step" if in_steps else "epoch", path)


def draw_together(histories: Mapping[str, Any], path: PathLike | None, only: str) -> Any:
    """A panel for each figure, with a curve for each run."""
    names = dict.fromkeys(name for history in histories.values() for name in history)
    titles = list(filter(compile_pattern(only, "plot").search, names))

    def draw_panel(axes: Any, title: str) -> None:
        for index, (run, history) in enumerate(histories.items()):
            if title in history:
                dashes = _DASHES[index // 10 % len(_DASHES)]
                axes.plot(history.steps, history[title], color=f"C{index}", linestyle=dashes, label=run)

    _require_some(titles, only, names)
    return _figure(titles, draw_panel, "step", path)


def draw_rates(
    rates: Sequence[float], costs: Sequence[float], smoothed: Sequence[float], suggestion: float, path: PathLike | None
) -> Any:
    def draw_panel(axes: Any, title: str) -> None:
        axes.plot(rates, costs, color=_COLOURS["train"], alpha=0.3)
        axes.plot(rates, smoothed, color=_COLOURS["train"], label="smoothed")
        axes.axvline(suggestion, color=_COLOURS["valid"], linestyle="--", label=f"suggestion: {suggestion:.2g}")
        axes.set_xscale("log")
        if fall := smoothed[0] - min(smoothed):  # the blow-up at the end would flatten the rest
            axes.set_ylim(min(costs) - fall / 10, smoothed[0] + fall)

    return _figure(["cost"], draw_panel, "learning rate", path)


def _require_some(titles: Collection[str], only: str, names: Collection[str]) -> None:
    if not titles:
        raise ValueError(
            f"There is nothing to plot for {only!r}. The history has: {', '.join(names) or 'nothing yet'}."
        )


def _figure(titles: Collection[str], draw_panel: Callable[[Any, str], None], unit: str, path: PathLike | None) -> Any:
    columns = min(len(titles), 3)
    rows = math.ceil(len(titles) / columns)
    size: dict[str, Any] = {"figsize": (4.2 * columns, 3.2 * rows), "layout": "constrained"}
    # pyplot only for a figure that is to be shown: it keeps every figure alive, and may want a screen.
    module = require("matplotlib.pyplot" if path is None else "matplotlib.figure", "Plotting")
    figure = module.figure(**size) if path is None else module.Figure(**size)
    for index, title in enumerate(titles, 1):
        axes = figure.add_subplot(rows, columns, index, xlabel=unit)
        axes.set_title(title, parse_math=False)
        draw_panel(axes, title)
        if axes.get_xscale() == "linear":
            axes.xaxis.get_major_locator().set_params(integer=True)
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
        if axes.get_legend_handles_labels()[1]:
            for label in axes.legend(frameon=False).get_texts():
                label.set_parse_math(False)  # a name with dollar signs stays text
    if path is not None:
        figure.savefig(expanded(path), dpi=110)
    return figure
