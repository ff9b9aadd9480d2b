"""The OnlineStore's memory and speed on the mlp workload. Each measurement runs in a process of its own.

    python benchmarks/online.py memory    # peak resident memory over an epoch of a 3 GB HDF5 file, and of a tenth of it
    python benchmarks/online.py speed     # a memory map through the OnlineStore, beside the MemoryStore

The files go in a temporary folder (set TMPDIR to move it), which is removed afterwards.
"""

import argparse
import multiprocessing
import resource
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import h5py
import numpy as np

from framework import Dataset, Sequential, Trainer
from framework.costs import cross_entropy
from framework.datasets import MemoryStore, OnlineStore
from framework.layers import Dense
from framework.optimizers import Adam

FEATURES, BATCH = 784, 128


def mlp_trainer(data):
    model = Sequential([Dense(512, "relu"), Dense(512, "relu"), Dense(10)])
    return Trainer(model, data, cost=cross_entropy, optimizer=Adam(1e-3), batch_size=BATCH, epochs=1, progress=False)


def in_new_process(function, *args):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def write_hdf5(path, rows):
    rng = np.random.default_rng(0)
    with h5py.File(path, "w") as file:
        file["y"] = rng.integers(10, size=rows)
        x = file.create_dataset("x", (rows, FEATURES), "float32")
        for start in range(0, rows, 2000):
            x[start : start + 2000] = rng.random((min(2000, rows - start), FEATURES), "float32")


def peak_bytes(path):
    data = Dataset.from_hdf5(path, mem_size=200e6)
    assert isinstance(data.store, OnlineStore)
    mlp_trainer(data).run()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def memory(folder):
    peaks = []
    for size in (0.3e9, 3e9):
        path = folder / "data.h5"
        write_hdf5(path, int(size) // (4 * FEATURES))
        peaks.append(in_new_process(peak_bytes, path))
        print(f"HDF5 file of {path.stat().st_size / 1e9:.2f} GB, mem_size 200 MB: peak {peaks[-1] / 1e9:.3f} GB")
    print(f"Ten times the file takes {peaks[1] / peaks[0]:.2f} times the memory. The target is a peak under 1.2 GB.")


def steps_per_second(folder, store):
    data = Dataset.from_npy(folder / "x.npy", folder / "y.npy", mem_size=50e6 if store is OnlineStore else 1e9)
    assert isinstance(data.store, store)
    trainer = mlp_trainer(data)
    trainer.run()
    trainer.epochs += 1
    began = time.perf_counter()
    trainer.run()
    return data.batches(BATCH) / (time.perf_counter() - began)


def speed(folder, rounds):
    rng, rows = np.random.default_rng(0), 400 * BATCH
    np.save(folder / "x.npy", rng.random((rows, FEATURES), "float32"))
    np.save(folder / "y.npy", rng.integers(10, size=rows))
    speeds = {MemoryStore: [], OnlineStore: []}
    for _ in range(rounds):
        for store, measured in speeds.items():
            measured.append(in_new_process(steps_per_second, folder, store))
    for store, measured in speeds.items():
        print(f"{store.__name__}: {', '.join(f'{value:.0f}' for value in measured)} steps a second")
    ratio = statistics.median(speeds[OnlineStore]) / statistics.median(speeds[MemoryStore])
    print(f"The OnlineStore runs at {ratio:.2f} of the MemoryStore's speed. The target is 0.8 or more.")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", nargs="?", choices=["memory", "speed"], help="by default, both")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if args.what != "memory":
            speed(Path(folder), args.rounds)
        if args.what != "speed":
            memory(Path(folder))


if __name__ == "__main__":
    main()
