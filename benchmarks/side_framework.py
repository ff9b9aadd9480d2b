"""The workloads in this library, through `Trainer.run()` with its guards on."""

import argparse
from typing import Any

import pytensor.tensor as T
from workloads import DENSE, GPT_BLOCKS, MOBILE, RESNET, WORKLOADS, main

from framework import Dataset, Sequential, Trainer
from framework import layers as L
from framework.costs import cross_entropy
from framework.initializers import normal
from framework.optimizers import Adam


def normalized(filters: int, size: int, stride: int = 1, activation: str | None = "relu", groups: int = 1) -> list:
    conv = L.Conv2D(filters, size, stride=stride, padding=size // 2, groups=groups, bias=False)
    return [conv, L.BatchNorm(activation)]


def basic_block(filters: int, stride: int) -> L.Layer:
    shortcut = normalized(filters, 1, stride, None) if stride > 1 else ()
    both = [*normalized(filters, 3, stride), *normalized(filters, 3, 1, None)]
    return L.Residual(both, shortcut=shortcut, activation="relu")


class Level(L.Layer):
    """One level of a U-Net, with the `levels` that lie below it."""

    def __init__(self, filters: int, levels: int) -> None:
        self.first, self.second = (Sequential([L.Conv2D(filters, 3, "relu", padding=1) for _ in "ab"]) for _ in "ab")
        bottom = [L.Conv2D(2 * filters, 3, "relu", padding=1) for _ in "ab"]
        below = [Level(2 * filters, levels - 1)] if levels else bottom
        self.below = Sequential([L.MaxPool2D(2), *below, L.ConvTranspose2D(filters, 2, stride=2)])

    def forward(self, x: Any) -> Any:
        skip = self.first(x)
        return self.second(T.concatenate([skip, self.below(skip)], axis=-1))


class Positions(L.Layer):
    def build(self, x: Any) -> None:
        self.table = self.add_param(x.type.shape[1:], normal(std=0.1))

    def forward(self, x: Any) -> Any:
        return x + self.table


def causal_block() -> list[L.Layer]:
    attend = L.Residual([L.LayerNorm(), L.MultiHeadAttention(6, causal=True)])
    return [attend, L.Residual([L.LayerNorm(), L.Dense(768, "gelu"), L.Dense(192)])]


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
    if name == "resnet":
        return [*normalized(16, 3), *(basic_block(*block) for block in RESNET), L.GlobalAveragePool()]
    if name == "mobile":
        blocks = [[*normalized(n, 3, stride, groups=n), *normalized(filters, 1)] for n, filters, stride in MOBILE]
        return [*normalized(24, 3), *(layer for block in blocks for layer in block), L.GlobalAveragePool()]
    if name == "unet":
        return [Level(24, 1)]
    if name == "gpt":
        blocks = [layer for _ in range(GPT_BLOCKS) for layer in causal_block()]
        return [L.Embedding(256, 192), Positions(), *blocks, L.LayerNorm()]
    if name == "embed":
        return [L.Embedding(100_000, 48), L.Flatten(), L.Dense(64, "relu")]
    return [L.LSTM(128) if name == "lstm" else L.GRU(128)]


def prepare(name: str, fields: dict[str, Any], options: argparse.Namespace) -> tuple[Any, Any]:
    model, batch_size = Sequential([*body(name), L.Dense(WORKLOADS[name].classes)]), WORKLOADS[name].batch
    optimizer = Adam(1e-3, rows_only=True) if options.rows_only else Adam(1e-3)
    trainer = Trainer(
        model, Dataset(fields), cost=cross_entropy, optimizer=optimizer, batch_size=batch_size, progress=False
    )

    def epoch() -> None:
        trainer.epochs = trainer.epoch + 1
        trainer.run()

    return epoch, model.predict


if __name__ == "__main__":
    main(prepare)
