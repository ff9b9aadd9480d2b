"""Three small problems, and a check of the costs that a library reaches on them. These files run on Python 2.7 too."""

import sys

import numpy as np


def classes(*shape):
    """200 noisy examples of this shape, each near one of three patterns, and which pattern that is."""
    rng = np.random.RandomState(0)
    patterns, labels = rng.randn(3, *shape), rng.randint(3, size=200)
    return (patterns[labels] + rng.randn(200, *shape)) / 2, labels


def check(train, models, on_theano):
    """`train(model)` gives the cost before training and after it. Both must be those that Theano 0.8.2 gave."""
    failed = False
    for model in models:
        np.random.seed(0)
        costs, expected = [float(cost) for cost in train(model)], on_theano[model.__name__]
        agrees = np.allclose(costs, expected, rtol=1e-4)
        failed = failed or not agrees
        words = [model.__name__, "cost", costs[0], "->", costs[1], "as on Theano" if agrees else "DIFFERS from Theano"]
        sys.stdout.write(" ".join(map(str, words)) + "\n")
    sys.exit(failed)
