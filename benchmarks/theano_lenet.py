"""Milliseconds for one Adam step of the cnn workload, written in plain Theano.

python -m framework.compat benchmarks/theano_lenet.py    # this library
python benchmarks/theano_lenet.py                        # Theano 1.0.5, on Python 3.8 with NumPy 1.19
"""

import time

import numpy as np
import theano
import theano.tensor as T
from theano.tensor.signal.pool import pool_2d

theano.config.floatX = "float32"
BATCH, BATCHES, ROUNDS = 64, 20, 5


def shared(value):
    return theano.shared(np.asarray(value, "float32"))


def adam(cost, params):
    steps = shared(1)
    rate = 1e-3 * T.sqrt(1 - 0.999**steps) / (1 - 0.9**steps)
    updates = [(steps, steps + 1)]
    for position, gradient in enumerate(T.grad(cost, params)):
        param = params[position]
        m, v = shared(0 * param.get_value()), shared(0 * param.get_value())
        new_m, new_v = 0.9 * m + 0.1 * gradient, 0.999 * v + 0.001 * gradient**2
        updates += [(m, new_m), (v, new_v), (param, param - rate * new_m / (T.sqrt(new_v) + 1e-8))]
    return updates


def compile_step():
    rng = np.random.RandomState(0)
    images = shared(rng.rand(BATCH * BATCHES, 1, 28, 28))
    labels = T.cast(shared(rng.randint(10, size=BATCH * BATCHES)), "int32")
    shapes = [(32, 1, 5, 5), (64, 32, 5, 5), (1024, 128), (128, 10)]
    weights = [shared(0.05 * rng.randn(*shape)) for shape in shapes]
    biases = [shared(np.zeros(size)) for size in (32, 64, 128, 10)]
    index, x, y = T.lscalar(), T.tensor4(), T.ivector()
    maps = x
    for layer, input_shape in enumerate([(BATCH, 1, 28, 28), (BATCH, 32, 12, 12)]):
        maps = pool_2d(T.nnet.conv2d(maps, weights[layer], input_shape, shapes[layer]), (2, 2), ignore_border=True)
        maps = T.nnet.relu(maps + biases[layer].dimshuffle("x", 0, "x", "x"))
    hidden = T.nnet.relu(T.dot(maps.flatten(2), weights[2]) + biases[2])
    cost = T.nnet.categorical_crossentropy(T.nnet.softmax(T.dot(hidden, weights[3]) + biases[3]), y).mean()
    batch = slice(index * BATCH, (index + 1) * BATCH)
    return theano.function(
        [index], cost, updates=adam(cost, weights + biases), givens={x: images[batch], y: labels[batch]}
    )


def main():
    step = compile_step()
    first_costs = [round(float(step(i)), 4) for i in range(3)]
    times = []
    for _ in range(ROUNDS):
        start = time.perf_counter()
        for i in range(BATCHES):
            step(i)
        times.append(1000 * (time.perf_counter() - start) / BATCHES)
    print(f"{np.median(times):.1f} ms a step ({min(times):.1f} to {max(times):.1f}); first costs {first_costs}")


if __name__ == "__main__":
    main()
