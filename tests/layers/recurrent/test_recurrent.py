import pickle

import numpy as np
import pytensor
import pytensor.tensor as T
import pytest

from framework import Model, Sequential, function
from framework.layers import (
    GRU,
    LSTM,
    RNN,
    Bidirectional,
    Cell,
    Dense,
    Dropout,
    Embedding,
    GRUCell,
    LSTMCell,
    Recurrent,
    tied,
)

X = np.random.default_rng(0).normal(size=(4, 5, 3))
MASK = np.array([[1, 1, 1, 1, 1], [1, 1, 0, 0, 0], [0, 1, 0, 1, 1], [0, 0, 0, 0, 0]])
SEQUENCE = T.tensor3(dtype="float32", shape=(None, None, 3))


def wave(*shape):
    return np.sin(np.arange(np.prod(shape)) * 0.7 + len(shape) + shape[0]).reshape(shape)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


class Doubling(Cell):
    """Its output is no part of its state, and it takes a context."""

    def __init__(self):
        super().__init__(2)
        self.mix = Dense(2, "tanh", b=0.3)

    def forward(self, x, state, gain=2):
        h = self.mix(T.concatenate([x, state[0]], axis=1))
        return gain * h, (h,)


def rnn(p, x, h):
    h = np.tanh(x @ p["cell.W"] + h @ p["cell.U"] + p["cell.b"])
    return h, h


def gru(p, x, h):
    (xr, xz, xn), (hr, hz, hn) = np.split(x @ p["cell.W"] + p["cell.b"], 3), np.split(h @ p["cell.U"], 3)
    z = sigmoid(xz + hz)
    h = (1 - z) * np.tanh(xn + sigmoid(xr + hr) * (hn + p["cell.b_hidden"])) + z * h
    return h, h


def lstm(p, x, h, c):
    i, f, g, o = np.split(x @ p["cell.W"] + h @ p["cell.U"] + p["cell.b"], 4)
    c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
    return sigmoid(o) * np.tanh(c), sigmoid(o) * np.tanh(c), c


def doubling(p, x, h):
    h = np.tanh(np.concatenate([x, h]) @ p["cell.mix.W"] + p["cell.mix.b"])
    return 2 * h, h


KINDS = {
    "rnn": (lambda **options: RNN(2, b=wave(2), **options), rnn, 1),
    "gru": (lambda **options: GRU(2, b=wave(6), b_hidden=wave(2), **options), gru, 1),
    "lstm": (lambda **options: LSTM(2, b=wave(8), **options), lstm, 2),
    "own": (lambda **options: Recurrent(Doubling(), **options), doubling, 1),
}


def row_by_row(step, params, start, reverse):
    """Outputs, last outputs and final state, with the padding left out rather than masked."""
    outputs, last, final = np.zeros((4, 5, 2)), np.zeros((4, 2)), np.array(start)
    for row in range(4):
        for time in np.flatnonzero(MASK[row])[:: -1 if reverse else 1]:
            last[row], *final[:, row] = step(params, X[row, time], *final[:, row])
            outputs[row, time] = last[row]
    return outputs, last, final


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_outputs_and_state_follow_the_formulas(kind, reverse):
    make, step, parts = KINDS[kind]
    layer = make(return_sequences=True, return_state=True, reverse=reverse)
    start = np.random.default_rng(1).normal(size=(parts, 4, 2))
    start[:, 3] = 0
    x, mask, state = SEQUENCE.type(), T.lmatrix(), [T.fmatrix() for _ in range(parts)]
    sequences, *final = layer(x, mask, initial_state=state)
    last = Recurrent(layer.cell, reverse=reverse)(x, mask, initial_state=state)
    run = function([x, mask, *state], [sequences, last, T.stack(final)], allow_input_downcast=True)

    params = {path: param.get_value() for path, param in layer.named_params().items()}
    for got, expected in zip(run(X, MASK, *start), row_by_row(step, params, start, reverse), strict=True):
        assert got.dtype == "float32"
        np.testing.assert_allclose(got, expected, atol=1e-6)


def test_gate_order_matches_results_recorded_from_pytorch():
    layers = [
        LSTM(2, W=wave(3, 8), U=wave(2, 8), b=wave(8)),
        GRU(2, W=wave(3, 6), U=wave(2, 6), b=wave(6), b_hidden=wave(2)),
    ]
    recorded = [
        [[-0.33212956, -0.48358525], [-0.05993158, -0.11459303]],
        [[-0.0557292, -0.64977797], [-0.07671817, -0.64412321]],
    ]
    for layer, expected in zip(layers, recorded, strict=True):
        np.testing.assert_allclose(Sequential([layer], dtype="float64").predict(wave(2, 4, 3)), expected, atol=1e-8)


def test_more_padding_changes_neither_cost_nor_gradient():
    model = Sequential(
        [Bidirectional(LSTM(3, return_sequences=True)), GRU(2, return_sequences=True), Recurrent(Doubling())],
        dtype="float64",
    )
    x, mask = T.tensor3(dtype="float64", shape=(None, None, 3)), T.lmatrix()
    cost = T.sin(model(x, mask)).sum()
    run = function([x, mask], [cost, *pytensor.grad(cost, model.params)])
    wider = np.pad(MASK, [(0, 0), (1, 2)])
    padded = np.where(wider[..., None], np.pad(X, [(0, 0), (1, 2), (0, 0)]), np.nan)
    for short, long in zip(run(X, MASK), run(padded, wider), strict=True):
        assert np.abs(short).max() > 0
        np.testing.assert_allclose(long, short, rtol=1e-12)


def test_carrying_the_state_on_equals_one_pass_at_any_batch_size():
    class Stepper(Model):
        def __init__(self):
            super().__init__()
            self.lstm = LSTM(2, return_sequences=True, return_state=True)

        def forward(self, x, h, c):
            return self.lstm(x, initial_state=(h, c))

        def step(self, x, h, c):
            return self.lstm.cell(x, (h, c))[1]

    model, zeros = Stepper(), np.zeros((4, 2))
    whole = model.predict(X, zeros, zeros)[0]
    _, *state = model.predict(X[:1, :2], zeros[:1], zeros[:1])
    state = model.predict(X[:1, 2], *state, method="step")
    np.testing.assert_allclose(model.predict(X[:1, 3:], *state)[0], whole[:1, 3:], atol=1e-6)


def test_bidirectional_joins_two_directions_with_their_own_weights():
    layer = Bidirectional(RNN(2, return_sequences=True, return_state=True))
    start = np.random.default_rng(1).normal(size=(2, 4, 2)).astype("float32")
    output, *final = function([], list(layer(X.astype("float32"), MASK, initial_state=list(start))))()
    params = {path: param.get_value() for path, param in layer.named_params().items()}
    assert not np.allclose(params["forwards.cell.W"], params["backwards.cell.W"])
    for side, name in enumerate(["forwards", "backwards"]):
        own = {path.removeprefix(f"{name}."): value for path, value in params.items()}
        outputs, _, state = row_by_row(rnn, own, start[side : side + 1], reverse=bool(side))
        np.testing.assert_allclose(output[..., 2 * side : 2 * side + 2], outputs, atol=1e-6)
        np.testing.assert_allclose(final[side], state[0], atol=1e-6)


def test_a_context_and_a_learned_initial_state_get_their_gradients():
    layer, start, gain = Recurrent(Doubling()), pytensor.shared(np.ones((1, 2)), shape=(1, 2)), T.dscalar()
    Sequential([layer], dtype="float64")
    cost = layer(X, initial_state=start, context=[gain]).sum()
    run = function([gain], [cost, *pytensor.grad(cost, [gain, start])])
    value, d_gain, d_start = run(3.0)
    assert d_gain == pytest.approx(value / 3)
    start.set_value(np.array([[1 + 1e-6, 1]]))
    assert d_start[0, 0] == pytest.approx((run(3.0)[0] - value) / 1e-6, rel=1e-3)


def test_a_subclass_of_a_built_in_cell_runs_its_own_forward():
    class Negated(GRUCell):
        def forward(self, x, state):
            output, state = super().forward(x, state)
            return -output, state

    plain, negated = (Sequential([Recurrent(cell(2))]).predict(X) for cell in (GRUCell, Negated))
    np.testing.assert_allclose(negated, -plain, atol=1e-6)


def test_param_paths_survive_saving_and_pickling(tmp_path):
    def make(seed):
        return Sequential([Embedding(7, 3), Bidirectional(LSTM(2))], seed=seed)

    model, tokens = make(1), np.arange(20).reshape(4, 5) % 7
    expected = model.predict(tokens, MASK)
    cells = [f"layers.1.{side}.cell.{name}" for side in ("forwards", "backwards") for name in ("W", "U", "b")]
    assert list(model.named_params()) == ["layers.0.W", *cells]
    assert model.named_params()[cells[2]].get_value().tolist() == [0, 0, 1, 1, 0, 0, 0, 0]
    model.save(tmp_path / "m.safetensors")
    for twin in (make(2).load(tmp_path / "m.safetensors"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(twin.predict(tokens, MASK), expected)


class Custom(Cell):
    def __init__(self, step, *sizes):
        super().__init__(*sizes)
        self.step, self.noise = step, Dropout(0.5)

    def forward(self, x, state):
        return self.step(self, x, state)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: LSTM(0), "LSTM: units"),
        (lambda: Recurrent(LSTMCell), "instance of Cell"),
        (lambda: GRU(2)(T.lmatrix()), "Embedding"),
        (lambda: GRU(2)(SEQUENCE, T.tensor3()), r"mask of the shape \(batch, time\)"),
        (lambda: GRU(2)(X, MASK[:, :1]), r"\(4, 1\) and its input \(4, 5, 3\)"),
        (lambda: LSTM(2)(SEQUENCE, initial_state=T.matrix()), "state of 2 tensor.*initial_state has 1"),
        (lambda: GRU(2)(SEQUENCE, initial_state=np.zeros((4, 3))), r"\(None, 2\).*\(4, 3\)"),
        (lambda: Recurrent(Custom(lambda _, x, state: x, 3))(SEQUENCE), r"must return \(output, state\)"),
        (lambda: Recurrent(Custom(lambda _, x, state: (x, (x,)), 2))(SEQUENCE), "state that it returns"),
        (lambda: Recurrent(Custom(lambda _, x, state: (x, state)))(SEQUENCE), "has no state"),
        (lambda: Recurrent(Custom(lambda _, x, state: (x, (x,))))(SEQUENCE, initial_state=T.lmatrix()), "cut off"),
        (
            lambda: Recurrent(Custom(lambda cell, x, state: (cell.noise(x), state), 2)).trace(SEQUENCE, training=True),
            "draws noise inside",
        ),
        (lambda: Bidirectional(GRU(2), GRU(2)), "reverse=True in its second"),
        (lambda: Bidirectional(GRU(2), GRU(2, reverse=True, return_state=True)), "the same return_sequences"),
        (lambda: Bidirectional(RNN(2, W=tied(Dense(2)))), "Give the second layer yourself"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mistake()


@pytest.mark.parametrize("make", [GRU, RNN])
def test_sizes_that_disagree_only_at_run_time_are_not_broadcast(make):
    x, mask, h = SEQUENCE.type(), T.lmatrix(), T.fmatrix()
    run = function([x, mask, h], make(2)(x, mask, initial_state=h), allow_input_downcast=True)
    for arguments in [(MASK[:, :1], np.zeros((4, 2))), (MASK, np.zeros((1, 2)))]:
        with pytest.raises((ValueError, AssertionError), match=r"(?i)shape"):
            run(X, *arguments)


def test_a_bad_token_inside_a_step_is_named():
    cell = Custom(lambda cell, x, state: (cell.embed(x), state), 2)
    cell.embed = Embedding(3, 2)
    with pytest.raises(ValueError, match="token 7 in row 1"):
        Sequential([Recurrent(cell)]).predict(np.array([[0, 1, 2], [1, 7, 0]]))
