"""Law 1: what is written is computed.

A graph's values and gradients are those of its Ops' own Python code, with no rewriting, up to rounding. The reference
also has each loop unrolled, and no block recomputed.
"""

import warnings
from typing import NamedTuple

import numpy as np
import pytensor
import pytensor.scalar as S
import pytensor.tensor as T
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytensor.gradient import disconnected_grad, grad_clip, grad_scale, zero_grad
from pytensor.scan.utils import until
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.special import log_softmax, softmax

from framework import function
from framework.engine import Block, Graph, attend, before_grad, float_type, max_pool, recomputing, recur
from framework.errors import SlowPathWarning
from framework.layers import activations
from tests.effort import if_thorough, law
from tests.engine.reference import as_written, assert_same

N = 8  # every matrix is square, so that a rewrite that mixes up two axes raises no error


class Parts(NamedTuple):
    """What a link may use besides its input: an earlier value, params, and row numbers with repeats."""

    other: T.TensorVariable
    w: T.TensorVariable
    v: T.TensorVariable
    rows: T.TensorVariable


def normalized(x, axis, keepdims=True):
    return (x - x.mean(axis, keepdims=keepdims)) / T.sqrt(x.var(axis, keepdims=keepdims) + 0.5)


def attention(x, p, scores=lambda s, p: s, weights=lambda s: softmax(s, axis=-1)):
    queries, keys = x.reshape((2, 4, N)), p.other.reshape((2, 4, N))
    return (weights(scores(queries @ keys.mT / 3, p)) @ T.tanh(keys)).reshape((N, N))


def pooled(x, p, activation):
    y = max_pool(activation(x.reshape((1, N, N)) + p.v), 2)[0]
    return T.concatenate([y, y * p.v])


def cross_entropy(x, p, probabilities):
    return x - T.log(probabilities[T.arange(N), p.rows])[:, None]


def relu(x):
    return T.switch(T.le(x, 0), 0, x)


def by_hand(x, axis, keepdims=True):
    return T.exp(x) / T.exp(x).sum(axis, keepdims=keepdims)


CAUSAL = np.tri(4, dtype=bool)
ARITHMETIC = {
    "product": lambda x, p: T.tanh(x @ p.w),
    "transposed product": lambda x, p: T.dot(p.other.T, x).T / N,
    "stacked product": lambda x, p: (x.reshape((2, 4, N)) @ p.w).reshape((N, N)) / 3,
    "einsum": lambda x, p: T.einsum("ij,kj->ik", x, p.w) / 3,
    "row": lambda x, p: x * p.v + 1,
    "column": lambda x, p: x - p.v[:, None],
    "neutral": lambda x, p: (1 * (x + 0) - 0) / 1,
    "zero times": lambda x, p: p.other + 0 * x,
    "filled": lambda x, p: T.ones_like(x) * p.v + T.zeros_like(p.other) + x.T,
    "powers": lambda x, p: T.tanh(x) ** 3 + (2 + T.sin(p.other)) ** -2 + (1 + x**2) ** 0.5,
    "quotient": lambda x, p: x * (2 + T.sin(x)) / (2 + T.sin(x)) / (1 + p.other**2),
    "negations": lambda x, p: T.neg(-x) * -p.v,
    "shuffles": lambda x, p: x.T.dimshuffle(1, "x", 0).dimshuffle(2, 0),
    "casts": lambda x, p: (x.astype("float64") * p.rows).astype(x.dtype) / N,
    "choice": lambda x, p: T.switch(p.w > 0, x, 0) * p.other,
    "two choices": lambda x, p: T.switch(p.v > 0, 0, T.exp(T.sin(x))) + T.switch(p.v > 0, x * x, p.other),
    "comparison": lambda x, p: x * (T.sqrt(p.w**2 + 1) > 1.2),
}
INDEXING = {
    "take": lambda x, p: x[p.rows],
    "take columns": lambda x, p: x[:, p.rows],
    "take points": lambda x, p: x + x[p.rows, T.arange(N)],
    "set to a sum": lambda x, p: x[p.rows].set(x[p.rows] + p.v + p.other[p.rows]),
    "set and read": lambda x, p: x[p.rows].set(p.other[p.rows] * 2)[p.rows[::-1]],
    "inc": lambda x, p: x[p.rows].inc(p.other) / 2,
    "inc twice": lambda x, p: x[p.rows].inc(p.v)[p.rows].inc(p.w) / 2,
    "marks": lambda x, p: T.zeros_like(x)[T.arange(N), p.rows].set(1) + x,
    "zeros and a row": lambda x, p: T.zeros_like(x)[0].set(x[1]) + p.v,
    "slices": lambda x, p: x[1:][::-1][:3].inc(p.other[-3:])[np.arange(N) % 7],
    "write by mask": lambda x, p: x[p.rows > 3].inc(1.5)[p.w > 0].set(0.25),
    "join": lambda x, p: T.concatenate([x[:3], p.other[3:]]).T,
}
REDUCTIONS = {
    "sums": lambda x, p: (x + x.sum(1) + x.sum(0)[:, None]) / 4,
    "mean": lambda x, p: x - x.mean(),
    "maximum": lambda x, p: x - (x + p.w).max(0),
    "running sum": lambda x, p: T.cumsum(x, axis=1) / (1.0 + T.cumsum(p.w > 0, axis=0)).astype(x.dtype),
    "log of a product": lambda x, p: x + T.log(T.prod(T.sigmoid(x), axis=1)) / N,
}
STABILISED = {
    "log1p": lambda x, p: T.log(1 + x * x),
    "expm1": lambda x, p: T.exp(T.sin(x)) - 1,
    "softplus": lambda x, p: T.log(1 + T.exp(x)),
    "two logs": lambda x, p: p.w * T.log(T.sigmoid(x)) + (1 - p.w) * T.log(1 - T.sigmoid(x)),
    "log of a view": lambda x, p: T.log(1 - T.sigmoid(x).T[p.rows]) + T.log(T.sigmoid(x).ravel()).reshape((N, N)),
    "sigmoid by hand": lambda x, p: T.log(1 / (1 + T.exp(-x))) + T.exp(x) / (2 + T.exp(x)),
    "log softmax": lambda x, p: T.log(softmax(x, axis=0)) * softmax(x, axis=0),
    "cross entropy": lambda x, p: cross_entropy(x, p, softmax(x, axis=1)),
    "softmax by hand": lambda x, p: cross_entropy(by_hand(x, 0), p, by_hand(x, 1)),
    "not softmax": lambda x, p: T.tanh(by_hand(x, 1, keepdims=False)) + T.log(by_hand(x.T, 0, keepdims=False)),
    "other sum": lambda x, p: T.tanh(T.exp(x) / T.exp(p.other).sum(1, keepdims=True)),
    "logsumexp": lambda x, p: x - T.log(T.exp(x).sum(1)) + T.log(T.exp(x.T).mean(0, keepdims=True)),
    "logaddexp": lambda x, p: T.log(T.exp(x) + T.exp(p.v) + 2),
    "exponentials": lambda x, p: T.tanh(T.exp(x) * T.exp(-p.other) / T.exp(p.v)) + T.exp(x) * T.sigmoid(-x),
    "parts of a softmax": lambda x, p: T.tanh(softmax(x, axis=1) / softmax(x, axis=1).T),
    "erf": lambda x, p: T.log(T.erfc(T.sin(x))) + (1 - T.erf(x)),
    "log of a negative factor": lambda x, p: T.log(-T.exp(x) * (T.sin(p.w) - 2)),
    "log_softmax": lambda x, p: log_softmax(x, axis=None),
}


class Stairs(S.UnaryScalarOp):
    """Rounds down, and passes the gradient straight through."""

    def output_types(self, types):
        return list(types)

    impl, on_tensors = staticmethod(np.floor), staticmethod(T.floor)

    def pullback(self, inputs, outputs, cotangents):
        return list(cotangents)


MARKERS = {
    "own scalar op": lambda x, p: x * Elemwise(Stairs())(p.w),
    "scale": lambda x, p: grad_scale(x, 0.5) + grad_scale(x, -3.0) * p.v,
    "clip": lambda x, p: grad_clip(x, -0.125, 0.25) + grad_clip(x, -0.5, 0.0625) * p.v,
    "clipped weights": lambda x, p: T.tanh(x @ grad_clip(p.w, -0.125, 0.125)),
    "zero": lambda x, p: zero_grad(x) * p.other + p.w,
    "straight through": lambda x, p: x + disconnected_grad(T.tanh(x * p.v) - x),
    "marked sigmoid": lambda x, p: T.log(grad_scale(T.sigmoid(x), 2.0)) + T.log1p(grad_clip(x * x, -0.25, 0.25)),
    "marked softmax": lambda x, p: T.exp(x) / zero_grad(T.exp(x).sum(1, keepdims=True)),
    "marked mean": lambda x, p: (x - disconnected_grad(x.mean(1, keepdims=True))) / T.sqrt(x.var(1, keepdims=True) + 1),
    "marked scores": lambda x, p: attention(x, p, scores=lambda s, p: grad_scale(s, 0.25)),
}
FUSED = {
    "layer norm": lambda x, p: normalized(x, 1) * p.v + p.w[0],
    "rms norm": lambda x, p: p.v * x * (T.square(x).mean(-1, keepdims=True) + 0.5) ** -0.5,
    "norm, other axis": lambda x, p: normalized(x, 1, keepdims=False) * p.v[:, None],
    "norm, other variance": lambda x, p: x / T.sqrt(T.square(p.other).mean(-1, keepdims=True) + 0.5),
    "norm, learned eps": lambda x, p: x / T.sqrt(T.square(x).mean(-1, keepdims=True) + T.exp(p.v[0])),
    "norm, shifted twice": lambda x, p: (normalized(x, 1) + p.v) * p.w[0] + p.w[:, :1],
    "batch norm": lambda x, p: relu(normalized(x, 0) * p.v + p.w[1]),
    "batch norm, other centre": lambda x, p: (x - p.v) / T.sqrt(T.square(x - p.w[0]).mean(0) + 0.5) + x.sum(0) / N,
    "gelu": lambda x, p: (x + p.v) * (1 + T.erf((x + p.v) / np.sqrt(2).astype(x.dtype))) / 2,
    "not gelu": lambda x, p: 0.5 * x * (1 + T.erf(x / 2)) - 0.5 * x * (1 + T.erf(p.other * 0.5**0.5)),
    "gelu by tanh": lambda x, p: activations.gelu_tanh(x + p.v),
    "gated silu": lambda x, p: activations.silu(x @ p.w) * p.other,
    "chosen silu": lambda x, p: T.switch(p.w > 0, activations.silu(x + p.v), 0),
    "attention": attention,
    "attention by name": lambda x, p: attend(*(y[None, None] for y in (x, p.other, p.w)), p.w > -1)[0][0, 0],
    "causal attention": lambda x, p: attention(x, p, scores=lambda s, p: T.switch(CAUSAL, s + CAUSAL.T, -1e9)),
    "attention, learned bias": lambda x, p: attention(x, p, scores=lambda s, p: s * p.v[0] + p.w[:4, :4]),
    "attention, other axis": lambda x, p: attention(x, p, weights=lambda s: softmax(s, axis=1)),
    "pooled relu": lambda x, p: pooled(x, p, relu),
    "pooled, NaN cleared": lambda x, p: pooled(x, p, lambda y: T.switch(y > 0, y, 0)),
    "pooled, falling": lambda x, p: pooled(x, p, lambda y: T.switch(y > 0, y, -0.5 * y)),
}
LINKS = ARITHMETIC | INDEXING | REDUCTIONS | STABILISED | MARKERS | FUSED


class Builder:
    """Builds a drawn chain, either with its loops and recomputed blocks or, for the reference, without."""

    def __init__(self, w, v, rows, is_reference):
        self.w, self.v, self.rows, self.is_reference = w, v, rows, is_reference
        self.blocks = []

    def chain(self, x, links):
        earlier = x
        for kind, *inside in links:
            y = getattr(self, kind)(x, *inside) if inside else LINKS[kind](x, Parts(earlier, self.w, self.v, self.rows))
            # Bounded, so that no exponential overflows and rounding errors do not grow.
            earlier, x = x, T.specify_shape(3 * T.sin(y / 3), (None, N)).astype(x.dtype)
        return x

    def recomputed(self, x, links):
        y = self.chain(x, links)
        self.blocks += [] if self.is_reference else [Block([x], [y])]
        return y

    def cell(self, x, links):
        def step(item, state):
            new = self.chain(state[0] / 2 + item, links)
            return new * item, (new,)

        items = T.stack([x, self.w, x.T])
        start = T.specify_shape(T.zeros_like(x), (None, N))
        if not self.is_reference:
            outputs, _, (last,) = recur(step, items, None, [start])
            return outputs[0] + last
        first, state = step(items[0], (start,))
        return first + step(items[2], step(items[1], state)[1])[1][0]

    def scan(self, x, links, reading):
        def step(item, before, last, total):
            new = self.chain(last / 2 + T.tanh(item) * self.v, links) - before / 2
            return new, total + new.T @ item / N, new * T.cos(item)

        items, starts = T.stack([x, self.w, x.T]), T.stack([x / 2, x.T / 3])
        if self.is_reference:
            rows = [(starts[0],), (starts[1], x)]
            for time in range(3):
                rows.append(step(items[time], rows[-2][0], *rows[-1][:2]))
            results = list(map(T.stack, zip(*rows[2:], strict=True)))
        else:
            states = [{"initial": starts, "taps": [-2, -1]}, x, None]
            results = pytensor.scan(step, items, states, return_updates=False)
        return READINGS[reading](*results)

    def until(self, x, links, reading, taken):
        """It stops after `taken` of at most four steps. In any further step, the root would have no slope."""

        def step(item, before, last, left):
            new = self.chain(last / 2 + T.tanh(item) * self.v, links) - before * T.sqrt(left) / 4
            return new, left - 1, new * T.cos(item)

        items, starts = T.stack([x, self.w, x.T, -x]), T.stack([x / 2, x.T / 3])
        left = taken + T.sin(self.v[0]) / 4 - 0.5
        if self.is_reference:
            rows = [(starts[0],), (starts[1], left)]
            for time in range(min(taken, 4)):
                rows.append(step(items[time], rows[-2][0], *rows[-1][:2]))
            results = list(map(T.stack, zip(*rows[2:], strict=True)))
        else:
            states = [{"initial": starts, "taps": [-2, -1]}, left, None]
            results = pytensor.scan(
                lambda *given: (step(*given), until(given[-1] < 1)), items, states, return_updates=False
            )
        return STOPPED_READINGS[reading](*results)


STOPPED_READINGS = {
    "last": lambda states, left, collected: states[-1] + collected[-1] * left[-1],
    "first": lambda states, left, collected: states[0] * collected[0, ::-1],
    "sums": lambda states, left, collected: (states * left[:, None, None] + collected).mean(0) + left.prod(),
    "extremes": lambda states, left, collected: collected.max(0) + states.sum(1).min(0) + states.shape[0],
}
READINGS = {
    "last": lambda states, totals, collected: totals[-1],
    "all": lambda states, totals, collected: (states + totals + collected).mean(0),
    "past the ends": lambda states, totals, collected: collected[-6:].mean(0) + states[1:9][0],
    "first and last": lambda states, totals, collected: totals[0] * totals[-1] + collected[-1],
}
plain_links = st.tuples(st.sampled_from(list(LINKS)))
short_chains = st.lists(plain_links, min_size=1, max_size=2)
loops = st.one_of(
    st.tuples(st.just("cell"), short_chains),
    st.tuples(st.just("scan"), short_chains, st.sampled_from(list(READINGS))),
    st.tuples(st.just("until"), short_chains, st.sampled_from(list(STOPPED_READINGS)), st.integers(1, 5)),
)
blocks = st.tuples(st.just("recomputed"), st.lists(plain_links | loops, min_size=1, max_size=2))


def check(links, dtype, seed, has_nan):
    rng = np.random.default_rng(seed)
    arrays = [rng.normal(size=shape).astype(dtype) for shape in [(N, N), (N, N), (N,)]]
    if has_nan:
        arrays[0].flat[rng.integers(N * N)] = np.nan
    x = pytensor.shared(arrays[0], shape=(None, N))
    w, v = (pytensor.shared(array, shape=array.shape) for array in arrays[1:])
    rows = pytensor.shared(rng.integers(N, size=N))
    weights = rng.normal(size=(N, N)).astype(dtype)

    def with_gradients(y):
        return [y, *pytensor.grad((y * weights).sum(), [x, w, v], disconnected_inputs="ignore")]

    with float_type(dtype):
        expected = as_written(with_gradients(Builder(w, v, rows, is_reference=True).chain(x, links)))
        builder = Builder(w, v, rows, is_reference=False)
        y = builder.chain(x, links)
        by_hand = with_gradients(y)
        by_trainer = with_gradients(*before_grad(recomputing([y], builder.blocks)))
        with warnings.catch_warnings():
            if "until" in str(links):  # whose gradient runs in NumPy if it is taken by hand
                warnings.simplefilter("ignore", SlowPathWarning)
            by_function = function([], by_hand)()
        routes = {
            "predict": function([], [y])(),
            "function": by_function,
            "trainer": function([], by_trainer)(),
            "host": Graph([], by_hand).on_host([]),
        }
    for route, results in routes.items():
        for position, (found, wanted) in enumerate(zip(results, expected, strict=False)):
            try:
                assert_same(found, wanted, 2e-3 if dtype == "float32" else 1e-8, may_be_stabilised=position > 0)
            except AssertionError as error:
                error.add_note(f"By {route}, in {['the value', 'dx', 'dw', 'dv'][position]}.")
                raise


drawn = {
    "dtype": st.sampled_from(["float32", "float32", "float64"]),
    "seed": st.integers(0, 2**16),
    "has_nan": st.sampled_from([False, False, True]),
}


@law(8)
@given(links=st.lists(plain_links, min_size=3, max_size=6), **drawn)
def test_chains(links, dtype, seed, has_nan):
    check(links, dtype, seed, has_nan)


@law(4)
@given(before=st.lists(plain_links, max_size=1), middle=loops | blocks, after=short_chains, **drawn)
def test_loops_and_recomputed_blocks(before, middle, after, dtype, seed, has_nan):
    check([*before, middle, *after], dtype, seed, has_nan)


@pytest.mark.parametrize("case", [("sums", 2), *if_thorough(("last", 1), ("first", 5), ("extremes", 3))])
def test_a_scan_that_stops(case):
    check([("until", [(next(iter(LINKS)),)], *case)], "float64", 0, has_nan=False)
