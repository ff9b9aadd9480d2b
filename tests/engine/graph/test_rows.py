"""Where the proof says that rows stay apart, further rows change nothing."""

import numpy as np
import pytensor
import pytensor.tensor as T
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytensor.compile import Mode
from pytensor.raise_op import Assert

from framework.engine.graph.rows import stay_apart
from framework.engine.internals import conditionals

W = np.sin(np.arange(16.0)).reshape(4, 4)
# Each takes (n, 4, 4) to the same.
APART = {
    "elementwise": lambda x: T.tanh(x) * W,
    "product": lambda x: x @ W,
    "product of rows": lambda x: x @ x.mT,
    "as one matrix": lambda x: T.dot(x.reshape((-1, 4)), W).reshape((x.shape[0], 4, 4)),
    "time first": lambda x: T.dot(x.swapaxes(0, 1).reshape((-1, 4)), W).reshape((4, -1, 4)).swapaxes(0, 1),
    "flattened": lambda x: x.flatten(2)[:, ::-1].reshape(x.shape),
    "centred": lambda x: x - x.mean(axis=(1, 2), keepdims=True),
    "softmax": lambda x: T.special.softmax(x, axis=-1),
    "joined": lambda x: T.concatenate([x[:, 2:], T.zeros((x.shape[0], 2, 4))], axis=1),
    "split": lambda x: T.concatenate(T.split(x, [1, 3], n_splits=2, axis=2)[::-1], axis=-1),
    "picked": lambda x: x[:, np.array([0, 0, 3, 1])],
    "table": lambda x: T.constant(W)[x.argmax(axis=-1)],
    "running sum": lambda x: T.cumsum(x, axis=-1),
    "checked": lambda x: Assert()(x, T.all(x < np.inf)),
    "own entries": lambda x: x + x[T.arange(x.shape[0]), x[:, 0].argmax(axis=-1)][:, None],
    "taken along": lambda x: T.take_along_axis(x, x.argsort(axis=-1), axis=-1),
    "sorted within": lambda x: T.sort(x, axis=1),
    "written": lambda x: T.zeros_like(x)[:, :2].set(x[:, 2:])[:, 0, 0].inc(1),
    "one-hot": lambda x: T.zeros(x.shape)[T.arange(x.shape[0]), x[:, 0].argmax(axis=-1)].set(1),
    "padded": lambda x: T.pad(x, ((0, 0), (1, 0), (0, 0)))[:, :4],
    "rolled within": lambda x: T.roll(x, 1, axis=1),
    "tiled": lambda x: T.tile(x[:, :2], (1, 2, 1)) + T.repeat(x[..., :2], 2, axis=2),
    "repeated unevenly": lambda x: T.repeat(x, np.array([2, 0, 1, 1]), axis=2),
    "variance": lambda x: x / x.std(axis=1, ddof=1, keepdims=True),
    "einsum": lambda x: T.einsum("bij,bjk,kl->bil", x, x, W),
    "tensordot": lambda x: T.tensordot(x, W, axes=[[1], [0]]),
    "as columns": lambda x: T.dot(np.kron(W, W), x.flatten(2).T).T.reshape(x.shape),
    "solved": lambda x: T.linalg.solve(np.eye(16) * 2, x.flatten(2).T).T.reshape(x.shape),
    "by its own width": lambda x: x.reshape((x.shape[0], x.size // x.shape[0])).reshape((-1, *x.shape[1:])),
    "diagonal": lambda x: x + T.diagonal(x, axis1=1, axis2=2)[:, None],
    "binned": lambda x: x + T.searchsorted(np.arange(3.0), x),
    "joined axes": lambda x: T.join_dims(x[:, None], 1, 2),
    "chosen": lambda x: conditionals.ifelse(T.constant(1), x, 2 * x),
    "scanned": lambda x: scanned(lambda item, h: T.tanh(item + h @ W), x.swapaxes(0, 1)).swapaxes(0, 1),
}
MIXED = {
    "mean": lambda x: x - x.mean(axis=0),
    "greatest": lambda x: x / x.max(),
    "count": lambda x: x / x.shape[0],
    "size": lambda x: x * x.size,
    "reversed": lambda x: x[::-1],
    "last": lambda x: x + x[-1],
    "softmax of rows": lambda x: T.special.softmax(x, axis=0),
    "pairs": lambda x: (x.flatten(2) @ x.flatten(2).T @ x.flatten(2)).reshape(x.shape),
    "rolled": lambda x: T.concatenate([x[-1:], x[:-1]]),
    "reshaped across": lambda x: x.reshape((4, -1, 4)).swapaxes(0, 1),
    "reshaped late": lambda x: x.swapaxes(0, 1).reshape((-1, 4)).reshape((x.shape[0], 4, 4)),
    "sorted": lambda x: T.sort(x, axis=0),
    "sliced by count": lambda x: x + x[:, : x.shape[0]].sum(axis=1, keepdims=True),
    "doubled": lambda x: T.concatenate([x, x])[1 : x.shape[0] + 1],
    "counted ones": lambda x: x * T.ones(x.shape[0]).sum(),
    "other rows": lambda x: x[x[:, 0, 0].argsort()[::-1]],
    "all rows": lambda x: x * T.all(abs(x) < 8),
    "scanned over rows": lambda x: scanned(lambda item, h: item + h, x[::-1]),
    "scanned means": lambda x: scanned(lambda item, h: item + h.mean(axis=0), x.swapaxes(0, 1)).swapaxes(0, 1),
    "next rows": lambda x: x[(T.arange(x.shape[0]) + 1) % x.shape[0]],
    "written by others": lambda x: T.zeros_like(x)[x[:, 0].argmax(axis=-1) % 2].inc(x),
    "einsum of rows": lambda x: T.einsum("bij,cjk->bik", x, x),
    "variance of rows": lambda x: x / x.std(axis=0, ddof=1),
    "padded rows": lambda x: T.pad(x, ((0, 1), (0, 0), (0, 0)))[1:],
}


def scanned(step, sequence):
    return pytensor.scan(step, sequence, T.zeros_like(sequence[0]), return_updates=False)


def batch():
    return T.dtensor3(shape=(None, 4, 4))


def is_changed_by_padding(x, y):
    with pytensor.config.change_flags(cxx="", mode="FAST_COMPILE"):
        run = pytensor.function([x], y, mode=Mode("py", None))
    rows = np.random.default_rng(0).normal(size=(8, 4, 4)) * np.arange(1, 9)[:, None, None]
    with pytensor.config.change_flags(cxx="", mode="FAST_COMPILE"):  # an Op's own graph is compiled at its first call
        return not np.allclose(run(rows[:3]), run(rows)[:3], rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("name", [*APART, *MIXED])
def test_the_proof_agrees_with_the_numbers(name):
    x = batch()
    y = (APART | MIXED)[name](x)
    assert stay_apart([x], [y]) == (name in APART) != is_changed_by_padding(x, y)


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(st.lists(st.sampled_from([*APART, *APART, *MIXED]), min_size=2, max_size=4))
def test_a_chain_is_apart_only_if_each_link_is(names):
    x = y = batch()
    for name in names:
        y = (APART | MIXED)[name](T.specify_shape(y, (None, 4, 4)))
    assert stay_apart([x], [y]) == (set(names) <= set(APART))


@pytest.mark.parametrize(
    "output",
    [
        lambda x: x + np.ones((3, 4, 4)),
        lambda x: T.specify_shape(x, (3, 4, 4)),
        lambda x: x.reshape((-1, 4)),
        lambda x: x.swapaxes(0, 1),
        lambda x: x.reshape((-1, 32)),
        lambda x: T.constant(W),
        lambda x: T.cumsum(x, axis=0),
        lambda x: x + T.arange(x.shape[0])[:, None, None],
        lambda x: x + x[0],
    ],
)
def test_an_output_needs_one_row_for_each_of_any_number_of_rows(output):
    x = batch()
    assert not stay_apart([x], [output(x)])
