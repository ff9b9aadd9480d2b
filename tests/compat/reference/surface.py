"""One program for each part of Theano's interface. surface.npz holds what Theano 1.0.5 returned."""

import pickle
from collections import OrderedDict

import numpy as np
import theano
import theano.tensor as T
from cases import floatX, values, with_gradients
from theano.ifelse import ifelse
from theano.sandbox.rng_mrg import MRG_RandomStreams
from theano.tensor.nnet import abstract_conv, bn, conv
from theano.tensor.nnet.neighbours import images2neibs
from theano.tensor.shared_randomstreams import RandomStreams
from theano.tensor.signal import conv as signal_conv
from theano.tensor.signal import pool


def evaluate(build, *arrays):
    inputs = [T.TensorType(a.dtype.name, [0] * a.ndim)() for a in arrays]
    return theano.function(inputs, build(*inputs))(*arrays)


def raises(kind, action):
    try:
        action()
    except kind:
        return True
    return False


def case_inputs_with_defaults_and_state():
    x, y, total = T.scalars("x", "y", "total")
    f = theano.function([x, theano.In(y, value=2, name="by")], {"product": x * y, "sum": x + y})
    add = theano.function([x, theano.In(total, value=1, update=total + x)], theano.Out(total, borrow=True))
    results = [f(3)["product"], f(3, 4)["sum"], f(by=5, x=1)["sum"], f(1)["sum"], add(2), add(3), add[total]]
    add["total"] = 10
    return [*results, add(1)]


def case_inputs_from_the_middle_of_a_graph():
    x, w = T.vector(), theano.shared(values(3))
    h = T.tanh(x)
    nothing = theano.function([theano.In(h, name="h")], updates=[(w, w + h)])(h=values(3))
    return [theano.function([h], 2 * h)(values(3)), h.eval({h: values(3)}), len(nothing), w.get_value()]


def case_function_copy_and_pickle():
    state, other, x = theano.shared(0), theano.shared(10), T.iscalar()
    add = theano.function([x], state + x, updates=[(state, state + x)])
    results = [add(1), np.squeeze(add.copy(swap={state: other})(2)), state.get_value(), other.get_value()]
    return [*results, pickle.loads(pickle.dumps(add))(1), state.get_value()]


def case_errors():
    x, v, i, w = T.matrix(), T.vector(), T.ivector(), theano.shared(values(3))
    double, pick = theano.function([x], 2 * x), theano.function([i], w[i])
    add = theano.function([v], v + w)
    cost = theano.function([x, i], T.nnet.categorical_crossentropy(x, i))
    checks = [
        (TypeError, lambda: double(np.ones((2, 2), "float64"))),
        (TypeError, lambda: double(values(2))),
        (TypeError, lambda: double()),
        (IndexError, lambda: pick([3])),
        (ValueError, lambda: add(values(2))),
        (ValueError, lambda: add(values(1))),
        ((ValueError, IndexError), lambda: cost(values(2, 3), [0, 3])),
        (theano.compile.UnusedInputError, lambda: theano.function([x, v], x)),
        (theano.gof.MissingInputError, lambda: theano.function([x], x + v)),
        (theano.gradient.DisconnectedInputError, lambda: T.grad(x.sum(), w)),
        (TypeError, lambda: T.grad(x, x)),
        (TypeError, lambda: theano.function([], updates=[(w, w.astype("float64"))])),
        (ValueError, lambda: theano.function([], updates=[(w, w + 1), (w, w)])),
        (TypeError, lambda: theano.function([w], w)),
        (TypeError, lambda: bool(w > 0)),
        (ValueError, lambda: T.nnet.softmax(T.tensor3())),
        (AssertionError, lambda: T.opt.Assert("positive")(v, v[0] > 0).eval({v: -values(2)})),
    ]
    return [np.array([raises(*check) for check in checks]), pick([-1]), bool(w), not (w + 1)]


def case_dtypes():
    x, i, b = T.vector(), T.ivector(), T.bvector()
    streams, mrg = RandomStreams(1), MRG_RandomStreams(1)
    variables = [
        *(x * 0.1, x * i, x / x.shape[0], i / 2, i // 2, i * 0.5, b + 1, b.sum(), i.mean(), x.mean(), x > 0, x**2),
        *(T.neq(i, i).mean(), T.argmax(x), T.arange(3), T.arange(i[0]), T.zeros((2,)), T.alloc(0.0, 2), T.alloc(0, 2)),
        *(T.switch(x > 0, x, 0), T.maximum(x, 0.0), T.sqrt(2), T.sqrt(x.shape[0]), T.constant(1.5), T.constant(300)),
        *(theano.shared(0), theano.shared(0.0), x * np.float64(2), x * np.float32(2), T.round(x), T.iround(x), x.std()),
        *(T.eye(2), T.ones_like(i), T.nnet.sigmoid(i), T.nnet.relu(i), T.nnet.hard_sigmoid(x), T.cumsum(b), x.norm(2)),
        *(streams.uniform((2,)), streams.binomial((2,)), streams.normal((2,), std=np.float64(1)), mrg.normal((2,))),
        *(mrg.binomial((2,), p=0.3, dtype=x.dtype), streams.random_integers((2,)), T.extra_ops.to_one_hot(i, 3)),
    ]
    return [np.array([v.dtype for v in variables], "U8")]


def case_broadcast_patterns():
    x, row = T.matrix(), T.row()
    variables = [
        *(row, T.col(), row + x, row.T, T.unbroadcast(row, 0), T.addbroadcast(x, 1), T.zeros((1, 3)), x[:, None, 0]),
        *(T.patternbroadcast(row, (False, True)), x.sum(0, keepdims=True), x.reshape((1, -1)), T.shape_padleft(x[0])),
        *(T.unbroadcast(T.alloc(0.0, 1, 3), 0), theano.shared(values(1, 1)), T.constant(values(1, 2))),
        *(T.TensorType(floatX, (0, 1))(), T.TensorType(floatX, broadcastable=[True, False])("named")),
        *(T.tensor(floatX, (False, True)), T.grad(T.unbroadcast(row, 0).sum(), row)),
    ]
    kinds = [[isinstance(v, kind) for v in variables] for kind in (T.TensorVariable, theano.compile.SharedVariable)]
    return [np.array([v.broadcastable for v in variables]), np.array(kinds), isinstance(x.type, T.TensorType)]


def case_tensor_functions():
    def build(a, b, m):
        return [
            *(T.stack(m, m), T.stack([m, m], axis=1), T.stack(m[0, 0], 2), T.flatten(a, outdim=2), a.flatten(2)),
            *(T.tile(m, (2, 1)), T.tile(m, 2, ndim=3), T.repeat(x=m, repeats=2, axis=1), m.reshape(m.T.shape, 2)),
            *(
                T.batched_dot(a, b),
                T.batched_dot(m, a),
                T.batched_dot(b, m),
                T.batched_dot(m, m),
                T.batched_dot(m[:, 0], a),
            ),
            *(T.batched_tensordot(a, b, [[1, 2], [2, 1]]), T.batched_tensordot(a, b, 1), T.tensordot(a, b, [[2], [1]])),
            *(
                T.dot(a, b[0]),
                T.mean(m, axis=0, keepdims=True),
                T.sort(m),
                T.argsort(m),
                T.roll(m, 1, 1),
                T.outer(m[0], m[1]),
            ),
            *(T.nlinalg.matrix_inverse(T.dot(m, m.T)), T.nlinalg.det(T.dot(m, m.T)), T.nlinalg.extract_diag(m)),
            *(
                T.extra_ops.diff(m),
                T.extra_ops.cumprod(m, 1),
                T.inc_subtensor(m[[0, 0]], 1),
                T.clip(m, 0, 0.5),
                T.tril(m),
            ),
            *T.max_and_argmax(m, axis=1),
            *(*T.split(m, [1, 2], 2, 1), T.var(m), T.nlinalg.eigh(m[:, :2], "U")[0]),
            *(T.round(m * 4), T.isnan(m), m.ptp(), m.var(axis=0), T.horizontal_stack(m, m), T.shape_padaxis(m, 1)),
        ]

    return evaluate(build, values(2, 3, 4), values(2, 4, 3), values(2, 3))


def case_sizes_that_depend_on_values():
    return evaluate(
        lambda m, i: [m[(m > 0).nonzero()], m[m < 0], T.arange(i.max()), *T.nnet.confusion_matrix(i, i[::-1])],
        values(2, 3),
        np.array([0, 2, 2, 5]),
    )


def case_nnet_extras():
    def build(x, w, labels):
        nnet, b = T.nnet, w[:, 0, :]
        tree = (x, 3, 5, 2, 3, w[:, :, 0].T, b[:, 0], w, b)
        return [
            *(nnet.softmax(x[0]), nnet.selu(x), nnet.softsign(x), nnet.ultra_fast_sigmoid(7 * x), nnet.relu(x, x[0])),
            *(nnet.sigmoid_binary_crossentropy(x, x**2), nnet.h_softmax(*tree), nnet.h_softmax(*tree, target=labels)),
            *nnet.crossentropy_softmax_1hot_with_bias(x, x[0], labels),
            *(T.grad(nnet.relu(x - x[0]).sum(), x), T.grad(T.maximum(x - x[0], 0).sum(), x)),
        ]

    return evaluate(build, values(3, 4), values(2, 4, 3), np.array([3, 0, 1]))


def case_costs_stay_finite_for_large_logits():
    def build(x, y):
        p, s, hot = T.nnet.softmax(x), T.nnet.sigmoid(x), T.extra_ops.to_one_hot(y, 3)
        costs = [
            -T.mean(T.log(p)[T.arange(y.shape[0]), y]),
            -T.mean(T.log(p[T.arange(y.shape[0]), y])),
            T.nnet.categorical_crossentropy(p, y).mean(),
            T.nnet.binary_crossentropy(s, hot).mean(),
            T.log(1 + T.exp(x)).sum(),
        ]
        return costs + [T.grad(cost, x) for cost in costs[:4]]

    return evaluate(build, 300 * values(4, 3), np.array([2, 1, 0, 1]))


def case_batch_normalization():
    def build(x, g):
        full = x[0:1] * 1
        return [
            *bn.batch_normalization_train(x, g, -g, "spatial", 1e-3, 0.2, g, g**2),
            *bn.batch_normalization_train(x, full, full),
            bn.batch_normalization_test(x, g, -g, g, g**2, axes=(0, 2)),
            T.nnet.batch_normalization(x, x[0], x[1], x.mean(0, keepdims=True), x.std(0, keepdims=True)),
        ]

    return evaluate(build, values(4, 3, 2), values(3))


def case_other_convolutions():
    def build(x, w):
        y, nnet = T.nnet.conv2d(x, w, subsample=(2, 2), border_mode=1), T.nnet
        transposed = abstract_conv.AbstractConv2d_gradInputs(kshp=(4, 2, 3, 3), subsample=(2, 2), border_mode="half")
        return [
            conv.conv2d(
                x, w, image_shape=(2, 2, 6, 5), filter_shape=(4, 2, 3, 3), border_mode="full", subsample=(2, 1)
            ),
            nnet.conv2d(input=x, filters=w[:, :1], input_shape=(None, 2, 6, 5), num_groups=2),
            nnet.conv2d(x, w[:, :, :2], border_mode=((1, 0), 2)),
            nnet.conv2d(x, w[:, :, :2, :2], border_mode="half"),
            nnet.conv2d_transpose(y, w, (None, 2, 6, 5), border_mode=1, input_dilation=(2, 2)),
            transposed(w, y, x.shape[2:]),
            abstract_conv.conv2d_grad_wrt_weights(x, y, (4, 2, 3, 3), border_mode=(1, 1), subsample=(2, 2)),
            nnet.conv3d(x.dimshuffle(0, "x", 1, 2, 3), w.dimshuffle(0, "x", 1, 2, 3)),
            nnet.separable_conv2d(x, w[:, :1], w.dimshuffle(1, 0, 2, 3)[:, :, :1, :1], 2),
            abstract_conv.causal_conv1d(x[..., 0], w[..., 0], (4, 2, 3), filter_dilation=2),
            *(abstract_conv.bilinear_upsampling(x, ratio) for ratio in (2, 3)),
            *(signal_conv.conv2d(a, b) for a in (x[0], x[0, 0]) for b in (w[0], w[0, 0])),
        ]

    shape = abstract_conv.get_conv_output_shape((9, 2, 8, 7), (4, 2, 3, 2), "half", (2, 1), (1, 2))
    return [*evaluate(build, values(2, 2, 6, 5), values(4, 2, 3, 3)), shape]


def case_other_pooling():
    def build(x):
        tied = T.round(x)
        return [
            pool.pool_2d(x[0, 0], ds=(2, 3), ignore_border=True, st=(1, 2), padding=(1, 1), mode="average_inc_pad"),
            pool.pool_2d(x[0], (3, 2), False, mode="sum"),
            pool.pool_2d(x, (2, 2), False, (3, 3), mode="average_inc_pad"),
            pool.pool_2d(x, (8, 8), False),
            pool.pool_3d(x, (2, 2, 2), True),
            pool.max_pool_2d_same_size(x, (2, 2)),
            T.grad(pool.pool_2d(tied, (2, 2), True).sum(), tied),
            images2neibs(x, (2, 3), (2, 1)),
        ]

    return evaluate(build, values(2, 2, 6, 5))


def case_gradient_options():
    def build(x, v):
        h = T.tanh(x)
        cost = (h * x).sum()
        return [
            T.grad(cost, x, consider_constant=[h]),
            T.grad(None, x, known_grads=OrderedDict([(h, v)])),
            T.grad(cost, v, disconnected_inputs="ignore"),
            *(T.Rop(h, x, v), T.Lop(h, x, v), theano.gradient.jacobian(h * x[0], x), theano.gradient.hessian(cost, x)),
            *(T.grad((f(h) * x).sum(), x) for f in (theano.gradient.zero_grad, theano.gradient.consider_constant)),
            T.grad(theano.gradient.grad_scale(cost, 2), x),
        ]

    return evaluate(build, values(3), values(3)[::-1].copy())


def case_scan_taps_and_short_forms():
    def build(u, start):
        taps, _ = theano.scan(
            lambda u_before, u_after, y_2, y_1: [T.tanh(u_before * y_2 + u_after * y_1), y_1**2],
            sequences=dict(input=u, taps=[-1, 1]),  # noqa: C408
            outputs_info=[{"initial": start, "taps": [-2, -1]}, None],
        )
        cut, _ = theano.scan(lambda a, h: T.tanh(a + h), u, start[0], truncate_gradient=2)
        return [
            *taps,
            *T.grad(taps[0].sum() + taps[1][-1], [u, start]),
            T.grad(cut[-1], u),
            theano.map(lambda a, k: a * k, u, start[0])[0],
            *(fold(lambda a, s: 2 * s + a, u, start[0])[0] for fold in (theano.reduce, theano.foldl, theano.foldr)),
        ]

    return evaluate(build, values(6), values(2))


def case_scan_updates_and_until():
    count, limit = theano.shared(1), T.scalar()
    _, updates = theano.scan(lambda: {count: count + 1}, n_steps=10)
    theano.function([], [], updates=updates + {theano.shared(0): count})()
    powers, _ = theano.scan(
        lambda x, limit: (2 * x, theano.scan_module.until(2 * x > limit)),
        outputs_info=T.constant(1.0),
        non_sequences=limit,
        n_steps=100,
    )
    return [count.get_value(), powers.eval({limit: 45})]


def case_scan_with_a_batch_of_one():
    def rnn(x, W):
        start = T.unbroadcast(T.zeros((1, 3)), 0)
        return theano.scan(lambda x_t, h: T.tanh(x_t + h.dot(W)), x, start)[0]

    return with_gradients(rnn, values(4, 1, 3), values(3, 3))


def case_ifelse_is_lazy():
    x, i = T.vector(), T.iscalar()
    safe = theano.function([x, i], ifelse(i < x.shape[0], x[i], T.constant(np.float32(-1))))
    sized = theano.function([x, i], ifelse(i, [x, x[0]], [x[:1], x[1]]))
    return [safe(values(3), 1), safe(values(3), 7), *sized(values(3), 0), *sized(values(3), 1)]


def case_ops_of_the_user():
    class Scale(theano.gof.Op):
        __props__ = ("by",)
        itypes = otypes = [T.fvector]  # noqa: RUF012

        def __init__(self, by):
            self.by = by

        def perform(self, node, inputs, outputs):
            outputs[0][0] = inputs[0] * self.by

        def infer_shape(self, node, shapes):
            return shapes

        def L_op(self, inputs, outputs, gradients):
            return [gradients[0] * self.by]

        def R_op(self, inputs, points):
            return [self(points[0])]

    class Cube(theano.scalar.UnaryScalarOp):
        def impl(self, x):
            return x**3

        def grad(self, inputs, gradients):
            return [gradients[0] * 3 * inputs[0] ** 2]

    @theano.compile.ops.as_op([T.fvector], [T.fvector])
    def positive(x):
        return x[x > 0]

    def build(x):
        cube = T.Elemwise(Cube(theano.scalar.same_out, name="cube"))(x)
        square = theano.OpFromGraph([x], [x**2], grad_overrides=lambda inputs, gradients: [7 * gradients[0]])(x)
        scaled = Scale(3)(x)
        return [scaled, scaled.shape, cube, square, T.grad((scaled + cube + square).sum(), x)]

    return [*evaluate(build, values(4)), evaluate(positive, values(4))]


def case_distributions():
    """Each mean and standard deviation is a multiple of 0.05, or is far from half-way between two."""
    streams, mrg, n = RandomStreams(3), MRG_RandomStreams(3), 200000
    p = np.tile(np.array([0.2, 0.5, 0.3], floatX), (n, 1))
    draws = [
        *(streams.uniform((n,), -1, 2), streams.normal(avg=T.ones((n,)), std=0.5), streams.binomial((n,), 4, 0.5)),
        *(streams.poisson((n,), 1.0), streams.random_integers((n,), 1, 2), streams.choice((n,), np.array([0, 1]))),
        *(streams.multinomial(pvals=p), streams.multinomial((n,), 4, [0.5, 0.5]), streams.permutation((n,), 2)),
        streams.shuffle_row_elements(T.constant(np.tile([0.0, 1.0], (n, 1)))),
        *(mrg.uniform((n,), high=2), mrg.normal((n,), 1, 0.5), mrg.binomial((n,), p=0.2), mrg.multinomial(pvals=p)),
        *(mrg.truncated_normal((n,), std=0.5), mrg.choice(2, replace=False, p=T.ones((n, 2)) / 2)),
    ]
    return [np.round(20 * np.array([x.mean(0, "f8"), x.std(0, "f8")])) for x in theano.function([], draws)()]


def case_random_state():
    results = []
    for streams in (RandomStreams(5), MRG_RandomStreams(5)):
        u = streams.uniform((3,))
        chain, updates = theano.scan(lambda: streams.normal((2,)), n_steps=3)  # noqa: B023
        moving, still = theano.function([], [u, u - u]), theano.function([], u, no_default_updates=True)
        walk = theano.function([], chain, updates=updates)
        first, second, key = walk(), walk(), u.update[0] if hasattr(u, "update") else streams.updates()[0][0]
        saved = key.get_value()
        drawn, zero = moving()
        key.set_value(saved)
        same = [(still() == drawn).all(), (still() == drawn).all(), not zero.any()]
        results.append(np.array([*same, len(set(first.flat) | set(second.flat)) == 12]))
    return results
