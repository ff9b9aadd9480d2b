"""The workloads in this library, through `Trainer.run()` with its guards on."""

import argparse
from typing import Any

from workloads import DENSE, WORKLOADS, main

from framework import Dataset, Sequential, Trainer
from framework import layers as L
from framework.costs import cross_entropy
from framework.optimizers import Adam


def body(name: str) -> list[L.Layer]:
    if name in DENSE:
        return [L.Dense(units, "relu") for units in DENSE[name]]
    if name == "cnn":
        stages = [layer for filters in (32, 64) for layer in (L.Conv2D(filters, 5, "relu"), L.MaxPool2D(2))]
        return [*stages, L.Flatten(), L.Dense(128, "relu")]
    if name == "residual":
        first, second = (L.Conv2D(32, 3, padding="same", bias=False) for _ in range(2))
        block = L.Residual([first, L.BatchNorm("relu"), second, L.BatchNorm()])
        return [block, L.Activation("relu"), L.GlobalAveragePool()]
    if name == "strided":
        return [*(L.Conv2D(filters, 3, "relu", stride=2, padding=1) for filters in (32, 64)), L.Flatten()]
    if name == "transformer":
        attend, feed = L.Residual(L.MultiHeadAttention(4)), L.Residual([L.Dense(256, "relu"), L.Dense(64)])
        return [attend, L.LayerNorm(), feed, L.LayerNorm(), L.GlobalAveragePool()]
    return [L.LSTM(128) if name == "lstm" else L.GRU(128)]


def prepare(name: str, fields: dict[str, Any], options: argparse.Namespace) -> tuple[Any, Any]:
    model, batch_size = Sequential([*body(name), L.Dense(10)]), WORKLOADS[name].batch
    trainer = Trainer(
        model, Dataset(fields), cost=cross_entropy, optimizer=Adam(1e-3), batch_size=batch_size, progress=False
    )

    def epoch() -> None:
        trainer.epochs = trainer.epoch + 1
        trainer.run()

    return epoch, model.predict


if __name__ == "__main__":
    main(prepare)
