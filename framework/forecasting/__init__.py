"""Forecasts with intervals, from a long table of many series.

`observations` reads the table and `clock` finds its frequency. A `panel` has the series on that grid, with their
`covariates` as features. `windows` scales each window by its own past, and adds a classical `baseline` forecast. One of
the `networks` learns to correct that in `training`, and `quantiles` calibrates the result.
"""

from framework._support.extras import require

require("pyarrow", "Forecasting")

from framework.forecasting.backtests import Backtest  # noqa: E402
from framework.forecasting.forecaster import Forecaster  # noqa: E402

__all__ = ["Backtest", "Forecaster"]
