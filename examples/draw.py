"""DRAW (Gregor et al., 2015) on Fashion-MNIST: a recurrent VAE that reads and paints through moving windows.

Training runs the encoder and the decoder together. Generation is a second graph, with the decoder alone.
"""

import argparse
from pathlib import Path

import numpy as np
import pytensor.tensor as T
from made_up import made_up_images

from framework import Layer, Model, Trainer
from framework.costs import binary_cross_entropy, gaussian_kl
from framework.datasets import fashion_mnist
from framework.layers import Cell, Dense, LSTMCell, Recurrent
from framework.optimizers import Adam
from framework.pictures import tile
from framework.schedules import cosine

SIDE, STEPS, UNITS, LATENT, READ, WRITE = 28, 10, 128, 6, 8, 10


class Window(Layer):
    """A grid of Gaussian filters that the decoder places: (batch, size, SIDE) for each axis, and an intensity."""

    def __init__(self, size):
        self.size, self.place = size, Dense(5, W=0.0)

    def forward(self, h):
        row, column, log_stride, log_variance, log_intensity = T.split(self.place(h), [1] * 5, n_splits=5, axis=1)
        offsets = (np.arange(self.size) - (self.size - 1) / 2) * (SIDE - 1) / (self.size - 1)

        def filters(centre):
            means = (SIDE - 1) * (centre + 1) / 2 + T.exp(log_stride) * offsets.astype("float32")
            distances = np.arange(SIDE, dtype="float32") - means[:, :, None]
            bells = T.exp(-(distances**2) * T.exp(-log_variance)[:, :, None] / 2)
            return bells / (bells.sum(axis=2, keepdims=True) + 1e-4)

        return filters(row), filters(column), T.exp(log_intensity)[:, :, None]


class Painter(Cell):
    """Turns one latent vector into one stroke. The state is the canvas, as logits, and the LSTM's h and c."""

    def __init__(self):
        super().__init__((SIDE, SIDE), UNITS, UNITS)
        self.lstm, self.window, self.patch = LSTMCell(UNITS), Window(WRITE), Dense(WRITE * WRITE)

    def forward(self, z, state):
        h, memory = self.lstm(z, state[1:])
        rows, columns, intensity = self.window(h)
        canvas = state[0] + rows.mT @ (self.patch(h).reshape((-1, WRITE, WRITE)) / intensity) @ columns
        return canvas, (canvas, *memory)


class Copyist(Cell):
    """Looks at the image and at what the canvas still lacks, and chooses the next stroke. Outputs its cost in nats."""

    def __init__(self, painter):
        super().__init__(*painter.state_shapes, UNITS, UNITS)
        self.painter, self.lstm, self.window = painter, LSTMCell(UNITS), Window(READ)
        self.mean, self.log_variance = Dense(LATENT), Dense(LATENT)

    def forward(self, noise, state, image):
        canvas, painter_h = state[:2]
        rows, columns, intensity = self.window(painter_h)
        glimpses = [(intensity * (rows @ seen @ columns.mT)).flatten(2) for seen in (image, image - T.sigmoid(canvas))]
        h, memory = self.lstm(T.concatenate([*glimpses, painter_h], axis=1), state[3:])
        mean, log_variance = self.mean(h), self.log_variance(h)
        _, painted = self.painter(mean + T.exp(log_variance / 2) * noise, state[:3])
        return gaussian_kl(mean, log_variance), (*painted, *memory)


class Draw(Model):
    def __init__(self):
        super().__init__(seed=0)
        painter = Painter()
        self.paint = Recurrent(painter, return_sequences=True)
        self.copy = Recurrent(Copyist(painter), return_sequences=True, return_state=True)

    def costs(self, x):
        """Two terms in nats per image, whose sum is the negative evidence lower bound."""
        image = x[..., 0] / 255
        kl, canvas, *_ = self.copy(self.rng.normal((x.shape[0], STEPS, LATENT)), context=[image])
        return {"reconstruction": SIDE * SIDE * binary_cross_entropy(image, canvas), "kl": kl.sum(axis=1)}

    def generate(self, z):
        """The picture after each stroke."""
        return T.sigmoid(self.paint(z))


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="a few steps on made-up images")
parser.add_argument("--out", type=Path, default=Path("out"), help="the folder for pictures")
args = parser.parse_args()

rng = np.random.default_rng(0)
train, test = made_up_images() if args.quick else fashion_mnist()
model, epochs = Draw(), 2 if args.quick else 4
optimizer = Adam(cosine(5e-3, epochs * train.batches(50)), clip_norm=100.0)
trainer = Trainer(model, train, optimizer=optimizer, batch_size=50, epochs=epochs)
trainer.run()
print("Test costs, in nats per image:", {name: round(value, 1) for name, value in trainer.evaluate(test).items()})

args.out.mkdir(parents=True, exist_ok=True)
strokes = model.predict(rng.normal(size=(100, STEPS, LATENT)), method="generate")
tile(strokes[:, -1], args.out / "draw_samples.png", limits=(0, 1), zoom=2)
tile(strokes[:8].reshape(-1, SIDE, SIDE), args.out / "draw_strokes.png", columns=STEPS, limits=(0, 1), zoom=2)
