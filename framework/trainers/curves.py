"""Drawing a history."""

import math
from pathlib import Path
from typing import Any

from framework._support.extras import require
from framework._support.files import PathLike
from framework._support.selection import compile_pattern

_COLOURS = {"train": "#1f6fb4", "valid": "#d9701a", "": "#555555"}


def draw(history: Any, path: PathLike | None, only: str) -> Any:
    by_epoch = history.by_step is not history
    fine: Any = history.by_step if by_epoch else {}
    pattern = compile_pattern(only, "plot")
    panels: dict[str, dict[str, str]] = {}
    for name in filter(pattern.search, [*history, *fine]):
        split, _, rest = name.partition("_")
        split, title = (split, rest) if split in _COLOURS else ("", name)
        panels.setdefault(title, {})[split] = name
    if not panels:
        raise ValueError(
            f"There is nothing to plot for {only!r}. The history has: {', '.join(history) or 'nothing yet'}."
        )
    columns = min(len(panels), 3)
    rows = math.ceil(len(panels) / columns)
    size: dict[str, Any] = {"figsize": (4.2 * columns, 3.2 * rows), "layout": "constrained"}
    # pyplot only for a figure that is to be shown: it keeps every figure alive, and may want a screen.
    module = require("matplotlib.pyplot" if path is None else "matplotlib.figure", "History.plot")
    figure = module.figure(**size) if path is None else module.Figure(**size)
    in_steps = bool(fine) or not by_epoch
    for index, (title, names) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(rows, columns, index, title=title, xlabel="step" if in_steps else "epoch")
        for split, name in names.items():
            if name in fine:
                axes.plot(fine.steps, fine[name], color=_COLOURS[split], alpha=0.45, label=f"{split} by step".strip())
            if name in history:
                x = history.steps if in_steps else range(1, len(history.steps) + 1)
                axes.plot(x, history[name], color=_COLOURS[split], marker="." if len(x) < 50 else "", label=split)
        axes.xaxis.get_major_locator().set_params(integer=True)
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
        if any(names):
            axes.legend(frameon=False)
    if path is not None:
        figure.savefig(Path(path).expanduser(), dpi=110)
    return figure
