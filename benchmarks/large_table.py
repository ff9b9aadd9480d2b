"""Seconds and peak memory of `NetRegressor` on a made-up table of 50 columns, at several sizes in turn."""

import argparse
import resource
import time

import numpy as np
import pandas as pd

from framework.estimators import NetRegressor

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--rows", nargs="*", type=int, default=[250_000, 1_000_000], help="from the fewest up")
parser.add_argument("--epochs", type=int)
options = parser.parse_args()


def table(rows, seed):
    """The noise has a standard deviation of 0.5, which is thus the least error."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 50))
    y = np.sin(2 * x[:, 0]) + x[:, 1] * x[:, 2] + (x[:, 3] > 1) + rng.normal(0, 0.5, rows)
    return pd.DataFrame(x, copy=False).add_prefix("x"), y


new, new_y = table(5000, seed=1)
for rows in options.rows:
    frame, y = table(rows, seed=0)
    start = time.perf_counter()
    net = NetRegressor(epochs=options.epochs, random_state=0).fit(frame, y)
    seconds = time.perf_counter() - start
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    error = np.sqrt(np.mean(np.square(net.predict(new) - new_y)))
    print(f"{rows:,} rows: {seconds:.0f} s, {gigabytes:.1f} GB with the frame, RMSE {error:.3f}", flush=True)
