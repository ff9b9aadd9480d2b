"""The workloads in Keras, through `fit`. Run it with KERAS_BACKEND=jax."""

import argparse
from typing import Any

import keras
from keras import layers as L
from workloads import DENSE, WORKLOADS, main


def body(name: str, x: Any, mask: Any = None) -> Any:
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
    inputs = [keras.Input(values.shape[1:]) for values in arrays]
    model = keras.Model(inputs if len(inputs) > 1 else inputs[0], L.Dense(10)(body(name, *inputs)))
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(1e-3), loss, steps_per_execution=options.steps_per_execution)

    def epoch() -> None:
        model.fit(arrays if len(arrays) > 1 else arrays[0], fields["y"], batch_size=WORKLOADS[name].batch, verbose=0)

    return epoch, model.predict_on_batch


if __name__ == "__main__":
    main(prepare)
