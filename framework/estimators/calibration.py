"""What a trained model learns from the rows that were held out: its members' shares, and the size of its errors."""

import numpy as np

from framework.estimators.intervals import HeldOut, Spread
from framework.estimators.networks import TableModel
from framework.estimators.rows import Rows
from framework.estimators.teams import Split, outputs_of, team_shares

_LEAST_ROWS, _MOST_ROWS = 2000, 20_000
_MOST_VALUES = 1 << 23


def calibrate(model: TableModel, rows: Rows, split: Split) -> None:
    """Set the model's `shares` and a regressor's `spread`. `split` tells which members have not seen which `rows`."""
    if model.task != "targets" and not split.teams.any():
        return
    held = split.held if split.held.any() else split.held + 1  # A single example has to serve as both.
    # The rows are in the order of their hashes, so the first are a random choice.
    chosen = np.flatnonzero(held.any(axis=1))[: np.clip(_MOST_VALUES // rows.x.shape[1], _LEAST_ROWS, _MOST_ROWS)]
    held, y = held[chosen], rows.y[chosen]
    features, scores = model.predict(rows.x[chosen], method="prepared_and_scores", compiled=not model.has_members)
    outputs = split.by_team(outputs_of(scores.reshape(len(y), len(split.teams), -1), model.task))

    shares = np.ones(1)
    if split.teams.any():
        row, fold = np.nonzero(held)
        shares = team_shares(outputs[:, row, fold], y[row], held[row, fold], model.task)
        model.shares = (shares / np.bincount(split.teams))[split.teams].tolist()
    if model.task == "targets":
        by_fold = np.einsum("t,trfo->rfo", shares, outputs).astype(scores.dtype)
        model.spread = Spread(HeldOut(features, by_fold, y, rows.weights[chosen], held > 0))
