"""LeNet on Fashion-MNIST, written as the Theano tutorials wrote it: channels first, with `conv2d` and `pool_2d`."""

import numpy

import framework.compat  # noqa: F401

# isort: split
import theano
import theano.tensor as T
from theano.tensor.nnet import conv2d
from theano.tensor.signal import pool
from theano_logistic_regression import LogisticRegression, load_data, parse_arguments, train


def glorot(rng, shape, fan_in, fan_out):
    bound = numpy.sqrt(6.0 / (fan_in + fan_out))
    return theano.shared(numpy.asarray(rng.uniform(-bound, bound, shape), dtype=theano.config.floatX), borrow=True)


class ConvPoolLayer:
    def __init__(self, rng, input, filter_shape, image_shape):
        filters, channels, rows, columns = filter_shape
        self.W = glorot(rng, filter_shape, channels * rows * columns, filters * rows * columns // 4)
        self.b = theano.shared(numpy.zeros(filters, dtype=theano.config.floatX), borrow=True)
        maps = conv2d(input=input, filters=self.W, filter_shape=filter_shape, input_shape=image_shape)
        pooled = pool.pool_2d(input=maps, ws=(2, 2), ignore_border=True)
        self.output = T.tanh(pooled + self.b.dimshuffle("x", 0, "x", "x"))
        self.params = [self.W, self.b]


class HiddenLayer:
    def __init__(self, rng, input, n_in, n_out):
        self.W = glorot(rng, (n_in, n_out), n_in, n_out)
        self.b = theano.shared(numpy.zeros(n_out, dtype=theano.config.floatX), borrow=True)
        self.output = T.tanh(T.dot(input, self.W) + self.b)
        self.params = [self.W, self.b]


def main(batch_size=100):
    quick, epochs = parse_arguments(__doc__, epochs=3)
    rng = numpy.random.RandomState(0)
    x = T.matrix("x")
    first = ConvPoolLayer(rng, x.reshape((batch_size, 1, 28, 28)), (20, 1, 5, 5), (batch_size, 1, 28, 28))
    second = ConvPoolLayer(rng, first.output, (50, 20, 5, 5), (batch_size, 20, 12, 12))
    hidden = HiddenLayer(rng, second.output.flatten(2), n_in=50 * 4 * 4, n_out=500)
    classifier = LogisticRegression(hidden.output, n_in=500, n_out=10)
    params = first.params + second.params + hidden.params + classifier.params
    train(x, classifier, params, load_data(quick), batch_size, learning_rate=0.1, epochs=epochs)


if __name__ == "__main__":
    main()
