"""Stacked denoising autoencoders (Vincent et al., 2010) on Fashion-MNIST, with tied weights.

Each layer is pretrained without labels on the codes of the layer below. The stack is then fine-tuned on a few labelled
images, beside the same network trained from scratch.
"""

import argparse
from pathlib import Path

import numpy as np
from made_up import made_up_images

from framework import Dataset, Model, Sequential, Trainer
from framework.costs import binary_cross_entropy, cross_entropy
from framework.datasets import fashion_mnist
from framework.layers import Dense, Dropout, tied
from framework.metrics import accuracy
from framework.optimizers import Adam
from framework.pictures import tile
from framework.schedules import cosine

WIDTHS = (500, 250)


class DenoisingAutoencoder(Model):
    def __init__(self, encoder, inputs, seed):
        super().__init__(seed=seed)
        self.corrupt = Dropout(0.3, inverted=False)
        self.encoder = encoder
        self.decoder = Dense(inputs, W=tied(encoder, transpose=True))

    def forward(self, x):
        return self.encoder(x)

    def costs(self, x):
        code = self.encoder(self.corrupt(x) if self.training else x)
        return {"reconstruction": binary_cross_entropy(x, self.decoder(code))}


def train(model, data, epochs, rate, **options):
    optimizer = Adam(cosine(rate, epochs * data.batches(100)))
    trainer = Trainer(model, data, optimizer=optimizer, batch_size=100, epochs=epochs, **options)
    trainer.run()
    return trainer


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="a few steps on made-up images")
parser.add_argument("--out", type=Path, default=Path("out"), help="the folder for pictures")
args = parser.parse_args()

parts = made_up_images() if args.quick else fashion_mnist()
(x, y), (x_test, y_test) = ((part["x"].reshape(-1, 784) / np.float32(255), part["y"]) for part in parts)

encoders, codes = [Dense(width, "sigmoid") for width in WIDTHS], x
for depth, encoder in enumerate(encoders):
    autoencoder = DenoisingAutoencoder(encoder, codes.shape[1], seed=depth)
    train(autoencoder, Dataset(codes), 1 if args.quick else 10, 3e-3)
    codes = autoencoder.predict(codes)

args.out.mkdir(parents=True, exist_ok=True)
filters = encoders[0].W.get_value().T.reshape(-1, 28, 28)
tile(filters[:100], args.out / "denoising_filters.png", scale_each=True, zoom=2)

labelled, test = Dataset(x[:1000], y[:1000]), Dataset(x_test, y_test)
for name, hidden in {"pretrained": encoders, "from scratch": [Dense(width, "sigmoid") for width in WIDTHS]}.items():
    classifier = Sequential([*hidden, Dense(10)])
    trainer = train(classifier, labelled, 6 if args.quick else 100, 3e-3, cost=cross_entropy, metrics=[accuracy])
    print(f"Test accuracy with {len(labelled)} labels, {name}: {trainer.evaluate(test)['accuracy']:.4f}")
