"""The workloads in Keras, through `fit`. Run it with KERAS_BACKEND=jax."""

import argparse
from typing import Any

import keras
from keras import layers as L
from workloads import DENSE, MOBILE, RESNET, WORKLOADS, main


def normalized(x: Any, filters: int, size: int, stride: int = 1) -> Any:
    return L.BatchNormalization()(L.Conv2D(filters, size, stride, "same", use_bias=False)(x))


def resnet(x: Any) -> Any:
    x = L.ReLU()(normalized(x, 16, 3))
    for filters, stride in RESNET:
        inner = normalized(L.ReLU()(normalized(x, filters, 3, stride)), filters, 3)
        x = L.ReLU()(inner + (normalized(x, filters, 1, stride) if stride > 1 else x))
    return L.GlobalAveragePooling2D()(x)


def mobile(x: Any) -> Any:
    x = L.ReLU()(normalized(x, 24, 3))
    for _, filters, stride in MOBILE:
        x = L.ReLU()(L.BatchNormalization()(L.DepthwiseConv2D(3, stride, "same", use_bias=False)(x)))
        x = L.ReLU()(normalized(x, filters, 1))
    return L.GlobalAveragePooling2D()(x)


def two_convolutions(x: Any, filters: int) -> Any:
    for _ in range(2):
        x = L.Conv2D(filters, 3, padding="same", activation="relu")(x)
    return x


def unet(x: Any, filters: int = 24, levels: int = 1) -> Any:
    skip = two_convolutions(x, filters)
    pooled = L.MaxPool2D(2)(skip)
    below = unet(pooled, 2 * filters, levels - 1) if levels else two_convolutions(pooled, 2 * filters)
    return two_convolutions(L.Concatenate()([skip, L.Conv2DTranspose(filters, 2, 2)(below)]), filters)


class Positions(L.Layer):
    def build(self, shape: Any) -> None:
        self.table = self.add_weight(shape=shape[1:], initializer="random_normal")

    def call(self, x: Any) -> Any:
        return x + self.table


def gpt(x: Any) -> Any:
    x = Positions()(L.Embedding(256, 192)(x))
    for _ in range(4):
        normal = L.LayerNormalization()(x)
        x = x + L.MultiHeadAttention(6, 32)(normal, normal, use_causal_mask=True)
        x = x + L.Dense(192)(L.Dense(768, "gelu")(L.LayerNormalization()(x)))
    return L.LayerNormalization()(x)


def embed(x: Any) -> Any:
    return L.Dense(64, "relu")(L.Flatten()(L.Embedding(100_000, 48)(x)))


def body(name: str, x: Any, mask: Any = None) -> Any:
    for build in (resnet, mobile, unet, gpt, embed):
        if name == build.__name__:
            return build(x)
    if name in DENSE:
        for units in DENSE[name]:
            x = L.Dense(units, "relu")(x)
        return x
    if name == "cnn":
        for filters in (32, 64):
            x = L.ReLU()(L.MaxPool2D(2)(L.Conv2D(filters, 5)(x)))
        return L.Dense(128, "relu")(L.Flatten()(x))
    if name == "residual":
        inner = L.ReLU()(L.BatchNormalization()(L.Conv2D(32, 3, padding="same", use_bias=False)(x)))
        inner = L.BatchNormalization()(L.Conv2D(32, 3, padding="same", use_bias=False)(inner))
        return L.GlobalAveragePooling2D()(L.ReLU()(x + inner))
    if name == "strided":
        for filters in (32, 64):
            x = L.Conv2D(filters, 3, strides=2, padding="same", activation="relu")(x)
        return L.Flatten()(x)
    if name == "transformer":
        x = L.LayerNormalization()(x + L.MultiHeadAttention(4, 16)(x, x))
        return L.GlobalAveragePooling1D()(L.LayerNormalization()(x + L.Dense(64)(L.Dense(256, "relu")(x))))
    return L.LSTM(128)(x) if name == "lstm" else L.GRU(128)(x, mask=mask > 0)


def prepare(name: str, fields: dict[str, Any], options: argparse.Namespace) -> tuple[Any, Any]:
    arrays = [values for key, values in fields.items() if key != "y"]
    inputs = [keras.Input(values.shape[1:], dtype="int32" if values.dtype.kind == "i" else None) for values in arrays]
    model = keras.Model(inputs if len(inputs) > 1 else inputs[0], L.Dense(WORKLOADS[name].classes)(body(name, *inputs)))
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(1e-3), loss, steps_per_execution=options.steps_per_execution)

    def epoch() -> None:
        model.fit(arrays if len(arrays) > 1 else arrays[0], fields["y"], batch_size=WORKLOADS[name].batch, verbose=0)

    return epoch, model.predict_on_batch


if __name__ == "__main__":
    main(prepare)
