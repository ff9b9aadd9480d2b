"""Seconds for an epoch of the Theano programs that suit XLA least: new shapes in every batch, and float64 convolutions.

python -m framework.compat benchmarks/theano_epochs.py [NAME ...]    # this library
python benchmarks/theano_epochs.py [NAME ...]                        # Theano 1.0.5, on Python 2.7 or 3.8
"""

import sys
import time

import numpy as np
import theano
import theano.tensor as T
from theano.tensor.signal.pool import pool_2d


class Params:
    def __init__(self, dtype):
        self.rng, self.dtype, self.all = np.random.RandomState(0), dtype, []

    def new(self, *shape):
        self.all.append(theano.shared((0.05 * self.rng.randn(*shape)).astype(self.dtype)))
        return self.all[-1]

    def step(self, inputs, cost):
        gradients = T.grad(cost, self.all)
        return theano.function(inputs, cost, updates=[(p, p - 0.125 * gradients[i]) for i, p in enumerate(self.all)])


def gru(params, size):
    gates, candidate = params.new(size, 2 * size), params.new(size, size)

    def step(x, mask, h):
        opened = T.nnet.sigmoid(x[:, : 2 * size] + T.dot(h, gates))
        new = T.tanh(x[:, 2 * size :] + opened[:, :size] * T.dot(h, candidate))
        return h + mask[:, None] * opened[:, size:] * (new - h)

    return step


def translation(words=2000, size=128, batch=32):
    """A GRU encoder and a GRU decoder with attention. No two of the 40 batches have the same pair of lengths."""
    params = Params("float32")
    source, target, source_mask, target_mask = T.lmatrix(), T.lmatrix(), T.fmatrix(), T.fmatrix()
    start = T.zeros((source.shape[1], size), "float32")
    embedded = T.dot(params.new(words, size)[source], params.new(size, 3 * size))
    context, _ = theano.scan(gru(params, size), [embedded, source_mask], start)
    keys, to_query, to_score = T.dot(context, params.new(size, size)), params.new(size, size), params.new(size)
    from_context, cell = params.new(size, 3 * size), gru(params, size)

    def decode(x, mask, h):
        weights = T.exp(T.dot(T.tanh(keys + T.dot(h, to_query)), to_score)) * source_mask
        attended = (context * (weights / weights.sum(axis=0))[:, :, None]).sum(axis=0)
        return cell(x + T.dot(attended, from_context), mask, h)

    previous = T.dot(params.new(words, size)[target[:-1]], params.new(size, 3 * size))
    states, _ = theano.scan(decode, [previous, target_mask[1:]], context[-1])
    probabilities = T.nnet.softmax(T.dot(states.reshape((-1, size)), params.new(size, words)))
    costs = T.nnet.categorical_crossentropy(probabilities, target[1:].flatten())
    cost = (costs * target_mask[1:].flatten()).sum() / target_mask[1:].sum()

    def sentences(longest):
        mask = np.arange(longest)[:, None] < params.rng.randint(longest // 2, longest + 1, batch)
        return params.rng.zipf(1.5, (longest, batch)) % words, mask.astype("float32")

    batches = [sentences(10 + i) + sentences(10 + 7 * i % 40) for i in range(40)]
    return params.step([source, source_mask, target, target_mask], cost), batches


def tagger(words=2000, size=50, tags=20):
    """An Elman network that sees one sentence at a time: 1,000 of them, of 60 lengths."""
    params = Params("float32")
    sentence, labels, recurrent = T.lvector(), T.lvector(), params.new(size, size)
    inputs = T.dot(params.new(words, size)[sentence], params.new(size, size))
    states, _ = theano.scan(lambda x, h: T.tanh(x + T.dot(h, recurrent)), inputs, params.new(size))
    cost = T.nnet.categorical_crossentropy(T.nnet.softmax(T.dot(states, params.new(size, tags))), labels).mean()
    sentences = [params.rng.zipf(1.5, length) % words for length in params.rng.randint(3, 63, 1000)]
    return params.step([sentence, labels], cost), [(x, x % tags) for x in sentences]


def convolution(batch=500):
    """The LeNet of the Deep Learning Tutorials in float64, Theano's default, for 10 batches."""
    params = Params("float64")
    images, labels = T.dtensor4(), T.lvector()
    maps = images
    for shape in [(20, 1, 5, 5), (50, 20, 5, 5)]:
        maps = pool_2d(T.nnet.conv2d(maps, params.new(*shape)), (2, 2), ignore_border=True)
        maps = T.tanh(maps + params.new(shape[0]).dimshuffle("x", 0, "x", "x"))
    hidden = T.tanh(T.dot(maps.flatten(2), params.new(800, 500)))
    cost = T.nnet.categorical_crossentropy(T.nnet.softmax(T.dot(hidden, params.new(500, 10))), labels).mean()
    batches = [(params.rng.rand(batch, 1, 28, 28), params.rng.randint(10, size=batch)) for _ in range(10)]
    return params.step([images, labels], cost), batches


def main(names):
    for name in names or ["translation", "tagger", "convolution"]:
        marks = [time.time()]
        step, batches = globals()[name]()
        for _ in range(2):
            marks.append(time.time())
            costs = [float(step(*batch)) for batch in batches]
        marks.append(time.time())
        building, first, second = np.diff(marks)
        figures = (name, building, first, second, costs[-1])
        print("%s: %.2f s to build, epochs of %.2f s and %.2f s, last cost %.5f" % figures)  # noqa: UP031


if __name__ == "__main__":
    main(sys.argv[1:])
