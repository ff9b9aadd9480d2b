"""The peak memory of a process that makes a frame of ten million observations, fits a forecaster and predicts."""

import argparse
import resource
import time

import numpy as np
import pandas as pd

from framework.forecasting import Forecaster

OBSERVATIONS = 10_000_000


def made_up(series):
    """Hourly series with a daily season, and text for ids."""
    length = OBSERVATIONS // series
    y = np.random.default_rng(0).normal(size=(series, length)) + 3 * np.sin(np.arange(length) * np.pi / 12)
    ids = pd.Series([f"meter {number}" for number in range(series)]).repeat(length).reset_index(drop=True)
    times = np.tile(pd.date_range("2020-01-01", periods=length, freq="h"), series)
    return pd.DataFrame({"unique_id": ids, "ds": times, "y": y.ravel()}, copy=False)


def report(stage):
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(f"{stage}: peak {peak:.2f} GB, after {time.process_time():.0f} CPU seconds", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--series", type=int, default=1000)
    parser.add_argument("--steps", type=int)
    arguments = parser.parse_args()
    frame = made_up(arguments.series)
    report("The frame")
    forecaster = Forecaster(horizon=24, steps=arguments.steps).fit(frame)
    report("Fitted")
    forecaster.predict(quantiles=[0.1, 0.9])
    report("Predicted")
