"""Logistic regression on Fashion-MNIST, written as the Theano tutorials wrote it."""

import argparse

import numpy

import framework.compat  # noqa: F401
from framework.datasets import fashion_mnist

# isort: split
import theano
import theano.tensor as T

theano.config.floatX = "float32"


class LogisticRegression:
    def __init__(self, input, n_in, n_out):
        self.W = theano.shared(numpy.zeros((n_in, n_out), dtype=theano.config.floatX), name="W", borrow=True)
        self.b = theano.shared(numpy.zeros(n_out, dtype=theano.config.floatX), name="b", borrow=True)
        self.probabilities = T.nnet.softmax(T.dot(input, self.W) + self.b)
        self.params = [self.W, self.b]

    def negative_log_likelihood(self, y):
        return -T.mean(T.log(self.probabilities)[T.arange(y.shape[0]), y])

    def errors(self, y):
        return T.mean(T.neq(T.argmax(self.probabilities, axis=1), y))


def parse_arguments(description, epochs):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--epochs", type=int, default=epochs)
    parser.add_argument("--quick", action="store_true", help="one epoch on made-up data")
    arguments = parser.parse_args()
    return arguments.quick, 1 if arguments.quick else arguments.epochs


def load_data(quick):
    """The training and test sets, each as shared images and labels."""
    if quick:
        labels = numpy.arange(1000) % 10
        sets = [(numpy.random.default_rng(0).integers(0, 256, (10, 784))[labels], labels)] * 2
    else:
        sets = [(data["x"], data["y"]) for data in fashion_mnist()]
    return [
        (
            theano.shared(numpy.asarray(x, dtype=theano.config.floatX).reshape(-1, 784) / 255, borrow=True),
            T.cast(theano.shared(numpy.asarray(y, dtype=theano.config.floatX), borrow=True), "int32"),
        )
        for x, y in sets
    ]


def train(x, classifier, params, data, batch_size, learning_rate, epochs):
    """Minibatch gradient descent, with each batch sliced from the shared data by `givens`."""
    index, y = T.lscalar("index"), T.ivector("y")
    batch = slice(index * batch_size, (index + 1) * batch_size)
    (train_x, train_y), (test_x, test_y) = data

    cost = classifier.negative_log_likelihood(y)
    gradients = T.grad(cost, params)
    updates = [(param, param - learning_rate * gradient) for param, gradient in zip(params, gradients, strict=True)]
    train_model = theano.function([index], cost, updates=updates, givens={x: train_x[batch], y: train_y[batch]})
    test_model = theano.function([index], classifier.errors(y), givens={x: test_x[batch], y: test_y[batch]})

    train_batches, test_batches = (len(images.get_value(borrow=True)) // batch_size for images, _ in data)
    for epoch in range(1, epochs + 1):
        mean_cost = numpy.mean([train_model(i) for i in range(train_batches)])
        test_error = numpy.mean([test_model(i) for i in range(test_batches)])
        print(f"epoch {epoch}: cost {mean_cost:.4f}, test error {test_error:.2%}")


def main():
    quick, epochs = parse_arguments(__doc__, epochs=20)
    x = T.matrix("x")
    classifier = LogisticRegression(x, n_in=28 * 28, n_out=10)
    train(x, classifier, classifier.params, load_data(quick), batch_size=200, learning_rate=0.1, epochs=epochs)


if __name__ == "__main__":
    main()
