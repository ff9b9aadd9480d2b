"""Habits of libraries and research scripts. idioms.npz holds what Theano 1.0.5 returned."""

import numpy as np
import theano
import theano.tensor as T
from cases import values
from theano.tensor.nnet import neighbours
from theano.tensor.signal import pool
from theano.tensor.sort import argsort


class Reverse(theano.compile.ViewOp):
    def grad(self, inputs, output_grads):
        return [-3 * output_grads[0]]


class DropFirst(theano.Op):
    __props__ = ()

    def make_node(self, x):
        return theano.Apply(self, [x], [x.type()])

    def perform(self, node, inputs, storage):
        storage[0][0] = inputs[0][1:].copy()

    def do_constant_folding(self, node):
        return False


def case_old_spellings_and_own_ops():
    x, y = T.matrix("x", "float32"), T.vector("y", "int32")
    logits = T.reshape(x, (3, 2), 2)
    outputs = [
        *(T.grad(Reverse()(x).sum(), x), DropFirst()(logits).shape, T.sort(T.topk(x, 2, sorted=False)), argsort(x)),
        *T.nnet.crossentropy_softmax_argmax_1hot_with_bias(logits, x[0, :2], y),
        *map(abs, T.nlinalg.qr(logits)),
        DropFirst()(T.constant(values(3))),
    ]
    doubled = theano.function([y], 2 * x[0], givens={x: y[None, :]}, rebuild_strict=False)
    return [
        *theano.function([x, y], outputs)(values(2, 3), [1, 0, 1]),
        doubled(theano._asarray([1, 2], "int32")),
        isinstance(T.nnet.softmax_op(x).owner.op, T.nnet.Softmax),
        np.array([v.name for v in theano.gof.graph.inputs([T.scalar("z"), T.tanh(x) * y + T.scalar("b")])]),
    ]


def case_pooling_by_shape_and_unpooling():
    x = T.tensor4()
    halves = (x.shape[2:] + 2) // 2
    whole, pooled = pool.pool_2d(x, x.shape[2:], True), pool.pool_2d(x, (2, 2), True)
    outputs = [
        *(whole, T.grad(whole.sum(), x), pool.pool_2d(x, halves, False, mode="average_inc_pad")),
        pool.pool_2d(x, halves, True, (2, 1), (1, 1), "average_exc_pad"),
        pool.MaxPoolGrad(ignore_border=True)(x, pooled, pooled + 1, (2, 2)),
        neighbours.neibs2images(neighbours.images2neibs(x, (2, 2))[::-1], T.constant(np.array([2, 2])), x.shape),
    ]
    shapes = [pool.Pool.out_shape((7, 9), (3, 2), border, (2, 4)) for border in (False, True)]
    return [*theano.function([x], outputs)(values(1, 2, 4, 6)), np.array(shapes, "int64")]


def case_scan_states_of_one_row():
    x = T.matrix()
    first, last = x.reshape((3, 2))[:1], x[-1:]
    states, _ = theano.scan(lambda a, b: [a + last, b * first], outputs_info=[first, last], n_steps=2)
    return theano.function([x], [*states, T.grad((states[0] * states[1]).sum(), x)])(values(3, 2))


def case_patterns_after_convolution_and_pooling():
    x, kernels = T.TensorType("float32", (1, 1, 0, 0))(), theano.shared(values(1, 1, 3, 3))
    maps = T.nnet.conv2d(x, kernels, (1, 1, 4, 4), (1, 1, 3, 3))
    states, _ = theano.scan(lambda h: T.nnet.conv2d(h, kernels, border_mode="half"), outputs_info=maps, n_steps=2)
    variables = [maps, pool.pool_2d(maps, (2, 2), True), states[-1], T.grad(states.sum(), x)]
    return [np.array([v.broadcastable for v in variables])]
