"""A generative adversarial network (Goodfellow et al., 2014) on Fashion-MNIST: two objectives that take turns."""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import pytensor.tensor as T
from made_up import made_up_images

from framework import Model, Objective, Sequential, Trainer
from framework.datasets import fashion_mnist
from framework.layers import Dense, Dropout, Flatten, LayerNorm, Reshape
from framework.layers.activations import leaky_relu
from framework.optimizers import Adam
from framework.pictures import tile

LATENT = 32
leaky = partial(leaky_relu, slope=0.2)


class GAN(Model):
    def __init__(self):
        super().__init__(seed=0)
        self.generator = Sequential(
            [Dense(128, "relu"), Dense(256), LayerNorm("relu"), Dense(28 * 28, "tanh"), Reshape((28, 28, 1))]
        )
        self.discriminator = Sequential([Flatten(), Dense(256, leaky), Dropout(0.2), Dense(128, leaky), Dense(1)])

    def forward(self, z):
        return self.generator(z)

    def costs(self, x):
        real = self.discriminator(x / 127.5 - 1)[:, 0]
        fake = self.discriminator(self.generator(self.rng.normal((x.shape[0], LATENT))))[:, 0]
        # softplus(-z) is -log sigmoid(z). The generator's is the form that does not saturate.
        return {"discriminator": T.softplus(-real) + T.softplus(fake), "generator": T.softplus(-fake)}


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="a few steps on made-up images")
parser.add_argument("--out", type=Path, default=Path("out"), help="the folder for pictures")
args = parser.parse_args()

rng = np.random.default_rng(0)
train, _ = made_up_images() if args.quick else fashion_mnist()

model, optimizer = GAN(), Adam(5e-4, beta1=0.5, average=0.999)
objectives = [
    Objective("discriminator", model.discriminator, Adam(5e-4, beta1=0.5)),
    Objective("generator", model.generator, optimizer),
]
batch_size, epochs = (20, 20) if args.quick else (100, 40)
Trainer(model, train, objectives=objectives, batch_size=batch_size, epochs=epochs).run()

# The live weights circle round the solution. The run has left their average, which lies nearer to it.
samples = model.predict(rng.normal(size=(1000, LATENT)))
args.out.mkdir(parents=True, exist_ok=True)
tile(samples[:100], args.out / "gan_samples.png", limits=(-1, 1), zoom=2)

# A collapsed generator would miss classes: give each sample the class of the nearest real image.
known = train[:10_000]
images = known["x"].reshape(-1, 28 * 28) / np.float32(127.5) - 1
flat = samples.reshape(-1, 28 * 28)
nearest = ((images**2).sum(axis=1) - 2 * flat @ images.T).argmin(axis=1)
print(f"Mean squared difference per pixel from the nearest real image: {np.mean((flat - images[nearest]) ** 2):.3f}")
print("Share of the samples in each class:", np.bincount(known["y"][nearest], minlength=10) / len(samples))
