"""A deep belief net (Hinton, Osindero and Teh, 2006), pretrained layer by layer with no cost, and then fine-tuned.

It learns scikit-learn's 8 x 8 digits, and writes pictures of its first filters and of its samples.
"""

import argparse
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

from framework import Dataset, Sequential, Trainer
from framework.costs import cross_entropy
from framework.layers import RBM, Dense
from framework.metrics import accuracy
from framework.optimizers import Adam
from framework.pictures import tile


class BeliefNet(Sequential):
    def wander(self, state):
        """Gibbs steps in the top machine."""
        return self.layers[-1].gibbs(state, 5)

    def picture(self, state):
        """Down from the top machine's visible units."""
        for rbm in reversed(self.layers[:-1]):
            state = rbm.visible_mean(state)
        return state


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="a few epochs")
parser.add_argument("--out", type=Path, default=Path("out"), help="the folder for pictures")
args = parser.parse_args()

x, y = load_digits(return_X_y=True)
train, test = Dataset((x / 16).astype("float32"), y).split(500)
options = {"batch_size": 32, "epochs": 10 if args.quick else 300, "progress": False}

net = BeliefNet(seed=0)
for rbm in (RBM(100, learning_rate=0.1, l2=1e-4), RBM(100, k=3, chains=64, learning_rate=0.02)):
    history = Trainer(net.add(rbm), train, **options).run()
    errors = history[f"train_layers.{len(net.layers) - 1}.reconstruction_error"]
    print(f"Machine {len(net.layers)}: the reconstruction error fell from {errors[0]:.3f} to {errors[-1]:.3f}")
    rbm.freeze()

args.out.mkdir(parents=True, exist_ok=True)
tile(net.layers[0].W.get_value().T.reshape(-1, 8, 8), args.out / "dbn_filters.png", scale_each=True, zoom=4)
state = np.random.default_rng(0).integers(2, size=(100, 100)).astype("float32")
for _ in range(200):
    state = net.predict(state, method="wander")
tile(net.predict(state, method="picture").reshape(-1, 8, 8), args.out / "dbn_samples.png", limits=(0, 1), zoom=4)

classifier = Sequential([*(rbm.as_dense() for rbm in net.layers), Dense(10)])
trainer = Trainer(classifier, train, cost=cross_entropy, metrics=[accuracy], optimizer=Adam(5e-3), **options)
trainer.run()
print(f"Test accuracy: {trainer.evaluate(test)['accuracy']:.3f}")
