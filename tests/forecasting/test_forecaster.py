"""Forecasts of made-up series whose future is known."""

from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import framework
from framework import Model, Sequential
from framework.errors import TableError
from framework.forecasting import Forecaster
from framework.layers import Dense
from tests.effort import thorough

HORIZON = 4
PATTERN = np.array([3.0, -1, 2, -4])
QUARTERS = pd.date_range("2010-01", periods=44, freq="QS")


def long(series):
    """The series end together."""
    frames = [pd.DataFrame({"unique_id": name, "ds": QUARTERS[-len(y) :], "y": y}) for name, y in series.items()]
    return pd.concat(frames, ignore_index=True)


def seasonal(count):
    """Series with noise of deviation 1."""
    rng = np.random.default_rng(0)
    return long({f"s{n:03}": 50 + n + np.resize(np.roll(PATTERN, n), 44) + rng.normal(size=44) for n in range(count)})


def parted(table):
    return table[table.ds < QUARTERS[-HORIZON]], table[table.ds >= QUARTERS[-HORIZON]]


@pytest.fixture(scope="module")
def fitted():
    return Forecaster(HORIZON, steps=40).fit(parted(seasonal(150))[0])


def test_errors_are_near_the_noise_and_intervals_cover_their_share(fitted):
    result = fitted.predict(quantiles=[0.1, 0.9])
    actual = parted(seasonal(150))[1].reset_index(drop=True)
    assert list(result) == ["unique_id", "ds", "forecast", "0.1", "0.9"]
    pd.testing.assert_frame_equal(result[["unique_id", "ds"]], actual[["unique_id", "ds"]])
    assert (result.forecast - actual.y).abs().mean() < 0.95  # the noise gives 0.80, and seasonal naive 1.13
    assert 0.75 < actual.y.between(result["0.1"], result["0.9"]).mean() < 0.85


def test_awkward_new_series_get_sensible_forecasts(fitted):
    repeating = np.resize(PATTERN, 44)
    series = {
        "constant": np.full(20, 7.3),
        "gaps": np.where(np.arange(44) % 7 == 3, np.nan, repeating),
        "negative": repeating - 100,
        "one": [5.0],
        "sparse": np.where(np.arange(44) % 13 == 2, 6.0, 0),
        "two": [5.0, 6.0],
        "zeros": np.zeros(30),
    }
    result = fitted.predict(long(series), quantiles=[0.001, 0.1, 0.3, 0.5, 0.51, 0.9, 0.999]).set_index("unique_id")
    assert (np.diff(result.drop(columns=["ds", "forecast"]), axis=1) >= 0).all()
    assert result.loc["two", "forecast"].between(5, 10).all()
    assert (result.loc["sparse", "0.001"] == 0).all()
    expected = {"constant": 7.3, "gaps": PATTERN, "negative": PATTERN - 100, "one": 5, "sparse": 0, "zeros": 0}
    for name, values in expected.items():
        np.testing.assert_allclose(result.loc[name, "forecast"], values, atol=1.2, err_msg=name)


def test_the_median_of_mostly_zeros_is_zero_unless_their_pattern_says_otherwise(fitted):
    series = {f"s{n}": np.random.default_rng(n).permutation([0] * 35 + list(range(4, 13))) for n in range(9)}
    series |= {"summers": np.resize([0, 0, 9, 0], 44), "launched": np.repeat([0, 9], [36, 8])}
    result = fitted.predict(long(series), quantiles=[0.9]).set_index("unique_id")
    np.testing.assert_allclose(result.forecast["summers"], [0, 0, 9, 0], rtol=0.1)
    assert (result.forecast["launched"] > 8).all()
    chance = result.drop(["summers", "launched"])
    assert (chance.forecast == 0).mean() > 0.9 and chance["0.9"].median() > 4


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas])
def test_results_are_of_the_kind_that_was_given(fitted, convert):
    table = seasonal(2)
    result = fitted.predict(convert(table))
    assert type(result) is type(convert(table))
    pd.testing.assert_frame_equal(result.to_pandas(), fitted.predict(table))


@pytest.mark.parametrize("ids", [[2, 10], ["2", "10"], pd.Categorical(["2", "10"]), pd.Categorical([2, 10])])
def test_ids_come_back_as_they_were_given(fitted, ids):
    table = pd.DataFrame({"unique_id": ids, "ds": QUARTERS[0], "y": 1})
    assert fitted.predict(table).unique_id.unique().tolist() == list(ids)


@thorough
def test_a_straight_line_goes_on():
    line = 2.0 * np.arange(44)
    forecast = Forecaster(HORIZON).fit(parted(long({"line": line}))[0]).predict().forecast
    np.testing.assert_allclose(forecast, line[-HORIZON:], atol=0.5)  # the baseline alone ends 4 too low


def test_one_series_with_numbered_steps_and_other_names():
    table = {"step": np.arange(40), "sold": np.resize(PATTERN, 40)}
    forecaster = Forecaster(HORIZON, time="step", target="sold", steps=2).fit(table)
    assert forecaster.seasons_ == (4,)
    expected = pd.DataFrame({"step": np.arange(40, 44), "forecast": PATTERN})
    pd.testing.assert_frame_equal(forecaster.predict(), expected, atol=0.05)


def test_each_kind_of_covariate_is_used():
    rng = np.random.default_rng(0)
    table = long({f"s{n:03}": np.zeros(44) for n in range(100)})
    table["offer"] = rng.choice(["none", "half price"], len(table))
    table["orders"] = rng.normal(size=len(table))
    table["region"] = np.repeat(["north", "south"] * 50, 44)
    # Orders are delivered a year later.
    table["y"] = 20 + 4 * (table.offer == "half price") + table.groupby("unique_id").orders.shift(4, fill_value=0)
    history, future = parted(table)
    forecaster = Forecaster(HORIZON, static="region", past="orders", known="offer", steps=200).fit(history)
    future_offers = future[["unique_id", "ds", "offer"]]
    result = forecaster.predict(future=future_offers)
    assert abs(result.forecast - future.y.to_numpy()).mean() < 0.5  # without the orders, 0.8 at best
    moved = forecaster.predict(history.assign(region="north"), future=future_offers)
    assert ((moved.forecast != result.forecast) == (future.region == "south").to_numpy()).all()
    with pytest.raises(ValueError, match=r"Pass future=, a table with \['offer'\]"):
        forecaster.predict()
    with pytest.raises(TableError, match="no row for series 's099' at 2020-10-01"):
        forecaster.predict(future=future_offers[:-1])


def test_the_price_of_a_cheap_item_counts_beside_that_of_a_dear_one():
    change = 0.1 * np.random.default_rng(0).normal(size=44)
    table = long({"cheap": 100 - 200 * change, "dear": 100 - 200 * change}).rename(columns={"unique_id": "item"})
    history, future = parted(table.assign(price=np.outer([1, 1000], 1 + change).ravel()))
    forecaster = Forecaster(HORIZON, id="item", known="price", steps=2).fit(history)
    np.testing.assert_allclose(forecaster.predict(future=future).forecast, future.y, atol=9)  # unheeded, 25 off
    without_ids = future.loc[future.item == "cheap", ["ds", "price"]]
    np.testing.assert_allclose(forecaster.predict(future=without_ids).forecast[:4], future.y[:4], atol=9)
    with pytest.raises(TableError, match="no 'price' for series 'cheap' at 2020-01-01"):
        forecaster.predict(future=future.assign(price=np.nan))


def test_a_backtest_scores_its_own_forecasts_beside_seasonal_naive():
    table = seasonal(3)
    result = Forecaster(HORIZON, steps=2).backtest(table, origins=2)
    rows = result.forecasts
    assert sorted(set(rows.cutoff)) == [QUARTERS[-9], QUARTERS[-5]]
    table["year ago"] = table.groupby("unique_id").y.shift(4)
    table["scale"] = (table.y - table["year ago"]).abs().groupby(table.unique_id).expanding().mean().to_numpy()
    same = rows[["unique_id", "ds"]].merge(table)
    scales = rows[["unique_id", "cutoff"]].rename(columns={"cutoff": "ds"}).merge(table).scale
    np.testing.assert_array_equal(rows[["y", "seasonal_naive"]], same[["y", "year ago"]])
    errors = rows[["forecast", "seasonal_naive"]].sub(rows.y, axis=0).abs()
    np.testing.assert_allclose(result.errors.mae, errors.mean())
    np.testing.assert_allclose(result.errors.rmse, (errors**2).mean() ** 0.5)
    np.testing.assert_allclose(result.errors.mase, errors.div(scales, axis=0).mean())
    assert result.errors.coverage[0] == rows.y.between(rows["0.1"], rows["0.9"]).mean()

    first = Forecaster(HORIZON, steps=2).fit(table[table.ds <= QUARTERS[-9]]).predict()
    np.testing.assert_array_equal(first.forecast, rows.forecast[rows.cutoff == QUARTERS[-9]])
    with pytest.raises(TableError, match="too few for 11 origins"):
        Forecaster(HORIZON).backtest(table, origins=11)


def test_a_series_that_ended_early_is_scored_if_ends_are_aligned():
    table = seasonal(2)[:-10]
    rows = Forecaster(HORIZON, steps=2).backtest(table, origins=1, align_ends=True).forecasts
    assert rows.groupby("unique_id").cutoff.max().tolist() == [QUARTERS[-5], QUARTERS[-15]]
    np.testing.assert_array_equal(rows.y, table.groupby("unique_id").y.tail(HORIZON))


class LastYear(Model):
    def __init__(self):
        super().__init__()
        self.unused = Dense(1)

    def forward(self, x):
        return x[:, -HORIZON:] + 0 * self.unused(x)


def test_a_users_model_gives_the_forecast(tmp_path):
    history = seasonal(3)
    forecaster = Forecaster(HORIZON, model=LastYear(), steps=2).fit(history)
    np.testing.assert_allclose(forecaster.predict().forecast, parted(history)[1].y, rtol=1e-5)
    forecaster.save(tmp_path / "own.safetensors")
    loaded = framework.load(tmp_path / "own.safetensors", custom={"LastYear": LastYear})
    pd.testing.assert_frame_equal(loaded.predict(), forecaster.predict())
    with pytest.raises(ValueError, match=r"must give a tensor of \(batch, 4\)"):
        Forecaster(HORIZON, model=Sequential([Dense(3)])).fit(history)


def test_a_file_of_version_1_forecasts_as_it_did():
    loaded = framework.load(Path(__file__).parent.parent / "formats/forecaster-1.safetensors")
    future = {"ds": ["2024-02-28", "2024-02-29", "2024-03-01"], "price": [0, 1, 2]}
    result = loaded.predict(future=future, quantiles=[0.9]).query("unique_id == 'c'")
    np.testing.assert_allclose(result.forecast, [-39.939338, -40.836719, -41.728163], atol=1e-4)
    np.testing.assert_allclose(result["0.9"], [-38.153369, -38.523413, -38.989629], atol=1e-4)


def test_the_plot_shows_the_history_and_the_forecast(fitted, tmp_path):
    [axes] = fitted.plot(tmp_path / "plot.png", ids=["s001"]).axes
    history, forecast = (line.get_ydata() for line in axes.lines)
    np.testing.assert_array_equal(history[-8:], parted(seasonal(2))[0].y[-8:])
    np.testing.assert_array_equal(forecast, fitted.predict().query("unique_id == 's001'").forecast)
    assert len(axes.collections) == 2 and (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(ValueError, match="no series 'nowhere'"):
        fitted.plot(ids=["nowhere"])


def test_misuse_is_named(fitted):
    with pytest.raises(ValueError, match="not fitted"):
        Forecaster(2).predict()
    with pytest.raises(ValueError, match="between 0 and 1"):
        fitted.predict(quantiles=[10, 90])
    with pytest.raises(TableError, match="series 'a'"):
        fitted.predict(pd.DataFrame({"unique_id": "a", "ds": pd.date_range("2020-01", periods=9), "y": 1}))
