"""A convolutional autoencoder on Fashion-MNIST, through a code of 32 numbers.

It writes reconstructions of test images, and the images along straight lines between their codes.
"""

import argparse
from pathlib import Path

import numpy as np
from made_up import made_up_images

from framework import Model, Sequential, Trainer
from framework.costs import mse
from framework.datasets import fashion_mnist
from framework.layers import Conv2D, ConvTranspose2D, Dense, Flatten, Reshape
from framework.optimizers import Adam
from framework.pictures import tile
from framework.schedules import cosine


class Autoencoder(Model):
    def __init__(self):
        super().__init__(seed=0)
        halving = {"kernel_size": 4, "stride": 2, "padding": "same"}
        self.encoder = Sequential(
            [Conv2D(16, activation="relu", **halving), Conv2D(32, activation="relu", **halving), Flatten(), Dense(32)]
        )
        self.decoder = Sequential(
            [
                Dense(7 * 7 * 32, "relu"),
                Reshape((7, 7, 32)),
                ConvTranspose2D(16, activation="relu", **halving),
                ConvTranspose2D(1, activation="sigmoid", **halving),
            ]
        )

    def encode(self, x):
        return self.encoder(x / 255)

    def decode(self, code):
        return self.decoder(code)

    def forward(self, x):
        return self.decode(self.encode(x))

    def costs(self, x):
        return {"mse": mse(x / 255, self.forward(x))}


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="a few steps on made-up images")
parser.add_argument("--out", type=Path, default=Path("out"), help="the folder for pictures")
args = parser.parse_args()

train, test = made_up_images() if args.quick else fashion_mnist()
model, epochs = Autoencoder(), 6
optimizer = Adam(cosine(3e-3, epochs * train.batches(100)))
trainer = Trainer(model, train, optimizer=optimizer, batch_size=100, epochs=epochs)
trainer.run()
print(f"Mean squared error per test pixel: {trainer.evaluate(test)['cost']:.4f}")

args.out.mkdir(parents=True, exist_ok=True)
images = test[:12]["x"]
codes = model.predict(images, method="encode")
pairs = np.concatenate([images / 255, model.predict(codes, method="decode")])
tile(pairs, args.out / "conv_autoencoder.png", columns=12, limits=(0, 1), zoom=2)
lines = np.linspace(codes[:6], codes[6:], 12, axis=1).reshape(-1, 32)
tile(model.predict(lines, method="decode"), args.out / "conv_autoencoder_lines.png", columns=12, limits=(0, 1), zoom=2)
