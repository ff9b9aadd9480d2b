"""A message-passing network tells whether a path joins two marked nodes, in graphs that are padded to one size."""

import argparse

import numpy as np
import pytensor.tensor as T
from scipy.sparse.csgraph import connected_components

from framework import Dataset, Layer, Model, Trainer
from framework.costs import cross_entropy
from framework.layers import Dense
from framework.metrics import accuracy
from framework.optimizers import Adam

MOST_NODES, WIDTH = 12, 24


class MessagePassing(Layer):
    def __init__(self):
        super().__init__()
        self.message, self.update = Dense(WIDTH, "relu"), Dense(WIDTH, "tanh")

    def forward(self, nodes, edges):
        """`edges` is (batch, nodes, nodes). Padding has no edges, so it reaches no real node."""
        received = edges @ self.message(nodes)
        return nodes + self.update(T.concatenate([nodes, received], axis=-1))


class GraphNetwork(Model):
    def __init__(self, rounds):
        super().__init__(seed=0)
        self.embed, self.out = Dense(WIDTH), Dense(2)
        self.rounds = [MessagePassing() for _ in range(rounds)]

    def forward(self, x, edges, is_real):
        nodes = self.embed(x)
        for one_round in self.rounds:
            nodes = one_round(nodes, edges)
        return self.out(T.switch(is_real[..., None], nodes, -np.inf).max(axis=1))


def graphs(count, rng):
    """Each has 4 to 12 nodes, of which the first two are marked."""
    sizes = rng.integers(4, MOST_NODES + 1, count)
    is_real = np.arange(MOST_NODES) < sizes[:, None]
    upper = np.triu(rng.random((count, MOST_NODES, MOST_NODES)) < 1.6 / sizes[:, None, None], 1) & is_real[:, None]
    edges = (upper | upper.mT).astype("float32")
    marks = np.tile(np.eye(MOST_NODES, 2, dtype="float32"), (count, 1, 1))
    parts = np.array([connected_components(one)[1] for one in edges])
    return Dataset({"x": marks, "edges": edges, "is_real": is_real, "y": (parts[:, 0] == parts[:, 1]).astype(int)})


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="a smaller net, on fewer graphs")
rounds, count, epochs = (2, 512, 8) if parser.parse_args().quick else (4, 8192, 10)

rng = np.random.default_rng(0)
train, test = graphs(count, rng), graphs(count // 4, rng)
trainer = Trainer(
    GraphNetwork(rounds),
    train,
    cost=cross_entropy,
    metrics=[accuracy],
    optimizer=Adam(5e-3),
    batch_size=32,
    epochs=epochs,
)
trainer.run()
print(f"Share of graphs with a path: {test[:]['y'].mean():.3f}")
print(f"Test accuracy: {trainer.evaluate(test)['accuracy']:.3f}")
