"""The members' teams. Each team has settings of its own, and earns its share of the prediction on held-out rows.

No one setting suits all tables: a noisy one needs few and smooth features, and an exact one every detail.
"""

from typing import Any, NamedTuple

import numpy as np
import pytensor
from pytensor.tensor import TensorVariable
from scipy import special

from framework.estimators.rows import Rows, fold_weights
from framework.optimizers import Muon

_LEAST_FOLDS = 4
_SHARED = 8  # One row in so many is in two of a regressor's folds.
_PICKS = 7  # For each team.
_LEAST_PROBABILITY = 1e-7


class Style(NamedTuple):
    """The settings of a team. A gate is a factor on one input's weights, and a feature's importance one on all its own.

    Under decay, each of those stays open only while the gradient holds it so.
    """

    # Each is a number, or an array with one for each member.
    learning_rate: Any
    weight_decay: Any
    deep_rate: Any  # A factor on `learning_rate` for the hidden layers after the first.
    gate_rate: Any  # One for the gates.
    importance_rate: Any  # One for the importances.
    gate_decay: Any  # Of the importances too.
    ramps: Any  # Where the gates of a feature's ramps start, as the root of the sum of their squares.
    many_categories: Any  # Where those start that belong to a column of many categories.
    peaks: Any  # Where those of peaks start.


# The teams take these in turn: sparse and smooth, free, and in between.
STYLES = (
    Style(
        0.035,
        1.0,
        deep_rate=0.8,
        gate_rate=8,
        importance_rate=5,
        gate_decay=0.9,
        ramps=0.6,
        many_categories=0.2,
        peaks=0.3,
    ),
    Style(
        0.06,
        0.2,
        deep_rate=1.0,
        gate_rate=1.5,
        importance_rate=1,
        gate_decay=0.08,
        ramps=3.0,
        many_categories=1.0,
        peaks=1.0,
    ),
    Style(
        0.07,
        0.6,
        deep_rate=0.5,
        gate_rate=6,
        importance_rate=3,
        gate_decay=0.6,
        ramps=2.4,
        many_categories=0.4,
        peaks=0.6,
    ),
)


class Split(NamedTuple):
    """Who holds out what. Every team has a member for each fold, so all teams are scored on the same rows."""

    teams: np.ndarray  # (members,)
    folds: np.ndarray  # (members,)
    held: np.ndarray  # (rows, folds): how much of each row's weight is in each fold.

    def styles(self) -> Style:
        """Each setting as an array of (members,)."""
        return Style(*np.array(STYLES)[self.teams % len(STYLES)].T)

    def by_team(self, values: np.ndarray) -> np.ndarray:
        """(rows, members, outputs) as (teams, rows, folds, outputs), with the mean of members that share both."""
        teams, folds = range(self.teams.max() + 1), range(self.held.shape[1])
        means = [[values[:, (self.teams == t) & (self.folds == f)].mean(axis=1) for f in folds] for t in teams]
        return np.swapaxes(means, 1, 2)


def split_rows(rows: Rows, members: int, seed: int, *, shares_rows: bool) -> Split:
    """Teams of four members or more. With `shares_rows`, some rows are in two folds, and show what averaging gains."""
    teams = max(members // _LEAST_FOLDS, 1)
    folds = members // teams
    held = fold_weights(rows, max(folds, _LEAST_FOLDS), np.random.default_rng(seed)).astype("float32")
    if shares_rows:
        held += np.roll(held, 1, axis=1) * (rows.groups % _SHARED == 0)[:, None]
    places, team_of = np.divmod(np.arange(members), teams)
    return Split(team_of, places % folds, held[:, :folds])


def outputs_of(scores: np.ndarray, task: str) -> np.ndarray:
    """What is averaged over the members: targets or probabilities."""
    if task == "classes":
        return special.softmax(scores, axis=-1)
    return special.expit(scores) if task == "labels" else scores


def team_shares(outputs: np.ndarray, y: np.ndarray, weights: np.ndarray, task: str) -> np.ndarray:
    """Greedy selection with replacement (Caruana et al., 2004), from one pick of each, so that none is left out.

    Args:
        outputs: (teams, rows, outputs), for rows that were held out.
        y: (rows, outputs).
        weights: (rows,).
        task: "targets", "classes" or "labels".
    """
    if task == "classes":
        outputs = (outputs * y).sum(axis=-1, keepdims=True)
    elif task == "labels":
        outputs = np.where(y, outputs, 1 - outputs)

    def loss(picks: np.ndarray) -> float:
        mean = np.einsum("t,tro->ro", picks / picks.sum(), outputs)
        losses = np.square(mean - y) if task == "targets" else -np.log(mean.clip(_LEAST_PROBABILITY))
        return np.average(losses.sum(axis=1), weights=weights)

    picks = np.ones(len(outputs))
    for _ in range(_PICKS * len(outputs)):
        picks = min(picks + np.eye(len(outputs)), key=loss)
    return picks / picks.sum()


class Pace(NamedTuple):
    """How one param learns. The first axis of `rate` and `decay` is that of the members."""

    rate: np.ndarray
    decay: np.ndarray
    rest: float = 0.0  # What it decays towards.


class PacedMuon(Muon):
    """Muon with a rate and a weight decay for each member. The schedule is a factor on those rates."""

    def __init__(self, schedule: Any, paces: dict[Any, Pace]) -> None:
        super().__init__(schedule, momentum=0.85, iterations=3, beta2=0.95, weight_decay=0)
        # As variables, since constants would be compiled in, and each table would need a program of its own.
        self._paces = {
            param: (_variable(pace.rate, param), _variable(pace.decay, param), pace.rest)
            for param, pace in paces.items()
        }

    def rule(self, param: Any, grad: Any, state: Any, rate: Any, step: Any) -> tuple[TensorVariable, Any]:
        delta, state = super().rule(param, grad, state, rate, step)
        own_rate, decay, rest = self._paces[param]
        return own_rate * delta - (rate * decay) * (param - rest if rest else param), state


def _variable(values: np.ndarray, param: Any) -> Any:
    values = np.asarray(values, param.dtype).reshape(values.shape + (1,) * (param.ndim - values.ndim))
    return pytensor.shared(values, shape=values.shape)
