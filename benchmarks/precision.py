"""The accuracy that bfloat16 reaches on Fashion-MNIST, and the memory that recomputing saves."""

import resource
import subprocess
import sys

import numpy as np
from side_framework import causal_block
from workloads import median_seconds

from framework import Dataset, Sequential, Trainer
from framework.costs import cross_entropy
from framework.datasets import fashion_mnist
from framework.layers import Dense, Embedding, Flatten, ScalePixels, recomputed
from framework.metrics import accuracy
from framework.optimizers import Adam
from framework.schedules import cosine


def accuracy_in(precision: str, seed: int, epochs: int = 5) -> float:
    train, test = fashion_mnist()
    model = Sequential([ScalePixels(), Flatten(), Dense(256, "relu"), Dense(128, "relu"), Dense(10)], seed=seed)
    options = {"epochs": epochs, "precision": precision, "progress": False}
    optimizer = Adam(cosine(2e-3, epochs * train.batches(128)))
    trainer = Trainer(model, train, cost=cross_entropy, metrics=[accuracy], optimizer=optimizer, **options)
    trainer.run()
    return trainer.evaluate(test)["accuracy"]


def print_step(is_recomputed: bool) -> None:
    """Eight of gpt's blocks, on 64 rows of 256 tokens."""
    tokens = np.random.default_rng(0).integers(256, size=(64, 256))
    blocks = [recomputed(Sequential(causal_block()), on=is_recomputed) for _ in range(8)]
    model = Sequential([Embedding(256, 192), *blocks, Dense(256)])
    trainer = Trainer(model, Dataset(tokens, tokens), cost=cross_entropy)
    seconds = median_seconds(lambda: trainer.training(tokens, tokens), 0)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{'Recomputed' if is_recomputed else 'Kept'}: a peak of {peak:,.0f} MB, and {seconds:.1f} s a step")


if sys.argv[1:]:
    print_step(sys.argv[1] == "recomputed")
else:
    for variant in ("kept", "recomputed"):  # a peak belongs to a process
        subprocess.run([sys.executable, __file__, variant], check=True)
    for precision in ("float32", "bfloat16"):
        print(precision, *(f"{accuracy_in(precision, seed):.4f}" for seed in range(3)), flush=True)
