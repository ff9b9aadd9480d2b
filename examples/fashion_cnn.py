"""Two convolutions and two dense layers on Fashion-MNIST. It writes the learning curves and the first filters."""

import argparse
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from made_up import made_up_images

from framework import Sequential, Trainer
from framework.costs import cross_entropy
from framework.datasets import fashion_mnist
from framework.layers import BatchNorm, Conv2D, Dense, Dropout, Flatten, MaxPool2D, ScalePixels
from framework.metrics import accuracy
from framework.optimizers import Adam
from framework.pictures import tile
from framework.schedules import cosine

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="a few steps on made-up images")
parser.add_argument("--out", type=Path, default=Path("out"), help="the folder for pictures")
args = parser.parse_args()

train, test = made_up_images() if args.quick else fashion_mnist()
train, valid = train.split(len(train) // 12)

first = Conv2D(32, 5, padding="same", bias=False)
model = Sequential(
    [
        ScalePixels(),
        first,
        MaxPool2D(2),
        BatchNorm("relu"),
        Conv2D(64, 3, padding="same", bias=False),
        MaxPool2D(2),
        BatchNorm("relu"),
        Flatten(),
        Dropout(0.3),
        Dense(128, "relu"),
        Dense(10),
    ],
    seed=0,
)

epochs, batch_size = 5 if args.quick else 10, 110
steps = epochs * train.batches(batch_size)
trainer = Trainer(
    model,
    train,
    valid=valid,
    cost=cross_entropy,
    metrics=[accuracy],
    optimizer=Adam(cosine(2e-3, steps, warmup=steps // 20)),
    batch_size=batch_size,
    epochs=epochs,
)
history = trainer.run()
print(f"Validation accuracy: {history['valid_accuracy'][-1]:.4f}")
print(f"Test accuracy: {trainer.evaluate(test)['accuracy']:.4f}")

if find_spec("matplotlib"):
    args.out.mkdir(parents=True, exist_ok=True)
    history.plot(args.out / "fashion_cnn.png")
    tile(np.moveaxis(first.W.get_value(), -1, 0), args.out / "fashion_cnn_filters.png", columns=8, zoom=12, gap=8)
else:
    print("For pictures, pip install matplotlib.")
