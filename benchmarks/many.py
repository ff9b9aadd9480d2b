"""Many models in one process: `run_all` against one Trainer after another, and the memory over a long search."""

import gc
import statistics
import time

import psutil
from job import data

from framework import Dataset, Sequential, Trainer
from framework.costs import cross_entropy
from framework.layers import Dense
from framework.trainers import run_all


def trainer(seed: int, rows: int, epochs: int) -> Trainer:
    model = Sequential([Dense(64, "relu"), Dense(64, "relu"), Dense(10)], seed=seed)
    return Trainer(model, Dataset(*data(rows)), cost=cross_entropy, batch_size=32, epochs=epochs, progress=False)


def seconds(together: bool, rows: int, epochs: int) -> float:
    trainers = [trainer(seed, rows, epochs) for seed in range(8)]
    started = time.perf_counter()
    run_all(trainers) if together else [one.run() for one in trainers]
    return time.perf_counter() - started


print("| Eight Trainers, each of | One by one, seconds | `run_all` | Ratio |\n| --- | ---: | ---: | ---: |")
for rows, epochs in ((1400, 30), (1400, 300), (32_000, 10)):
    trainer(0, rows, 1).run()  # compiles
    rounds = [[seconds(together, rows, epochs) for together in (False, True)] for _ in range(3)]
    alone, together = map(statistics.median, zip(*rounds, strict=True))
    print(f"| {rows:,} rows, {epochs} epochs | {alone:.1f} | {together:.1f} | {alone / together:.2f}x |", flush=True)

for index in range(1, 201):
    trainer(index, 1399 + index % 2, 1).run()
    if index in (20, 200):
        gc.collect()
        print(f"Resident memory after {index} models: {psutil.Process().memory_info().rss / 2**20:.0f} MB")
