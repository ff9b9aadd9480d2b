import numpy as np
import pytensor
import pytensor.tensor as T
import pytest

from framework import Dataset, Sequential, Trainer, function
from framework.costs import cross_entropy
from framework.layers import Dense, Embedding, Flatten
from framework.optimizers import SGD, AdaGrad, Adam, RMSprop

TABLE = np.random.default_rng(0).normal(size=(9, 3))


def step_of(optimizer, cost):
    table, numbers = pytensor.shared(TABLE.copy(), name="table"), T.lvector()
    return table, function([numbers], updates=optimizer.updates([table], T.grad(cost(table, numbers), [table])))


@pytest.mark.parametrize("l2", [0, 0.1])
def test_adam_moves_only_the_rows_that_were_read(l2):
    optimizer = Adam(0.1, rows_only=True, weight_decay=0.5, l2=l2 or None)
    table, step = step_of(optimizer, lambda table, numbers: T.sin(table[numbers]).sum() + table[numbers[:1] + 1].sum())
    w, m, v = TABLE.copy(), np.zeros_like(TABLE), np.zeros_like(TABLE)
    for t, numbers in enumerate([[1, 4, 4, 1], [4, -1, 8, 0], [5, 5, 5, 1]], 1):
        step(numbers)
        grad = 2 * l2 * w
        np.add.at(grad, numbers, np.cos(w[numbers]))
        grad[numbers[0] + 1] += 1
        read = np.unique(np.mod([*numbers, numbers[0] + 1], 9))
        m[read], v[read] = (0.9 * m + 0.1 * grad)[read], (0.999 * v + 0.001 * grad**2)[read]
        w[read] -= 0.1 * (m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.999**t)) + 1e-8) + 0.5 * w)[read]
    np.testing.assert_allclose(table.get_value(), w, rtol=1e-9)
    np.testing.assert_allclose(optimizer.named_state()["table.m"].get_value(), m, rtol=1e-9)
    np.testing.assert_array_equal(table.get_value()[[3, 7]], TABLE[[3, 7]])


def test_without_state_a_trainer_ends_where_dense_updates_do():
    rng = np.random.default_rng(0)
    data = Dataset(rng.integers(200, size=(64, 5)), rng.integers(3, size=64))

    def trained(optimizer):
        model = Sequential([Embedding(200, 19), Flatten(), Dense(3)])
        Trainer(model, data, cost=cross_entropy, optimizer=optimizer, batch_size=16, epochs=2, progress=False).run()
        return model.params[0].get_value()

    np.testing.assert_allclose(trained(SGD(0.5, rows_only=True)), trained(SGD(0.5)), atol=1e-6)


@pytest.mark.parametrize(
    ("options", "is_tied", "message"),
    [
        ({}, True, "no param is read only by row"),
        ({"accumulate": 2}, False, "accumulated"),
        ({"max_norm": 1}, False, "max_norm"),
    ],
)
def test_what_cannot_be_done_by_rows_is_refused(options, is_tied, message):
    with pytest.raises(ValueError, match=message):
        step_of(
            Adam(rows_only=True, **options),
            lambda table, numbers: (table[numbers] @ (table.T if is_tied else TABLE.T)).sum(),
        )


@pytest.mark.parametrize("kind", [AdaGrad, RMSprop, Adam])
def test_a_row_that_is_read_several_times_counts_once(kind):
    def trained(rows_only):
        table, step = step_of(kind(0.1, rows_only=rows_only), lambda table, numbers: T.sin(table[numbers]).sum())
        for _ in range(3):
            step([1, 1, 1, 2])
        return table.get_value()

    np.testing.assert_allclose(trained(True), trained(False), atol=1e-12)
