"""Laws 2, 3 and 6 to 8 for forecasts. Each example has ragged series, with gaps and all kinds of covariates."""

import functools
import pickle
import tempfile

import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

import framework
from framework.forecasting import Forecaster
from tests.effort import law
from tests.laws.test_tables import FORMATS, saved, seeds

DAYS = pd.date_range("2024-01-19", periods=43)
LEVELS = [0.1, 0.9]


def forecaster():
    return Forecaster(3, static=["town"], past=["visits", "sky"], known=["price"], steps=6)


def table(seed):
    """The history, and the next three days."""
    rng = np.random.default_rng(seed)
    frames = []
    for name, start in zip("abc", [0, *rng.integers(30, size=2)], strict=True):
        days = DAYS[start:]
        price, visits, noise = rng.normal(size=(3, len(days))).round(2) + 0.005
        y = (rng.normal() * np.sin(days.day_of_week.to_numpy()) - price + noise.cumsum() - 40).round(2) + 0.005
        sky = np.resize(["sun", "rain"], len(days))
        columns = {"town": "Ely" if name == "b" else "Köln", "visits": visits, "sky": sky, "price": price, "y": y}
        frame = pd.DataFrame({"unique_id": name, "ds": days} | columns)
        gaps = rng.choice(len(days) - 6, 2, replace=False) + 1
        frames.append(frame.assign(y=frame.y.mask(frame.index == gaps[0])).drop(index=gaps[1]))
    whole = pd.concat(frames, ignore_index=True)
    return whole[whole.ds < DAYS[-3]], whole.loc[whole.ds >= DAYS[-3], ["unique_id", "ds", "price"]]


@functools.cache
def fitted():
    return forecaster().fit(table(0)[0])


def forecasts(history, future, by=None):
    result = (by or fitted()).predict(history, future=future, quantiles=LEVELS)
    return np.column_stack([result[name].to_numpy() for name in ("forecast", "0.1", "0.9")])


@law(3)
@given(seeds, st.sampled_from("abc"))
def test_a_series_is_its_own(seed, name):
    history, future = table(seed)
    together = forecasts(history.sample(frac=1, random_state=seed), future)
    alone = forecasts(history[history.unique_id == name], future)
    np.testing.assert_allclose(alone, together[future.unique_id == name], atol=1e-4)


def test_a_saved_forecaster_forecasts_the_same(tmp_path):
    fitted().save(tmp_path / "saved.safetensors")
    future = table(0)[1]
    for copy in framework.load(tmp_path / "saved.safetensors"), pickle.loads(pickle.dumps(fitted())):
        np.testing.assert_array_equal(forecasts(None, future, copy), forecasts(None, future))
        np.testing.assert_array_equal(forecasts(*table(1), copy), forecasts(*table(1)))


@law(1)
@given(seeds, st.booleans())
def test_nothing_after_an_origin_reaches_its_forecast(seed, refit):
    history, _ = table(seed)
    # Refitting is tried at the second of two origins.
    cutoff = DAYS[-7] if refit else DAYS[-10]
    is_later = history.ds > cutoff
    changed = history.assign(
        y=history.y.mask(is_later & history.y.notna(), 1e6),  # a backtest has no row for a gap
        visits=history.visits.mask(is_later, np.nan),
        sky=history.sky.mask(is_later, "hail"),
        price=history.price.mask(history.ds > cutoff + pd.Timedelta(days=3), -1e6),
    )
    newcomer = changed[is_later & (changed.unique_id == "a")].assign(unique_id="A", town="Bath")
    results = [forecaster().backtest(data, 2, refit=refit) for data in (history, pd.concat([newcomer, changed]))]
    first, second = (result.forecasts[result.forecasts.cutoff <= cutoff] for result in results)
    assert len(first) and (first.y != second.y).any()
    pd.testing.assert_frame_equal(first.drop(columns="y"), second.drop(columns="y"), check_exact=True)


@law(3)
@given(seeds, st.sampled_from([1e-9, 1.0, 1e12]), st.sampled_from([0, -1.7e9]))
def test_the_unit_and_the_offset_of_a_series_do_not_matter(seed, unit, offset):
    history, future = table(seed)
    moved = forecasts(history.assign(y=(history.y + offset) * unit), future)
    np.testing.assert_allclose(moved / unit - offset, forecasts(history, future), atol=1e-3)


@law(6)
@given(seeds, st.sampled_from(FORMATS))
def test_any_frame_or_file_gives_the_same_forecast(seed, form):
    history, future = table(seed)
    with tempfile.TemporaryDirectory() as folder:
        other = saved(history, form, folder, np.random.default_rng(seed))
        np.testing.assert_allclose(forecasts(other, future), forecasts(history, future), atol=1e-4)
