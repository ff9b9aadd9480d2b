"""A physics-informed net (Raissi, Perdikaris and Karniadakis, 2019) for Burgers' equation, by Adam and then L-BFGS.

u_t + u u_x = viscosity · u_xx on -1 < x < 1 and 0 < t < 1, with u = -sin(πx) at t = 0, and u = 0 at both ends.
"""

import argparse

import numpy as np
import pytensor
import pytensor.tensor as T

from framework import Dataset, Sequential, Trainer
from framework.costs import mse
from framework.datasets import together
from framework.layers import Dense
from framework.optimizers import LBFGS, Adam

SHARP = 0.01 / np.pi  # a viscosity at which a shock forms


class Solution(Sequential):
    def __init__(self, viscosity, width=20, depth=4, seed=0):
        super().__init__([*(Dense(width, "tanh") for _ in range(depth)), Dense(1)], seed=seed)
        self.viscosity = viscosity

    def costs(self, x, edge_x, edge_y):
        """A row of `x` is (x, t). Rows do not affect each other, so the gradient of a sum has each row's own."""
        u = self(x)[:, 0]
        slopes = pytensor.grad(u.sum(), x)
        u_x, u_t = slopes[:, 0], slopes[:, 1]
        u_xx = pytensor.grad(u_x.sum(), x)[:, 0]
        return {"equation": T.square(u_t + u * u_x - self.viscosity * u_xx), "edge": mse(edge_y, self(edge_x))}


def points(inside, seed=0):
    """Points inside the domain, and points on its edge with their values."""
    rng = np.random.default_rng(seed)
    start, ends = rng.uniform([-1, 0], [1, 0], (160, 2)), np.column_stack([np.tile([-1, 1], 40), rng.random(80)])
    edge = np.concatenate([start, ends]).astype("float32")
    interior = rng.uniform([-1, 0], [1, 1], (inside, 2)).astype("float32")
    return together(Dataset(interior), edge=Dataset(edge, -np.sin(np.pi * edge[:, 0])))


def relative_error(predict, viscosity):
    """Against the exact solution, from the Cole-Hopf transform, on a grid."""
    x, t = (axis.reshape(-1, 1) for axis in np.meshgrid(np.linspace(-1, 1, 256), np.linspace(0, 1, 50)))
    nodes, weights = np.polynomial.hermite.hermgauss(100)
    origins = np.pi * (x - np.sqrt(4 * viscosity * t) * nodes)
    heat = np.exp(-np.cos(origins) / (2 * np.pi * viscosity))
    exact = -(np.sin(origins) * heat) @ weights / (heat @ weights)
    return np.linalg.norm(predict(np.hstack([x, t]).astype("float32"))[:, 0] - exact) / np.linalg.norm(exact)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a smooth flow, and a smaller net")
    quick = parser.parse_args().quick

    model, data = (Solution(0.1, 12, 2), points(300)) if quick else (Solution(SHARP), points(5000))
    # The net has only 1,341 params, so a long history costs little, and it saves most of the iterations.
    stages = [(LBFGS(), 400)] if quick else [(Adam(3e-3), 300), (LBFGS(history=500), 1500)]
    for optimizer, steps in stages:
        history = Trainer(model, data, optimizer=optimizer, batch_size=len(data), epochs=steps, progress=False).run()
        print(f"{type(optimizer).__name__}: cost {history['train_cost'][-1]:.2g} after {history.steps[-1]} steps")
    print(f"Relative error: {relative_error(model.predict, model.viscosity):.4f}")
