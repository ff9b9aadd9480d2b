"""The classical forecast, on windows without noise."""

import numpy as np

from framework.forecasting.baseline import baseline_of


def forecast(y, horizon, seasons):
    x = y[None, :-horizon].astype("float32")
    return baseline_of(x, np.ones_like(x), None, seasons, horizon).forecast[0]


def test_a_line_goes_on_with_half_its_slope():
    np.testing.assert_allclose(forecast(np.arange(23) / 10, 3, []), [1.95, 2.0, 2.05], atol=1e-3)


def test_a_daily_pattern_that_is_weaker_at_weekends_goes_on():
    hours = np.arange(5 * 168)
    y = (1 + np.sin(hours * np.pi / 12)) * np.where(hours % 168 < 120, 1, 0.4)
    np.testing.assert_allclose(forecast(y, 168, [24, 168]), y[-168:], atol=0.05)
