"""A neural ODE (Chen et al., 2018) learns a pendulum's motion, through a solver that chooses its own steps."""

import argparse

import numpy as np
import pytensor
import pytensor.tensor as T
from pytensor.gradient import disconnected_grad
from pytensor.raise_op import Assert
from pytensor.scan.utils import until
from scipy.integrate import odeint

from framework import Dataset, Model, Sequential, Trainer
from framework.costs import mse
from framework.layers import Dense
from framework.optimizers import Adam
from framework.schedules import cosine

MOST_STEPS, TOLERANCE = 64, 0.01


class NeuralODE(Model):
    def __init__(self):
        super().__init__(seed=0)
        self.slope = Sequential([Dense(32, "tanh"), Dense(2)])

    def forward(self, x):
        """The state after one unit of time, by Heun's method. Each row has steps of its own size."""

        def step(state, left, size):
            size = T.minimum(size, left)
            first = self.slope(state)
            second = self.slope(state + size[:, None] * first)
            # How far Euler's step is from Heun's. It only chooses the steps, so it passes no gradient.
            error = disconnected_grad(size * abs(second - first).max(axis=1) / 2) / TOLERANCE
            taken = T.switch(error <= 1, size, 0)
            state, left = state + taken[:, None] * (first + second) / 2, left - taken
            return (state, left, size * T.clip(0.9 / T.sqrt(error), 0.2, 4)), until(T.all(left <= 0))

        ones = T.ones((x.shape[0],), x.dtype)
        states, left, _ = pytensor.scan(
            step, outputs_info=[x, ones, ones / 4], n_steps=MOST_STEPS, return_updates=False
        )
        return Assert("The solver needs more than MOST_STEPS.")(states[-1], T.all(left[-1] <= 0))


def swings(count, rng):
    """Angles and speeds, now and after one unit of time."""
    starts = rng.uniform(-2, 2, (count, 2))
    ends = [odeint(lambda state, time: [state[1], -np.sin(state[0])], start, [0, 1])[-1] for start in starts]
    return Dataset(starts, np.array(ends))


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="fewer epochs")
epochs = 20 if parser.parse_args().quick else 300

rng = np.random.default_rng(0)
train, test = swings(256, rng), swings(64, rng)
optimizer = Adam(cosine(3e-2, epochs * train.batches(32)))
trainer = Trainer(NeuralODE(), train, cost=mse, optimizer=optimizer, batch_size=32, epochs=epochs, progress=False)
trainer.run()
print(f"Test error: {trainer.evaluate(test)['cost'] ** 0.5:.4f}")
