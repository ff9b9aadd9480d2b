"""A variational autoencoder (Kingma and Welling, 2014) on Fashion-MNIST. It writes samples and reconstructions."""

import argparse
from pathlib import Path

import numpy as np
import pytensor.tensor as T
from made_up import made_up_images

from framework import Model, Sequential, Trainer
from framework.costs import binary_cross_entropy, gaussian_kl
from framework.datasets import fashion_mnist
from framework.layers import Dense, Flatten, Reshape
from framework.optimizers import Adam
from framework.pictures import tile
from framework.schedules import cosine

LATENT, PIXELS = 16, 28 * 28


class VAE(Model):
    def __init__(self):
        super().__init__(seed=0)
        self.encoder = Sequential([Flatten(), Dense(400, "relu")])
        self.mean, self.log_variance = Dense(LATENT), Dense(LATENT)
        self.decoder = Sequential([Dense(400, "relu"), Dense(PIXELS), Reshape((28, 28, 1))])

    def encode(self, x):
        hidden = self.encoder(x / 255)
        return self.mean(hidden), self.log_variance(hidden)

    def decode(self, z):
        return T.sigmoid(self.decoder(z))

    def forward(self, x):
        return self.decode(self.encode(x)[0])

    def costs(self, x):
        """Two terms in nats per image, whose sum is the negative evidence lower bound."""
        mean, log_variance = self.encode(x)
        z = mean + T.exp(log_variance / 2) * self.rng.normal(mean.shape)
        return {
            "reconstruction": PIXELS * binary_cross_entropy(x / 255, self.decode(z)),
            "kl": gaussian_kl(mean, log_variance),
        }


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="a few steps on made-up images")
parser.add_argument("--out", type=Path, default=Path("out"), help="the folder for pictures")
args = parser.parse_args()

rng = np.random.default_rng(0)
train, test = made_up_images() if args.quick else fashion_mnist()
model, epochs = VAE(), 6 if args.quick else 20
optimizer = Adam(cosine(2e-3, epochs * train.batches(100)))
trainer = Trainer(model, train, optimizer=optimizer, batch_size=100, epochs=epochs)
trainer.run()
print("Test costs, in nats per image:", {name: round(value, 1) for name, value in trainer.evaluate(test).items()})

args.out.mkdir(parents=True, exist_ok=True)
samples = model.predict(rng.normal(size=(100, LATENT)), method="decode")
tile(samples, args.out / "vae_samples.png", limits=(0, 1), zoom=2)
images = test[:12]["x"]
pairs = np.concatenate([images / 255, model.predict(images)])
tile(pairs, args.out / "vae_reconstructions.png", columns=12, limits=(0, 1), zoom=2)
