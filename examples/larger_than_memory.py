"""Train from an HDF5 file that is many times larger than the memory budget.

Only `mem_size` differs from training in memory. The file is made up here, and removed afterwards.
"""

import argparse
import tempfile
from pathlib import Path

import h5py
import numpy as np

from framework import Dataset, Sequential, Trainer
from framework.costs import cross_entropy
from framework.layers import Dense, Standardize
from framework.metrics import accuracy
from framework.optimizers import Adam

FEATURES, CLASSES, PIECE = 256, 10, 2000


def write_file(path, pieces):
    """Noisy points around ten centres, written a piece at a time."""
    rng = np.random.default_rng(0)
    centres = rng.normal(50, 0.25, (CLASSES, FEATURES))
    with h5py.File(path, "w") as file:
        x = file.create_dataset("x", (pieces * PIECE, FEATURES), "float32", chunks=(250, FEATURES))
        y = file.create_dataset("y", (pieces * PIECE,), "int64")
        for start in range(0, len(y), PIECE):
            y[start : start + PIECE] = labels = rng.integers(CLASSES, size=PIECE)
            x[start : start + PIECE] = centres[labels] + rng.standard_normal((PIECE, FEATURES), "float32")


def train(path, mem_size):
    training, valid = Dataset.from_hdf5(path, mem_size=mem_size).split(0.2, seed=None)
    print(f"A file of {path.stat().st_size / 1e6:.0f} MB and a budget of {mem_size / 1e6:.0f} MB")
    print(f"{type(training.store).__name__}, shuffled in {training.shuffling(100)}")
    model = Sequential([Standardize(), Dense(64, "relu"), Dense(CLASSES)])
    trainer = Trainer(
        model, training, valid=valid, cost=cross_entropy, metrics=[accuracy], optimizer=Adam(), batch_size=100, epochs=2
    )
    print(f"Validation accuracy: {trainer.run()['valid_accuracy'][-1]:.3f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="use a file of 10 MB, not 500 MB")
    parser.add_argument("--out", type=Path, default=Path("out"), help="where the file is kept meanwhile")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=args.out, ignore_cleanup_errors=True) as folder:
        path = Path(folder) / "points.h5"
        write_file(path, pieces=5 if args.quick else 245)
        train(path, mem_size=2e6 if args.quick else 50e6)


if __name__ == "__main__":
    main()
