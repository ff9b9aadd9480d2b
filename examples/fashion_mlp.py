"""A 784-256-128-100-10 perceptron on Fashion-MNIST. It writes the learning curves."""

import argparse
from pathlib import Path

from made_up import made_up_images

from framework import Sequential, Trainer
from framework.costs import cross_entropy
from framework.datasets import fashion_mnist
from framework.layers import Dense, Flatten, ScalePixels
from framework.metrics import accuracy
from framework.optimizers import Adam
from framework.schedules import cosine

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="a few steps on made-up images")
parser.add_argument("--out", type=Path, default=Path("out"), help="the folder for pictures")
args = parser.parse_args()

train, test = made_up_images() if args.quick else fashion_mnist()
train, valid = train.split(len(train) // 12)

epochs = 3 if args.quick else 15
model = Sequential([ScalePixels(), Flatten(), *(Dense(units, "relu") for units in (256, 128, 100)), Dense(10)], seed=0)
optimizer = Adam(cosine(1e-3, epochs * train.batches(128)))
trainer = Trainer(model, train, valid=valid, cost=cross_entropy, metrics=[accuracy], optimizer=optimizer, epochs=epochs)
history = trainer.run()
print(f"Test accuracy: {trainer.evaluate(test)['accuracy']:.4f}")

args.out.mkdir(parents=True, exist_ok=True)
history.plot(args.out / "fashion_mlp.png", only="cost|accuracy")
