"""The gradient of each example by itself, through `vectorize_graph`. Its size points out labels that are wrong."""

import argparse

import numpy as np
import pytensor
import pytensor.tensor as T
from pytensor.graph import vectorize_graph
from sklearn.datasets import load_digits

from framework import Dataset, Sequential, Trainer, function
from framework.costs import cross_entropy
from framework.layers import Dense
from framework.optimizers import Adam

WRONG = 50

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="fewer epochs")
epochs = 5 if parser.parse_args().quick else 15

images, labels = load_digits(return_X_y=True)
images = (images / 16).astype("float32")
labels[:WRONG] = (labels[:WRONG] + np.random.default_rng(0).integers(1, 10, WRONG)) % 10
model = Sequential([Dense(32, "relu"), Dense(10)], seed=0)
Trainer(model, Dataset(images, labels), cost=cross_entropy, optimizer=Adam(1e-2), epochs=epochs, progress=False).run()

# Write the gradient for one example, and then put a batch in that example's place.
image, label = T.fvector(), T.lscalar()
grads = pytensor.grad(cross_entropy(label[None], model(image[None])).sum(), model.params)
x, y = T.fmatrix(), T.lvector()
gradients = function([x, y], vectorize_graph(grads, {image: x, label: y}))(images, labels)

print("Shapes:", [gradient.shape for gradient in gradients])
norms = np.sqrt(sum(np.square(gradient).reshape(len(images), -1).sum(axis=1) for gradient in gradients))
print(f"Share of wrong labels among the {WRONG} largest gradients: {np.mean(np.argsort(-norms)[:WRONG] < WRONG):.2f}")
