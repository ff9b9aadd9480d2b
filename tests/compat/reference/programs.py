"""Small models in the manners of the Deep Learning Tutorials and of the libraries on Theano.

programs.npz holds what Theano 1.0.5 returned.
"""

import copy
import pickle
from collections import OrderedDict

import numpy
import theano
import theano.tensor as T
from cases import floatX, values
from theano.sandbox.rng_mrg import MRG_RandomStreams
from theano.tensor.nnet import conv2d
from theano.tensor.shared_randomstreams import RandomStreams
from theano.tensor.signal import pool


class Hidden:
    def __init__(self, input, n_in, n_out, W=None, activation=T.tanh):
        if not W:
            W = theano.shared(value=values(n_in, n_out) / 2, name="W", borrow=True)
        self.W, self.b = W, theano.shared(numpy.zeros((n_out,), dtype=floatX), name="b", borrow=True)
        self.input, self.output = input, activation(T.dot(input, self.W) + self.b)
        self.params = [self.W, self.b]


def descend(cost, params, rate=0.1):
    return [(param, param - rate * gradient) for param, gradient in zip(params, T.grad(cost, params))]  # noqa: B905


def case_lenet():
    data = theano.shared(values(8, 64), borrow=True)
    labels = T.cast(theano.shared(numpy.asarray(numpy.arange(8) % 3, dtype=floatX), borrow=True), "int32")
    index, x, y = T.lscalar(), T.matrix("x"), T.ivector("y")
    W, b = theano.shared(values(2, 1, 3, 3)), theano.shared(values(2))
    maps = conv2d(input=x.reshape((4, 1, 8, 8)), filters=W, filter_shape=(2, 1, 3, 3), input_shape=(4, 1, 8, 8))
    pooled = T.tanh(pool.pool_2d(input=maps, ws=(2, 2), ignore_border=True) + b.dimshuffle("x", 0, "x", "x"))
    hidden = Hidden(pooled.flatten(2), 18, 5)
    out = Hidden(hidden.output, 5, 3, activation=T.nnet.softmax)
    cost = -T.mean(T.log(out.output)[T.arange(y.shape[0]), y]) + 0.01 * abs(hidden.W).sum() + 0.01 * (out.W**2).sum()
    givens = {x: data[index * 4 : (index + 1) * 4], y: labels[index * 4 : (index + 1) * 4]}
    train = theano.function([index], cost, updates=descend(cost, [W, b, *hidden.params, *out.params]), givens=givens)
    costs = numpy.array([train(i % 2) for i in range(6)])
    errors = theano.function([index], T.mean(T.neq(T.argmax(out.output, axis=1), y)), givens=givens)(0)
    saved = pickle.loads(pickle.dumps((x, copy.copy(out))))
    return [costs, errors, W.get_value(), theano.function([saved[0]], saved[1].output)(values(4, 64))]


def case_tied_autoencoder():
    x, level, rate = T.matrix("x"), T.scalar("corruption"), T.scalar("lr")
    noisy = RandomStreams(123).binomial(size=x.shape, n=1, p=1 - level, dtype=floatX) * x
    code = Hidden(noisy, 6, 3, activation=T.nnet.sigmoid)
    out = Hidden(code.output, 3, 6, W=code.W.T, activation=T.nnet.sigmoid)
    cost = T.mean(-T.sum(x * T.log(out.output) + (1 - x) * T.log(1 - out.output), axis=1))
    inputs = [theano.In(level, value=0.2), theano.In(rate, value=0.1)]
    data = theano.shared(abs(values(5, 6)))
    train = theano.function(inputs, cost, updates=descend(cost, [*code.params, out.b], rate), givens=[(x, data)])
    costs = numpy.array([train(corruption=0), train(corruption=0, lr=0.5), train(0)])
    return [costs, code.W.get_value(), numpy.isfinite(train())]


def case_restricted_boltzmann_machine():
    """The samples differ from Theano's, so the result is whether persistent contrastive divergence learns."""
    streams, x = RandomStreams(1), T.matrix()
    W, hbias, vbias = (theano.shared(a) for a in (values(6, 4) / 10, values(4) * 0, values(6) * 0))
    chain, bit = theano.shared(numpy.zeros((20, 4), floatX)), theano.shared(value=0)

    def sample(activation):
        mean = T.nnet.sigmoid(activation)
        return [activation, mean, streams.binomial(size=mean.shape, n=1, p=mean, dtype=floatX)]

    def gibbs(h):
        visible = sample(T.dot(h, W.T) + vbias)
        return visible + sample(T.dot(visible[2], W) + hbias)

    def energy(v):
        return -T.sum(T.log(1 + T.exp(T.dot(v, W) + hbias)), axis=1) - T.dot(v, vbias)

    steps, updates = theano.scan(gibbs, outputs_info=[None] * 5 + [chain], n_steps=3, name="gibbs")
    end = steps[2][-1]
    gradients = T.grad(T.mean(energy(x)) - T.mean(energy(end)), [W, hbias, vbias], consider_constant=[end])
    for param, gradient in zip([W, hbias, vbias], gradients):  # noqa: B905
        updates[param] = param - gradient * T.cast(0.2, dtype=floatX)
    updates[chain], updates[bit] = steps[5][-1], (bit + 1) % 6
    flipped = T.set_subtensor(x[:, bit], 1 - x[:, bit])
    likelihood = T.mean(6 * T.log(T.nnet.sigmoid(energy(flipped) - energy(x))))
    train = theano.function([x], likelihood, updates=updates)
    scores = [train(numpy.array([[1, 1, 1, 0, 0, 0], [0, 0, 0, 1, 1, 1]] * 10, floatX)) for _ in range(400)]
    return [numpy.array([numpy.mean(scores[:6]) < -3, numpy.mean(scores[-6:]) > -1]), bit.get_value()]


def case_masked_lstm_with_adadelta():
    shapes = [("Wemb", (7, 3)), ("W", (3, 12)), ("U", (3, 12)), ("b", (12,)), ("out", (3, 2))]
    p = OrderedDict((name, theano.shared(values(*shape) / 2, name=name)) for name, shape in shapes)
    x, mask, y = T.matrix("x", dtype="int64"), T.matrix("mask", dtype=floatX), T.vector("y", dtype="int64")
    noisy = theano.shared(numpy.asarray(0.0, floatX))

    def step(m, below, h, c):
        gates = T.dot(h, p["U"]) + below
        i, f, o = (T.nnet.sigmoid(gates[:, n * 3 : (n + 1) * 3]) for n in range(3))
        new_c = m[:, None] * (f * c + i * T.tanh(gates[:, 9:])) + (1.0 - m)[:, None] * c
        return m[:, None] * o * T.tanh(new_c) + (1.0 - m)[:, None] * h, new_c

    below = T.dot(p["Wemb"][x.flatten()].reshape([x.shape[0], x.shape[1], 3]), p["W"]) + p["b"]
    zeros = T.alloc(numpy.asarray(0.0, floatX), x.shape[1], 3)
    states, _ = theano.scan(step, sequences=[mask, below], outputs_info=[zeros, zeros], n_steps=x.shape[0])
    mean = (states[0] * mask[:, :, None]).sum(axis=0) / mask.sum(axis=0)[:, None]
    mean = T.switch(noisy, mean * MRG_RandomStreams(1).binomial(mean.shape, p=0.5, n=1, dtype=mean.dtype), mean * 0.5)
    cost = -T.log(T.nnet.softmax(T.dot(mean, p["out"]))[T.arange(x.shape[1]), y] + 1e-8).mean()
    gradients = T.grad(cost, wrt=list(p.values()))
    kept, squares = ([theano.shared(v.get_value() * numpy.float32(0)) for v in p.values()] for _ in range(2))
    updates = [(kept[n], g) for n, g in enumerate(gradients)]
    updates += [(squares[n], 0.95 * squares[n] + 0.05 * g**2) for n, g in enumerate(gradients)]
    store = theano.function([x, mask, y], cost, updates=updates)
    steps = [(v, v - 0.01 * kept[n] / T.sqrt(squares[n] + 1e-6)) for n, v in enumerate(p.values())]
    apply = theano.function([T.scalar("lr")], [], updates=steps, on_unused_input="ignore")
    costs = []
    for length, rows in [(4, 3), (4, 3), (2, 1)]:
        words = numpy.arange(length * rows).reshape(length, rows) % 7
        costs.append(store(words, (words != 5).astype(floatX), numpy.arange(rows) % 2))
        apply(0.1)
    return [numpy.array(costs), p["Wemb"].get_value()]


def case_elman_tagger_with_sentences_of_any_length():
    emb, wx, wh, h0 = (theano.shared(values(*shape) / 2) for shape in [(6, 2), (4, 3), (3, 3), (3,)])
    words, tags = T.imatrix(), T.ivector()

    def recurrence(x_t, h):
        h = T.nnet.sigmoid(T.dot(x_t, wx) + T.dot(h, wh))
        return [h, T.nnet.softmax(h)]

    x = emb[words].reshape((words.shape[0], 4))
    [_, s], _ = theano.scan(fn=recurrence, sequences=x, outputs_info=[h0, None], n_steps=x.shape[0])
    cost = -T.mean(T.log(s[:, 0, :])[T.arange(x.shape[0]), tags])
    train = theano.function([words, tags], cost, updates=OrderedDict(descend(cost, [emb, wx, wh, h0])))
    costs = [train([[-1, 0], [0, 3], [3, 1]][:n], [0, 2, 1][:n]) for n in (3, 1, 3)]
    theano.function([], updates={emb: emb / T.sqrt((emb**2).sum(axis=1)).dimshuffle(0, "x")})()
    return [numpy.array(costs), emb.get_value()]


def case_learning_phase_with_running_averages_and_adam():
    """Keras 1 switched on an input, and Lasagne updated running averages through a clone's default_update."""
    x, phase = T.TensorType(floatX, (False,) * 2)("x"), T.scalar(dtype="uint8", name="phase")
    x._keras_shape = (None, 4)
    layer, running = Hidden(x, 4, 3), theano.shared(numpy.zeros(3, floatX))
    alias = theano.clone(running, share_inputs=False)
    alias.default_update = 0.9 * alias + 0.1 * layer.output.mean(0)
    out = layer.output - theano.ifelse.ifelse(phase, layer.output.mean(0) + 0 * alias, running)
    cost = T.sqr(out - 0.5).mean()
    gradients = theano.grad(cost, layer.params)
    norm, t = T.sqrt(sum(T.sum(g**2) for g in gradients)), theano.shared(numpy.float32(0))
    updates = OrderedDict([(t, t + 1)])
    for n, param in enumerate(layer.params):
        g = T.switch(T.ge(norm, 0.1), gradients[n] * 0.1 / norm, gradients[n])
        m, v = (theano.shared(0 * param.get_value(), broadcastable=param.broadcastable) for _ in range(2))
        updates[m], updates[v] = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g**2
        rate = 0.01 * T.sqrt(1 - T.pow(0.999, t + 1)) / (1 - 0.9 ** (t + 1))
        updates[param] = param - rate * updates[m] / (T.sqrt(updates[v]) + 1e-4)
    step = theano.function([x, phase], [cost], updates=updates, allow_input_downcast=True)
    costs = [step(values(5, 4).astype("float64"), flag)[0] for flag in (1.0, 1.0, 0.0)]
    return [numpy.array(costs), running.get_value(), layer.W.get_value()]
