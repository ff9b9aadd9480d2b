"""The process's memory and its mappings, over 200 fits and over 5,000 shapes. It reads Linux's /proc."""

import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
from job import data, framework_fit

from framework import Sequential, layers

sequences = Sequential([layers.Dense(8, "tanh"), layers.GlobalAveragePool()]).build(np.ones((1, 2, 4)))


def fit(index: int) -> None:
    framework_fit(*data(1399 + index % 2), 1e-3 + index * 1e-6, 32, 2, False)


def predict(index: int) -> None:
    sequences.predict(np.ones((1, 3 + index, 4), "float32"))


WORK: dict[str, tuple[Callable[[int], None], int]] = {"fits": (fit, 200), "shapes": (predict, 5000)}

print("| After | Resident MB | Mappings |\n| --- | ---: | ---: |")
for name in sys.argv[1:] or WORK:
    work, count = WORK[name]
    for index in range(count):
        work(index)
        if index + 1 in (count // 10, count // 2, count):
            megabytes = int(Path("/proc/self/statm").read_text().split()[1]) * 4096 / 1e6
            mappings = Path("/proc/self/maps").read_text().count("\n")
            print(f"| {index + 1:,} {name} | {megabytes:.0f} | {mappings:,} |", flush=True)
