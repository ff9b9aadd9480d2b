"""`Forecaster`: from a long table of series to forecasts with intervals."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from framework import Model
from framework._support.arguments import count, real
from framework._support.files import PathLike
from framework._support.keywords import explain_keywords
from framework.forecasting import backtests, drawing
from framework.forecasting.backtests import Backtest
from framework.forecasting.clock import parsed
from framework.forecasting.covariates import Covariates
from framework.forecasting.fitted import Fitted, History, Settings
from framework.forecasting.frames import Columns
from framework.forecasting.networks import OwnNetwork
from framework.forecasting.observations import USUAL_ID, read_observations, read_rows
from framework.model import save, storable

_MOST_HORIZON = 10_000
_MOST_LOOKBACK = 100_000
_USUAL_PANELS = 6
_RESULT_COLUMNS = ("forecast", "cutoff", "seasonal_naive")


@storable
@explain_keywords
class Forecaster:
    """Forecasts many series with one small network, which corrects a classical forecast of each.

    The data is a long table with a row for each series and time, in any order: a frame of pandas, Polars or Arrow, or
    the path of a file. Results are frames of the same library, or of pandas for a file.

    Args:
        horizon: How many steps to forecast.
        id: The column that names the series. A table with no "unique_id" is one series.
        time: The column of dates, or of whole numbers.
        target: The column to forecast. An empty cell, or a step with no row, is a gap.
        static: Covariates with one value for each series. Any covariate may hold numbers or categories.
        past: Covariates that are known only up to the present.
        known: Covariates that are known in advance, and so must be given to `predict`.
        freq: A frequency as pandas names it, such as "D" or "15min", or the step of whole numbers. By default it is
            inferred.
        season: The length of a season in steps, or a list of them; 1 for none. By default it is inferred.
        lookback: How many past steps a forecast uses. By default, several seasons and horizons.
        steps: How many batches to train on. By default from 100 to 2,000, by the size of the data.
        model: A `Model` to train a copy of, in place of the default network. It takes "x", scaled windows of (batch,
            lookback), and gives (batch, horizon) in the same units. The manual lists the further fields and quantiles.
        random_state: The seed. The same seed and data give the same forecasts.

    >>> import pandas as pd
    >>> frame = pd.DataFrame({"ds": pd.date_range("2020-01", periods=24, freq="QS"), "y": [3, 8, 5, 1] * 6})
    >>> Forecaster(horizon=2, steps=2).fit(frame).predict().round({"forecast": 1})
              ds  forecast
    0 2026-01-01       3.0
    1 2026-04-01       8.0
    """

    def __init__(
        self,
        horizon: int,
        *,
        id: str = USUAL_ID,
        time: str = "ds",
        target: str = "y",
        static: Sequence[str] = (),
        past: Sequence[str] = (),
        known: Sequence[str] = (),
        freq: str | int | None = None,
        season: int | Sequence[int] | None = None,
        lookback: int | None = None,
        steps: int | None = None,
        model: Model | None = None,
        random_state: int = 0,
    ) -> None:
        self.horizon = horizon
        self.id = id
        self.time = time
        self.target = target
        self.static = _names(static)
        self.past = _names(past)
        self.known = _names(known)
        self.freq = freq
        self.season = season
        self.lookback = lookback
        self.steps = steps
        self.model = model
        self.random_state = random_state
        self._fitted: tuple[Columns, Fitted, History] | None = None
        # Bad arguments are refused now, and not after a table has been read.
        self._columns()
        self._settings()

    def fit(self, data: Any, **options: Any) -> Self:
        """Learn from the series, and keep the end of each to forecast from.

        Args:
            data: The long table.
            **options: How to read a file, as for `framework.datasets.read_columns`: `dates`, `encoding` and so on.

        Returns:
            The forecaster.
        """
        columns = self._columns()
        observations = read_observations(data, columns, self.freq, options)
        clock = observations.clock
        covariates = Covariates.fitted(observations, columns)
        history = History.of(observations, covariates, observations.ends)
        del observations  # Its rows take several times the memory that training needs.
        fitted = Fitted.to(history.panel, clock, covariates, self._settings())
        self._fitted = columns, fitted, history.tail(fitted.shape.lookback)
        return self

    def predict(
        self, history: Any = None, *, future: Any = None, quantiles: Sequence[float] = (), **options: Any
    ) -> Any:
        """Forecast the steps after the last row of each series.

        Args:
            history: A long table to forecast from, in place of that of `fit`: with newer rows too, or other series.
                It should have the last `lookback_` steps of each.
            future: A long table with the `known` covariates for those steps. Without ids, it holds for all series.
            quantiles: Levels between 0 and 1, such as [0.1, 0.9] for an 80% interval.
            **options: As for `fit`.

        Returns:
            A frame with the id, the time, the median in "forecast", and a column such as "0.1" for each quantile.
        """
        levels = _levels(quantiles)
        fitted, past, values = self._forecast(history, future, [0.5, *levels.values()], options)
        times = fitted.times_ahead(past)
        series = np.repeat(np.arange(len(times)), times.shape[1])
        columns = dict(zip(["forecast", *levels], values.reshape(times.size, -1).T, strict=True))
        return past.style.frame(past.style.rows(past.ids, series, times.ravel()) | columns)

    def backtest(
        self,
        data: Any,
        origins: int = 3,
        *,
        step: int | None = None,
        refit: bool = False,
        align_ends: bool = False,
        quantiles: Sequence[float] = (0.1, 0.9),
        **options: Any,
    ) -> Backtest:
        """Forecast from times in the past, knowing nothing later but the `known` covariates. This one is not changed.

        Args:
            data: The long table.
            origins: How many times. All series share them, and the last is one horizon before the table's end.
            step: The steps between them. By default, the horizon.
            refit: Whether to fit again at each. Otherwise what was learned up to the first serves all.
            align_ends: Whether to count each series' origins back from its own end, as if all ended together. It is for
                unrelated series, whose times cannot be compared.
            quantiles: As for `predict`.
            **options: As for `fit`.

        Returns:
            The forecasts, and their errors beside those of the seasonal naive forecast.
        """
        columns = self._columns()
        return backtests.backtest(
            read_observations(data, columns, self.freq, options),
            columns,
            self._settings(),
            origins=count(origins, "origins"),
            step=self.horizon if step is None else count(step, "step"),
            refit=refit,
            align_ends=align_ends,
            levels=_levels(quantiles),
        )

    def plot(
        self, path: PathLike | None = None, *, ids: Sequence[Any] | None = None, history: Any = None, future: Any = None
    ) -> Any:
        """Draw the recent history of some series, and their forecasts with 80% and 95% intervals.

        Args:
            path: A file to save the picture to. Without it, the figure is pyplot's, ready to show.
            ids: The series. By default, the first six.
            history: As for `predict`.
            future: As for `predict`.

        Returns:
            The matplotlib figure.
        """
        fitted, past, quantiles = self._forecast(history, future, drawing.LEVELS, {})
        names = past.ids[:_USUAL_PANELS] if ids is None else _names(ids)
        if not names or (unknown := [name for name in names if name not in past.ids]):
            problem = f"There is no series {unknown[0]!r}" if names else "ids= is empty"
            raise ValueError(f"{problem}. The first series are {past.ids[:_USUAL_PANELS]}.")
        return drawing.draw(fitted, past, quantiles, [past.ids.index(name) for name in names], path)

    def save(self, path: PathLike) -> None:
        """Write one safetensors file, which `framework.load` opens. It holds the last `lookback_` steps of each series.

        Args:
            path: The file.
        """
        self._require_fitted()
        save(self, path)

    @property
    def model_(self) -> Model:
        """The trained network: the default one, or the copy of `model`."""
        model = self._require_fitted()[1].model
        return model.model if isinstance(model, OwnNetwork) else model

    @property
    def freq_(self) -> str:
        """The time between steps, in words."""
        return str(self._require_fitted()[1].clock)

    @property
    def seasons_(self) -> tuple[int, ...]:
        """The lengths of the seasons that are used. One that the series are too short to show is left out."""
        return self._require_fitted()[1].shape.seasons

    @property
    def lookback_(self) -> int:
        """How many past steps a forecast uses."""
        return self._require_fitted()[1].shape.lookback

    def __repr__(self) -> str:
        if self._fitted is None:
            return f"Forecaster(horizon={self.horizon}; not fitted)"
        _, fitted, history = self._fitted
        facts = f"{len(history.ids)} series, steps of {self.freq_}, seasons {list(self.seasons_)}"
        return f"Forecaster(horizon={fitted.shape.horizon}; {facts}, lookback {self.lookback_})"

    def _forecast(
        self, data: Any, future: Any, levels: Sequence[float], options: dict[str, Any]
    ) -> tuple[Fitted, History, np.ndarray]:
        columns, fitted, history = self._require_fitted()
        if self.horizon != fitted.shape.horizon:
            raise ValueError(f"The horizon was {fitted.shape.horizon} in fit and is now {self.horizon}. Fit again.")
        if columns.known and future is None:
            raise ValueError(f"Pass future=, a table with {list(columns.known)} for the steps that are to be forecast.")
        if future is not None and not columns.known:
            raise ValueError("future= would go unused, since no covariates were named in known=. Name them, and fit.")
        if data is not None:
            observations = read_observations(data, columns, fitted.clock, options, takes_sparse=self.freq is not None)
            history = History.of(observations, fitted.covariates, observations.ends)
            fitted = replace(fitted, clock=observations.clock)
        known = None
        if future is not None:
            kinds = dict.fromkeys(columns.known, "any") | dict.fromkeys(fitted.covariates.known.complete, "number")
            ahead = read_rows(future, columns, kinds, options, may_lack_ids=True)
            rows = fitted.rows_ahead(history, ahead)
            fitted.require_known(history, ahead, rows)
            known = fitted.known_ahead(ahead, rows)
        return fitted, history, fitted.quantiles(history, known, levels)

    def _require_fitted(self) -> tuple[Columns, Fitted, History]:
        if self._fitted is None:
            raise ValueError("This Forecaster is not fitted yet. Call fit first.")
        return self._fitted

    def _columns(self) -> Columns:
        static, past, known = (tuple(_names(names)) for names in (self.static, self.past, self.known))
        columns = Columns(str(self.id), str(self.time), str(self.target), static, past, known)
        own = [columns.id, columns.time, columns.target]
        if twice := [name for name, times in Counter([*own, *columns.covariates]).items() if times > 1]:
            raise ValueError(f"Column {twice[0]!r} is named twice among id, time, target, static, past and known.")
        if taken := [name for name in own if name in _RESULT_COLUMNS]:
            raise ValueError(f"Results have a column {taken[0]!r} of their own. Rename yours.")
        return columns

    def _settings(self) -> Settings:
        if self.freq is not None:
            parsed(self.freq)
        if not isinstance(self.model, Model | None):
            raise TypeError(f"model must be a Model, not {self.model!r}.")
        lookback = None if self.lookback is None else _at_most(self.lookback, "lookback", _MOST_LOOKBACK, least=2)
        seasons = None
        if self.season is not None:
            seasons = [count(season, "season") for season in np.atleast_1d(self.season).tolist()]
        return Settings(
            horizon=_at_most(self.horizon, "horizon", _MOST_HORIZON),
            seasons=seasons,
            lookback=lookback,
            steps=None if self.steps is None else count(self.steps, "steps", least=2),
            model=self.model,
            seed=count(self.random_state, "random_state", least=0),
        )


def _at_most(value: int, what: str, most: int, least: int = 1) -> int:
    if count(value, what, least=least) > most:
        raise ValueError(f"{what} must be at most {most}, not {value}. Resample the series to longer steps.")
    return int(value)


def _names(names: Any) -> list[str]:
    """One name or several, as a list."""
    return [str(names)] if isinstance(names, str | int) else [str(name) for name in names]


def _levels(quantiles: Sequence[float]) -> dict[str, float]:
    """The levels, by the names of their columns."""
    levels = [real(level, "A quantile") for level in np.atleast_1d(quantiles).tolist()]
    if outside := [level for level in levels if not 0 < level < 1]:
        raise ValueError(f"A quantile lies between 0 and 1, such as 0.1 and 0.9 for 80%, not at {outside[0]:g}.")
    return {f"{level:.10g}": level for level in levels}
