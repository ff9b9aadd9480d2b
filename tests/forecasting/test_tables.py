"""Finding the frequency of a long table, and refusing tables that have none. Nothing here is trained."""

import numpy as np
import pandas as pd
import pytest

from framework.errors import TableError
from framework.forecasting import Forecaster
from framework.forecasting.frames import Columns
from framework.forecasting.observations import read_observations

COLUMNS = Columns("unique_id", "ds", "y", (), (), ())
MONTHS = pd.date_range("2020-01", periods=12, freq="MS")


def table(**times):
    return pd.concat(pd.DataFrame({"unique_id": name, "ds": own, "y": 1.0}) for name, own in times.items())


@pytest.mark.parametrize("is_named", [False, True])
@pytest.mark.parametrize(
    ("freq", "zone", "seasons"),
    [
        ("YS", None, []),
        ("YE-JUN", None, []),
        ("QS", None, [4]),
        ("QE", None, [4]),
        ("MS", "Europe/Berlin", [12]),
        ("ME", None, [12]),
        ("BME", None, [12]),
        ("BMS", None, [12]),
        ("W-WED", None, [52]),
        ("2W", None, [26]),
        ("B", None, [5]),
        ("D", None, [7]),
        ("D", "Europe/Berlin", [7]),
        ("h", "Europe/Berlin", [24, 168]),
        ("15min", None, [96, 672]),
    ],
)
def test_the_times_go_on_as_those_of_pandas(freq, zone, seasons, is_named):
    times = pd.date_range("2024-03-30", periods=30, freq=freq, tz=zone)  # Berlin's clocks change on the next day
    frame = table(a=times[:20].delete([3, 9, 10])).sample(frac=1, random_state=0)
    found = read_observations(frame, COLUMNS, freq if is_named else None, {})
    ahead = found.clock.times(found.ends + np.arange(1, 11), found.anchors, np.zeros(10, int))
    assert found.style.times(ahead).to_pylist() == list(times[20:])
    assert found.clock.seasons() == seasons


def ahead(data, freq=None):
    found = read_observations(data, COLUMNS, freq, {})
    times = found.clock.times(found.ends + np.arange(1, 4), found.anchors, np.zeros(3, int))
    return [str(time) for time in found.style.times(times).to_pylist()]


def test_a_file_keeps_its_time_zone(tmp_path):
    def written(start, freq):
        frame = table(a=pd.date_range(start, periods=9, freq=freq, tz="Europe/Berlin"))
        frame.to_csv(tmp_path / "t.csv", index=False)
        frame.to_parquet(tmp_path / "t.parquet")
        return ahead(tmp_path / "t.csv")[0], ahead(tmp_path / "t.parquet")[0]

    assert written("2024-06-01", "D") == ("2024-06-10 00:00:00", "2024-06-10 00:00:00+02:00")
    assert written("2024-01-01", "MS") == ("2024-10-01 00:00:00", "2024-10-01 00:00:00+02:00")
    assert written("2024-06-01", "h") == ("2024-06-01 09:00:00+02:00", "2024-06-01 09:00:00+02:00")
    assert written("2024-03-31", "h") == ("2024-03-31 08:00:00+00:00", "2024-03-31 10:00:00+02:00")


@pytest.mark.parametrize("fitted_in", [None, "Asia/Tokyo", "Europe/Berlin"])
def test_a_newer_history_goes_by_its_own_zone(fitted_in):
    clock = read_observations(table(a=pd.date_range("2024-01", periods=5, tz=fitted_in)), COLUMNS, None, {}).clock
    newer = table(a=pd.date_range(end="2024-03-29", periods=5, tz="Europe/Berlin"))
    assert ahead(newer, clock)[-1] == "2024-04-01 00:00:00+02:00"


def test_named_business_months_avoid_weekends():
    assert ahead(table(a=pd.date_range("2024-01", periods=5, freq="BMS")), "BMS")[0] == "2024-06-03 00:00:00"


@pytest.mark.parametrize(
    ("cells", "step"),
    [
        (["2024-11", "2024-12", "2025-01"], "1 month"),
        ([202411, 202412, 202501], "1 month"),
        ([20241230, 20241231, 20250101], "1 day"),
        (["30.12.2024", "31.12.2024", "01.01.2025"], "1 day"),
        ([2024123122, 2024123123, 2025010100], "3600 s"),
        ([202412312330, 202412312345, 202501010000], "900 s"),
        ([1990, 1995, 2000], "5"),
        ([1.0, 2.0, 3.0], "1"),
    ],
)
def test_times_as_people_write_them(cells, step):
    found = read_observations(table(a=cells), COLUMNS, None, {})
    assert (str(found.clock), np.diff(found.ticks).tolist()) == (step, [1, 1])


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (table(a=MONTHS, b=MONTHS[[0, 1, 1]]), {}, "two rows for series 'b' at 2020-02-01"),
        (table(a=MONTHS, b=MONTHS).drop(columns="unique_id"), {}, "name their column by id="),
        (table(a=MONTHS, b=MONTHS[::2]), {}, "no clear frequency.*series 'b'"),
        (table(a=MONTHS, b=MONTHS[:3].insert(1, pd.Timestamp("2020-01-17"))), {}, "no clear frequency.*series 'b'"),
        (table(a=MONTHS[0] + pd.to_timedelta([0, 3, 11, 12, 30, 47, 52], "D")), {}, "no clear frequency.*series 'a'"),
        (table(a=[1, 2, 3, 4, 10**12]), {}, "series 'a' spans"),
        (table(a=[202451, 202452, 202501]), {}, "a year and a week"),
        (table(a=[20243, 20244, 20251]), {}, "a year and a quarter"),
        (table(a=MONTHS), {"freq": 1}, "holds dates"),
        (table(a=[1, 2.5, 3]), {}, "neither a date nor a whole number"),
        (table(a=MONTHS), {"target": "sold"}, "no column 'sold'"),
        (table(a=MONTHS).assign(y=np.nan), {}, "no value for series 'a'"),
        (table(a=MONTHS).assign(y=[*range(11), np.inf]), {}, "'y'"),
        (table(a=MONTHS).assign(y=[*range(11), 1e200]), {}, "beyond 1e.100 in series 'a'"),
        (table(a=MONTHS).assign(y=[*range(11), "many"]), {}, "many"),
        (table(a=MONTHS).assign(size=range(12)), {"static": ["size"]}, "changes within series 'a'"),
        (table(a=MONTHS[:1]), {}, "Pass freq="),
        (table(a=MONTHS[:0]), {}, "no rows"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_table_is_refused_with_its_cause(frame, options, message):
    with pytest.raises(TableError, match=message):
        Forecaster(3, **options).fit(frame)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"horizon": 0}, "horizon"),
        ({"horizon": 10**9}, "at most 10000"),
        ({"freq": "monthly"}, "freq is a name such as"),
        ({"season": 0}, "season"),
        ({"known": ["y"]}, "'y' is named twice"),
    ],
)
def test_a_bad_argument_is_refused_at_once(options, message):
    with pytest.raises(ValueError, match=message):
        Forecaster(**{"horizon": 3} | options)
