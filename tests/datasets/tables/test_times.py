"""Columns of dates and durations."""

import datetime
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from framework import Dataset


def test_times_are_days_since_the_first_training_date(read):
    train = read("at,y\n2024-01-02 12:00,0\n,0\n2024-01-01T08:00+02:00,1\n", target="y", missing="mean")
    assert train["x"].ravel().tolist() == [1.5, 0.875, 0.25]
    assert read("at\n2023-12-30\n", like=train)["x"].item() == -2


@pytest.mark.parametrize(
    ("cell", "time"),
    [
        ("2019-07", "2019-07-01"),
        ("07/2019", "2019-07-01"),
        ("July 2019", "2019-07-01"),
        ("2019Q3", "2019-07-01"),
        ("2019-07-01/2019-07-07", "2019-07-01"),
        ("2019-7-19", "2019-07-19"),
        ("2019.07.19", "2019-07-19"),
        ("19.7.2019 6:00", "2019-07-19 06:00"),
        ("19/7/2019", "2019-07-19"),
        ("7/19/2019 6:00:00 PM", "2019-07-19 18:00"),
        ("7-19-2019 12:45 am", "2019-07-19 00:45"),
        ("19-JUL-2019", "2019-07-19"),
        ("19Jul2019", "2019-07-19"),
        ("Sept. 3rd, 2019", "2019-09-03"),
        ("Fri, 19 Jul 2019 06:00:00 GMT", "2019-07-19 06:00"),
        ("2019/07/19 06:00:00.5 -0130", "2019-07-19 07:30:00.5"),
    ],
)
def test_a_date_with_one_reading_needs_no_option(column, cell, time):
    days = (pd.Timestamp(time) - pd.Timestamp("2019-07-01")) / pd.Timedelta(days=1)
    assert column(["2019-07-01", cell], dtype="float64")[1, 0] == pytest.approx(days, abs=1e-9)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1/2/2023", "3/4/2023"], "line 2.*day first or its month"),
        (["1/19/2023", "19/1/2023"], "line 3.*month first"),
        (["1/19/23", "2/20/23"], "line 2.*not a date"),
        (["2023-01-19 06:00 EST"], "line 2"),
        (["2023-01-19"] * 2 + ["soon"], "line 4.*'soon' is not a date"),
    ],
)
def test_a_date_with_two_readings_or_none_is_refused(column, cells, message):
    with pytest.raises(ValueError, match=f"{message}.*dates="):
        column(cells)


def test_a_later_table_has_the_order_of_the_training_table(read):
    train = read("day,y\n1/19/2023,0\n1/1/2023,1\n", target="y")
    assert Dataset.from_frame({"day": ["2/1/2023"]}, like=train)["x"].item() == 31
    with pytest.raises(ValueError, match="month first"):
        read("day\n19/1/2023\n", like=train)
    assert read("day\n19/1/2023\n", like=train, dates={"day": "%d/%m/%Y"})["x"].item() == 18


def test_where_that_had_none_a_file_shows_its_own_and_a_frame_is_refused(read):
    train = read("day,y\n2023-01-01,0\n", target="y")
    assert read("day\n2/1/2023\n19/1/2023\n", like=train)["x"].tolist() == [[1], [18]]
    with pytest.raises(ValueError, match="day first or its month"):
        Dataset.from_frame({"day": ["2/1/2023", "19/1/2023"]}, like=train)


def test_times_within_a_second_stay_apart():
    times = pd.Timestamp("2024-01-01 18:00") + pd.to_timedelta(np.arange(100), "ms")
    milliseconds = Dataset.from_frame(pd.DataFrame({"at": times}))["x"][:, 0] * 86_400_000
    np.testing.assert_allclose(milliseconds, np.arange(100), atol=0.01)


def test_a_period_is_its_start_also_where_pandas_is_not_imported(tmp_path):
    frame = pd.DataFrame({"month": pd.PeriodIndex(["2019-01", None, "2019-04"], freq="M")})
    assert Dataset.from_frame(frame, missing=-1)["x"].tolist() == [[0], [-1], [90]]
    frame.to_parquet(tmp_path / "months.parquet")
    script = "import sys, framework; print(framework.Dataset.from_parquet(sys.argv[1], missing=-1)['x'].tolist())"
    printed = subprocess.check_output([sys.executable, "-c", script, tmp_path / "months.parquet"], text=True)
    assert printed.strip() == "[[0.0], [-1.0], [90.0]]"


def test_durations_and_times_of_day_are_days(read):
    frame = pd.DataFrame(
        {"wait": pd.to_timedelta(["36h", None, "-6h"]), "at": [datetime.time(6), datetime.time(18), None]}
    )
    train = Dataset.from_frame(frame, missing=-1)
    for data in (train, read(frame.to_csv(index=False), missing=-1)):
        assert data["x"].tolist() == [[1.5, 0.25], [-1, 0.75], [-0.25, -1]]
    with pytest.raises(ValueError, match="90 is not a duration"):
        Dataset.from_frame({"wait": [90], "at": ["6:00"]}, like=train)
    with pytest.raises(ValueError, match="holds duration"):
        Dataset.from_frame(frame[["wait"]], like=Dataset.from_frame({"wait": [90]}))


def test_months_with_short_years_need_the_format_that_the_error_gives(column):
    with pytest.raises(ValueError, match=r"dates=.*'%b-%y'"):
        column(["Jan-23", "Feb-23"])
    assert column(["Jan-23", "Feb-23"], dates={"value": "%b-%y"}).tolist() == [[0], [31]]


def test_a_stray_cell_among_dates_is_the_one_that_is_named(column):
    with pytest.raises(ValueError, match=r"line 3.*'0000-00-00'"):
        column(["2024-01-01", "0000-00-00", "2024-01-05"])
