"""Runs side by side: their settings, their best figures and their curves."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from framework._support.extras import require
from framework._support.files import PathLike, csv_line, replacing
from framework._support.views import html_table, text_table
from framework.trainers.checkpoints.folder import Folder
from framework.trainers.curves import draw_together
from framework.trainers.history import History
from framework.trainers.overview import best
from framework.trainers.state import RunState
from framework.trainers.trainer import Trainer

_ALWAYS_SHOWN = ("batch_size", "optimizer.0.class", "optimizer.0.learning_rate")


class Comparison:
    """A table with a row for each run. `histories` holds each run's history, by its name.

    A row has the run's name, epochs and steps; the batch size, optimizer, rate and each setting that differs between
    the runs; and each figure's best value. Where its metric does not say which way is better, it has the last.

    Args:
        runs: Trainers or checkpoint folders, as a list or as a dict by name.

    >>> from framework import Sequential, costs, datasets, layers, optimizers
    >>> for rate in (0.001, 0.1):
    ...     model, data, optimizer = Sequential([layers.Dense(3)]), datasets.spirals(128), optimizers.Adam(rate)
    ...     options = {"cost": costs.cross_entropy, "epochs": 3, "checkpoint": f"{rate}"}
    ...     history = Trainer(model, data, optimizer=optimizer, **options).run()
    >>> min(Comparison(["0.001", "0.1"]).rows(), key=lambda row: row["best_train_cost"])["optimizer.0.learning_rate"]
    0.1
    """

    def __init__(self, runs: Iterable[Trainer | PathLike] | Mapping[Any, Trainer | PathLike]) -> None:
        if isinstance(runs, str | Trainer) or not isinstance(runs, Iterable):
            raise TypeError(f"Comparison takes a list or a dict of Trainers or folders, not the single run {runs!r}.")
        if not isinstance(runs, Mapping):
            runs = {f"run {index}" if isinstance(run, Trainer) else run: run for index, run in enumerate(runs)}
        self._runs = {str(name): _read(run) for name, run in runs.items()}
        self.histories = {name: state.history for name, (state, _) in self._runs.items()}

    def __repr__(self) -> str:
        return text_table(self._cells())

    def _repr_html_(self) -> str:
        return html_table(self._cells())

    def _cells(self) -> list[list[str]]:
        """A column for each run, since there are more settings than runs."""
        rows = self.rows()
        names = dict.fromkeys(["run", *(name for row in rows for name in row)])
        return [[name, *(_as_text(row.get(name)) for row in rows)] for name in names]

    def rows(self) -> list[dict[str, Any]]:
        """A dict for each run, in the order in which they were given."""
        settings = [own for _, own in self._runs.values()]
        names = dict.fromkeys(name for own in settings for name in own)
        shown = [name for name in names if name in _ALWAYS_SHOWN or len({repr(own.get(name)) for own in settings}) > 1]
        return [
            {"run": run, "epochs_done": state.epoch, "steps_done": state.step}
            | {name: _as_cell(own.get(name)) for name in shown}
            | _best_figures(state.history)
            for run, (state, own) in self._runs.items()
        ]

    def to_frame(self) -> Any:
        """The rows as a pandas frame, indexed by the runs' names."""
        return require("pandas", "Comparison.to_frame").DataFrame(self.rows()).set_index("run")

    def to_csv(self, path: PathLike) -> None:
        """Write the rows as a CSV file. Text that a spreadsheet would take for a formula gets an apostrophe first.

        Args:
            path: The file.
        """
        rows = self.rows()
        names = list(dict.fromkeys(name for row in rows for name in row))
        with replacing(path) as temporary:
            lines = [csv_line(names), *(csv_line(map(row.get, names)) for row in rows)]
            temporary.write_bytes("".join(lines).encode())

    def plot(self, path: PathLike | None = None, *, only: str = "^(train|valid)_") -> Any:
        """Draw a panel for each figure with a curve for each run, and return the matplotlib figure.

        Args:
            path: A file to save the picture in.
            only: A pattern for the names of the figures to draw.
        """
        return draw_together(self.histories, path, only)


def _read(run: Trainer | PathLike) -> tuple[RunState, dict[str, Any]]:
    if isinstance(run, Trainer):
        return RunState(run.step, run.epoch, history=run.history), Trainer.settings(run)
    folder = Folder(run)
    if (checkpoint := folder.newest()) is None:
        raise FileNotFoundError(f"{run} is not a folder with a checkpoint. Give what a Trainer had as checkpoint=.")
    return checkpoint.state(), checkpoint.header["settings"]


def _as_cell(setting: Any) -> Any:
    return json.dumps(setting) if isinstance(setting, list | dict) else setting


def _as_text(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4g}"
    return "" if value is None else str(value)


def _best_figures(history: History) -> dict[str, float]:
    found = {}
    for name, values in history.items():
        if name in history.higher_is_better:
            found[f"best_{name}"] = best(history, name)
        elif not name.startswith("learning_rate"):
            found[f"last_{name}"] = values[-1]
    return found
