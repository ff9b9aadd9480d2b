"""Law 2: one row in gives one prediction out, whatever its neighbours, the batch's size or the padding."""

import numpy as np
import pytensor.tensor as T
import pytest
from hypothesis import assume, given, note
from hypothesis import strategies as st

from framework import Dataset, Ensemble, Layer, Sequential, function
from framework import layers as L
from framework.engine import Runner
from tests.effort import law
from tests.laws import stacks
from tests.laws.stacks import WIDTH, drawn, flag, pick

seeds = given(st.integers(0, 2**32))


def test_every_built_in_layer_is_in_the_draw():
    rng = np.random.default_rng(0)
    made = Sequential([layer for part in stacks.EVERY_PART for _ in range(12) for layer in part(rng)])
    exported = {item for item in map(vars(L).get, L.__all__) if isinstance(item, type) and issubclass(item, Layer)}
    assert exported - {type(layer) for layer in made.named_layers().values()} == {Layer, L.Cell}


@law(6)
@seeds
def test_padding_changes_no_prediction(seed):
    rng = np.random.default_rng(seed)
    has_tokens, at_the_start = rng.random() < 0.2, flag(rng)
    unmasked = pick(rng, [], [], [], [], stacks.CAUSAL, stacks.BLIND)
    parts = [*stacks.FEATURES, *stacks.NOISE, *stacks.SEQUENCES * 2, *stacks.RESAMPLING * 4]
    try:
        body = [*(drawn(rng, unmasked, most=1) if unmasked else []), *drawn(rng, parts, most=3)]
    except ValueError as error:  # a pool's margin is as large as its window
        assume("padding" not in str(error))
        raise
    body = [*(drawn(rng, stacks.TOKENS, most=1) if has_tokens else []), *body]
    model = Sequential([*stacks.nested(rng, body), *drawn(rng, stacks.SUMMARIES, most=1)], seed=seed)
    lengths = rng.permutation(np.repeat(rng.choice(np.arange(7, 15), 2, replace=False), 3))
    rows = [rng.integers(7, size=n) if has_tokens else rng.normal(size=(n, WIDTH)).astype("float32") for n in lengths]
    try:
        stacks.disturbed(model.build(rows[0][None]), rng)
        alone = np.concatenate([model.predict(row[None]) for row in rows])
    except ValueError as error:
        assume("does not fit" not in str(error))
        raise
    note(model.summary())

    filling = -100 if has_tokens else pick(rng, 0, 50, np.nan)
    x, mask = stacks.padded(rng, rows, filling, at_the_start=at_the_start)
    if unmasked is stacks.BLIND or (unmasked is stacks.CAUSAL and not mask[:, 0].all()):
        with pytest.raises(ValueError, match="would read the padding"):
            model.predict(x, mask)
        return
    try:
        predicted = model.predict(x, mask, batch_size=pick(rng, 2, 3, 256))
    except ValueError as error:
        # Upsampling cannot undo the move that a stride has made, and attention cannot align as many queries as keys.
        is_ambiguous = (at_the_start and "no longer line up" in str(error)) or "as long as its queries" in str(error)
        assume(not is_ambiguous)
        raise
    np.testing.assert_allclose(predicted, alone, rtol=2e-3, atol=2e-4, equal_nan=False)


@law(3)
@seeds
def test_the_padding_that_predict_adds_changes_no_prediction(seed):
    rng = np.random.default_rng(seed)
    parts = [*stacks.FEATURES, *stacks.SEQUENCES * 2, *stacks.CAUSAL * 2, *stacks.BLIND * 2]
    model = Sequential([*drawn(rng, parts, most=3), *drawn(rng, stacks.SUMMARIES, least=0, most=1)], seed=seed)
    stacks.disturbed(model.build(np.ones((1, 7, WIDTH), "float32")), rng)
    note(model.summary())
    x = rng.normal(size=(2, pick(rng, 1, WIDTH, 9, 32, 33), WIDTH)).astype("float32")
    symbolic = T.tensor(dtype="float32", shape=x.shape)
    as_written = function([symbolic], model.trace(symbolic).output)(x)
    np.testing.assert_allclose(model.predict(x), as_written, rtol=2e-3, atol=2e-4, equal_nan=False)


MIXING = [
    lambda x: x - x.mean(axis=0),
    lambda x: x[::-1] + x,
    lambda x: T.special.softmax(x @ x.T, axis=1) @ x,
    lambda x: T.cumsum(x, axis=0),
    lambda x: x + T.arange(x.shape[0])[:, None],
    lambda x: x / x.shape[0],
]


@law(4)
@seeds
def test_neither_the_other_rows_nor_the_size_of_a_batch_changes_a_prediction(seed):
    rng = np.random.default_rng(seed)
    features = [*stacks.FEATURES, *stacks.NOISE]
    shape, parts, summary = pick(
        rng,
        ((WIDTH,), [], []),
        ((5, WIDTH), [*features, *stacks.SEQUENCES * 2, *stacks.CAUSAL, *stacks.BLIND], stacks.SUMMARIES),
        ((6, 6, WIDTH), [*features, *stacks.IMAGES * 3, *stacks.AUGMENTATION], [lambda rng: [L.GlobalAveragePool()]]),
    )
    layers = [*drawn(rng, parts), *drawn(rng, summary, most=1)] if parts else []
    layers += drawn(rng, [*features, *stacks.ROWS * 2, *stacks.LEARNING_BY_NOISE])
    mixes = rng.random() < 0.3
    model = Sequential([*layers, *([L.Lambda(pick(rng, *MIXING))] if mixes else [])], seed=seed)
    if flag(rng):
        model = Ensemble([model, Sequential([L.Flatten(), L.Dense(WIDTH)]), model])
    x = rng.normal(size=(rng.integers(9, 20), *shape)).astype("float32")
    try:
        stacks.disturbed(model.build(x), rng)
    except ValueError as error:
        assume("end differently" not in str(error))
        raise
    note(model.summary())

    whole = model.predict(x, batch_size=len(x))
    batch_size, sizes, call = pick(rng, 1, 4, 7), [], Runner.__call__
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            Runner, "__call__", lambda self, arrays, *more: sizes.append(len(arrays[0])) or call(self, arrays, *more)
        )
        in_batches = model.predict(pick(rng, x, Dataset(x)), batch_size=batch_size)
    np.testing.assert_allclose(in_batches, whole, rtol=2e-3, atol=2e-4, equal_nan=False)
    assert max(sizes) == (len(x) if mixes else batch_size)  # or a large input would run out of memory
