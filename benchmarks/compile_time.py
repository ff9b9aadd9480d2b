"""How the time to the first step grows with depth, width and rows, without the cache of compiled programs."""

import os
import time

import numpy as np

from framework import Dataset, Sequential, Trainer
from framework.costs import mse
from framework.layers import Dense


def seconds(depth: int, width: int, rows: int) -> float:
    data = Dataset(np.ones((rows, 20), "float32"), np.ones(rows, "float32"))
    start = time.perf_counter()
    model = Sequential([*(Dense(width, "relu") for _ in range(depth - 1)), Dense(1)])
    Trainer(model, data, cost=mse, batch_size=32, max_steps=1, progress=False).run()
    return time.perf_counter() - start


os.environ["FRAMEWORK_CACHE"] = "0"
seconds(2, 8, 64)  # starts XLA
print("| Layers | Width | Rows | Seconds to the first step |\n| ---: | ---: | ---: | ---: |")
for case in [(5, 64, 1024), (50, 64, 1024), (5, 1024, 1024), (5, 64, 1024000)]:
    print("| {} | {:,} | {:,} | {:.1f} |".format(*case, seconds(*case)))
