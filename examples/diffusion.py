"""A denoising diffusion model (Ho, Jain and Abbeel, 2020) of points around a ring of eight centres."""

import argparse

import numpy as np
import pytensor
import pytensor.tensor as T

from framework import Dataset, Model, Sequential, Trainer
from framework.costs import mse
from framework.layers import Dense, Embedding
from framework.optimizers import Adam
from framework.schedules import cosine

LEVELS = 50
BETA = np.linspace(0.001, 0.25, LEVELS, dtype="float32")  # the variance that each level adds
KEPT = np.cumprod(1 - BETA)  # the share of the data's variance that is left after it


class Diffusion(Model):
    def __init__(self):
        super().__init__(seed=0)
        self.level = Embedding(LEVELS, 16)
        self.net = Sequential([Dense(96, "relu"), Dense(96, "relu"), Dense(2)])

    def noise_in(self, x, level):
        return self.net(T.concatenate([x, self.level(level)], axis=1))

    def costs(self, x):
        level, noise = self.rng.integers((x.shape[0],), LEVELS), self.rng.normal(x.shape)
        kept = T.constant(KEPT)[level][:, None]
        return {"noise": mse(noise, self.noise_in(T.sqrt(kept) * x + T.sqrt(1 - kept) * noise, level))}

    def forward(self, x):
        """Turn standard normal points into samples, a level at a time. Each step draws noise of its own."""

        def step(level, beta, kept, x):
            noise = self.noise_in(x, T.full((x.shape[0],), level))
            mean = (x - beta / T.sqrt(1 - kept) * noise) / T.sqrt(1 - beta)
            return mean + T.sqrt(beta) * self.rng.normal(x.shape)

        levels = [T.arange(LEVELS), T.constant(BETA), T.constant(KEPT)]
        return pytensor.scan(step, levels, x, go_backwards=True, return_updates=False)[-1]


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="fewer epochs")
epochs = 30 if parser.parse_args().quick else 300

rng = np.random.default_rng(0)
angles = np.arange(8) * np.pi / 4
centres = 1.5 * np.column_stack([np.cos(angles), np.sin(angles)])
train = Dataset(rng.normal(rng.choice(centres, 8192), 0.05).astype("float32"))
model = Diffusion()
optimizer = Adam(cosine(1e-2, epochs * train.batches(128)))
Trainer(model, train, optimizer=optimizer, epochs=epochs, progress=False).run()

samples = model.predict(rng.normal(size=(2000, 2)))
distances = np.linalg.norm(samples[:, None] - centres, axis=-1)
print("Samples at each centre:", np.bincount(distances.argmin(axis=1)))
print(f"Share within 0.2 of a centre: {np.mean(distances.min(axis=1) < 0.2):.3f}")
