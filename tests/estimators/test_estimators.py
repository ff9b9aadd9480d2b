"""What the estimators take, learn and export."""

import itertools
import pickle
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

from framework import Sequential
from framework.estimators import NetClassifier, NetRegressor, estimators, training
from framework.estimators.rows import fold_weights, merged
from framework.layers import Dense


def shop(rows, seed):
    """A raw table, and a price to which each kind of column adds a term of its own."""
    rng = np.random.default_rng(seed)
    size, colour, is_new = rng.lognormal(size=rows), rng.choice(["red", "blue", None], rows), rng.random(rows) < 0.5
    day = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(700, size=rows), "D")
    weight = np.where(rng.random(rows) < 0.3, np.nan, rng.random(rows))
    frame = pd.DataFrame({"size": size, "colour": colour, "is new": is_new, "day": day, "weight": weight})
    return frame, np.sin(2 * np.log(size)) + (colour == "red") + is_new + (day.day_of_week >= 5) + np.isnan(weight)


TRAIN, PRICES = shop(1000, seed=0)
NEW, NEW_PRICES = shop(100, seed=1)


def labels(prices):
    return np.where(prices > 1.5, "dear", "cheap")


def serve(path, inputs):
    return onnxruntime.InferenceSession(path).run(None, inputs)


def raw_columns(frame):
    return {
        **{name: frame[name].to_numpy(float) for name in ("size", "is new", "weight")},
        "colour": frame["colour"].fillna("").to_numpy(object),
        "day": ((frame["day"] - pd.Timestamp(0)) / pd.Timedelta(seconds=1)).to_numpy(),
    }


@pytest.fixture(scope="module")
def classifier():
    return NetClassifier(epochs=6, random_state=0).fit(TRAIN, pd.Series(labels(PRICES), dtype="category"))


def test_a_regressor_learns_several_targets_from_every_kind_of_column(tmp_path):
    net = NetRegressor(epochs=10, random_state=0).fit(TRAIN, np.column_stack([PRICES, 5e4 - 1e3 * PRICES]))
    predicted = net.predict(NEW)
    errors = (predicted - np.column_stack([NEW_PRICES, 5e4 - 1e3 * NEW_PRICES])) / [1, 1e3]
    assert np.sqrt(np.mean(errors**2, axis=0)).max() < 0.25  # Without any one column it would be over 0.45.
    net.export_onnx(tmp_path / "net.onnx")
    np.testing.assert_allclose(serve(tmp_path / "net.onnx", raw_columns(NEW))[0], predicted, rtol=1e-5, atol=1e-4)


def test_a_classifier_gives_labels_by_name_and_exports_them(classifier, tmp_path):
    assert classifier.score(NEW, labels(NEW_PRICES)) > 0.85
    classifier.export_onnx(tmp_path / "net.onnx")
    served_labels, probabilities = serve(tmp_path / "net.onnx", raw_columns(NEW))
    assert served_labels.tolist() == classifier.predict(NEW).tolist()
    np.testing.assert_allclose(probabilities, classifier.predict_proba(NEW), atol=1e-4)


def test_the_fitted_model_predicts_as_the_estimator_does(classifier):
    np.testing.assert_allclose(classifier.model_.predict_proba(NEW), classifier.predict_proba(NEW), atol=1e-5)


def test_a_fit_repeats_exactly_from_polars_and_in_another_order():
    def fitted(frame, prices, seed):
        return NetRegressor(members=2, hidden=(), epochs=2, random_state=seed).fit(frame, prices)

    first = fitted(TRAIN, PRICES, 0).predict(NEW)
    assert np.array_equal(fitted(pl.from_pandas(TRAIN[::-1]), PRICES[::-1], 0).predict(pl.from_pandas(NEW)), first)
    assert not np.array_equal(fitted(TRAIN, PRICES, 1).predict(NEW), first)


def test_columns_are_matched_by_name_after_pickling(classifier):
    loaded = pickle.loads(pickle.dumps(classifier))
    assert np.array_equal(loaded.predict_proba(NEW.iloc[:, ::-1].assign(id="a")), classifier.predict_proba(NEW))
    with pytest.raises(ValueError, match="lacks the column 'day'"):
        loaded.predict(NEW.drop(columns="day"))
    assert np.array_equal(*(loaded.predict_proba(NEW.assign(colour=unseen)) for unseen in ("pink", "grey")))
    with pytest.warns(UserWarning, match="feature names"):  # scikit-learn's own
        assert np.array_equal(loaded.predict_proba(NEW.to_numpy()), classifier.predict_proba(NEW))


def test_a_row_of_gaps_keeps_its_place(classifier):
    gappy = NEW.reindex([-1, *NEW.index[1:]])
    assert np.array_equal(classifier.predict_proba(gappy)[1:], classifier.predict_proba(NEW)[1:])


def test_a_users_model_is_copied_and_trained_on_a_sparse_matrix(tmp_path):
    x = sparse.random_array((400, 4), density=0.5, rng=0, format="csr", dtype="float32")
    y = (x @ np.array([1, -1, 0, 0]) > 0.1).astype(int)
    model = Sequential([Dense(1)])
    net = NetClassifier(model=model, learning_rate=0.1, epochs=12, random_state=0).fit(x, y)
    assert net.score(x, y) > 0.9
    assert not hasattr(model.layers[0], "W")
    net.export_onnx(tmp_path / "net.onnx")
    assert serve(tmp_path / "net.onnx", {"x": x.toarray()})[0].tolist() == net.predict(x).tolist()


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, pd.DataFrame])
def test_unix_times_are_kept_apart_as_columns_and_as_targets(form, tmp_path):
    seconds = np.arange(100.0)[:, None]
    small = {"members": 2, "hidden": (), "epochs": 4, "random_state": 0}
    expected = NetRegressor(**small).fit(form(seconds), 50 - seconds[:, 0] / 2).predict(form(seconds))
    assert np.ptp(expected) > 10
    x = form(1.7e9 + seconds)
    net = pickle.loads(pickle.dumps(NetRegressor(**small).fit(x, 1.6e9 + 50 - seconds[:, 0] / 2)))
    np.testing.assert_allclose(net.predict(x) - 1.6e9, expected, atol=1e-3)
    net.export_onnx(tmp_path / "net.onnx")
    inputs = {"0": 1.7e9 + seconds[:, 0]} if form is pd.DataFrame else {"x": 1.7e9 + seconds}
    np.testing.assert_allclose(serve(tmp_path / "net.onnx", inputs)[0][:, 0] - 1.6e9, expected, atol=1e-3)


def test_a_frames_weights_are_repeats_in_all_that_is_fitted():
    frame = TRAIN[:200].assign(colour=["pink", *TRAIN["colour"][1:200]])
    weights = np.arange(200) % 3
    repeated = np.repeat(np.arange(200), weights)
    net = NetRegressor(members=2, hidden=(), epochs=2, random_state=0)
    expected = net.fit(frame.iloc[repeated], PRICES[repeated]).predict(NEW)
    np.testing.assert_allclose(net.fit(frame, PRICES[:200], weights).predict(NEW), expected, atol=1e-5)
    np.testing.assert_allclose(net.model_.targets.offset.get_value(), PRICES[repeated].mean(), rtol=1e-6)


def test_weights_decide_between_rows_that_disagree():
    x, y = np.array([[0.0], [0], [1], [1]]), np.array([0.0, 1, 0, 1])
    net = NetRegressor(hidden=(), random_state=0).fit(x, y, sample_weight=[90, 10, 30, 70])
    np.testing.assert_allclose(net.predict([[0], [1]]), [0.1, 0.7], atol=0.03)


def test_equal_weights_that_add_up_to_one_are_no_weights():
    x, y = np.repeat([[0.0], [1]], 32, axis=0), np.repeat([0.0, 1], 32)
    net = NetRegressor(members=2, hidden=(), epochs=4, random_state=0)
    assert np.array_equal(net.fit(x, y, np.full(64, 1 / 64)).predict(x), net.fit(x, y).predict(x))


@pytest.mark.parametrize(("class_weight", "expected"), [("balanced", [7 / 34, 0.7]), ({"b": 2}, [2 / 11, 2 / 3])])
def test_class_weights_move_the_probabilities_as_repeats_would(class_weight, expected):
    x, y = np.array([[0.0], [0], [1], [1]]), ["a", "b", "a", "b"]
    net = NetClassifier(hidden=(), class_weight=class_weight, random_state=0).fit(x, y, [90, 10, 50, 50])
    np.testing.assert_allclose(net.predict_proba([[0], [1]])[:, 1], expected, atol=0.03)


def test_several_labels_to_a_row_are_learned_and_exported(tmp_path):
    def tags(frame):
        return np.column_stack([frame["is new"], frame["colour"] == "red", frame["size"] > 1]).astype("int8")

    net = NetClassifier(hidden=(), epochs=8, learning_rate=0.05, random_state=0).fit(TRAIN, tags(TRAIN))
    assert net.predict(NEW).dtype == "int8"
    assert net.score(NEW, tags(NEW)) > 0.9
    net.export_onnx(tmp_path / "net.onnx")
    np.testing.assert_allclose(serve(tmp_path / "net.onnx", raw_columns(NEW))[0], net.predict_proba(NEW), atol=1e-4)


def test_validation_rows_choose_the_epoch_and_teach_nothing():
    def predicted(epochs, valid_prices):
        net = NetRegressor(members=2, hidden=(), epochs=epochs, learning_rate=0.01, random_state=0)
        return net.fit(TRAIN, PRICES, X_val=NEW.assign(colour="pink"), y_val=valid_prices).predict(NEW)

    assert np.array_equal(predicted(1, NEW_PRICES), predicted(1, -NEW_PRICES))
    # Where they contradict the training rows, the first epoch is the best.
    contrary = 2 * PRICES.mean() - NEW_PRICES
    assert np.std(predicted(8, NEW_PRICES) - NEW_PRICES) < 0.8 * np.std(predicted(8, contrary) - NEW_PRICES)


def test_a_limit_on_the_time_ends_a_fit_with_a_trained_model(monkeypatch, capsys):
    clock = itertools.count()  # A second passes each time that it is read.
    for module in (estimators, training):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=clock.__next__))
    net = NetRegressor(members=2, hidden=(), epochs=10**6, max_seconds=25, progress=False, random_state=0)
    assert net.fit(TRAIN, PRICES).score(NEW, NEW_PRICES) > 0.7
    assert next(clock) == 26
    assert capsys.readouterr() == ("", "")


def test_large_weights_put_no_row_in_two_folds_unless_it_is_a_cell_of_a_cross_table():
    def most_folds_of_a_row(x):
        rows = merged(x, np.arange(60.0)[:, None], np.full(60, 100.0))
        return np.count_nonzero(fold_weights(rows, 4, np.random.default_rng(0)), axis=1).max()

    assert most_folds_of_a_row(np.random.default_rng(0).integers(30, size=(60, 3)).astype(float)) == 1
    assert most_folds_of_a_row(np.column_stack([np.eye(30).repeat(2, axis=0), np.resize([1, 2], 60)])) == 4


def test_equal_inputs_stay_in_one_fold_and_folds_have_classes_alike():
    x, y = np.arange(400.0).repeat(3)[:, None], np.arange(400).repeat(3) < 40
    rows = merged(x, np.column_stack([y, ~y]), np.ones(1200))
    folds = fold_weights(rows, 4, np.random.default_rng(0))
    assert np.sort(folds, axis=1).tolist() == [[0, 0, 0, 3]] * 400
    assert (rows.y.T @ folds).tolist() == [[30] * 4, [270] * 4]


@pytest.mark.parametrize(
    ("options", "given", "message"),
    [
        ({}, {"y": ["a", None, "b"]}, "no label in row 1"),
        ({}, {"y": ["a", "a", "a"]}, "only one class, 'a'"),
        ({}, {"sample_weight": [1, 1, -1]}, "negative in row 2"),
        ({}, {"X": pd.DataFrame({"a": [1, np.inf, 2]})}, "row 1, column 'a'"),
        ({}, {"X": pd.DataFrame({"a": [{}, {}, {"b": 1}]})}, r"column 'a' holds .* leave it out\.$"),
        ({}, {"y": [[0, 1], [1, 2], [0, 0]]}, "only 0 and 1, but row 1 has 2"),
        ({}, {"y": [["a"], ["a", "b"], []]}, "MultiLabelBinarizer"),
        ({}, {"X_val": np.eye(3)}, "X_val and y_val go together"),
        ({}, {"X_val": np.eye(3), "y_val": ["a", "c", "b"]}, "label 'c' in row 1"),
        ({}, {"X_val": np.eye(2), "y_val": ["a", "b"]}, "has 2 features"),
        ({"class_weight": {"B": 2}}, {}, "names 'B', which is not among the classes"),
        ({"class_weight": {"b": -2}}, {}, "from 0 up"),
        ({"max_seconds": 0}, {}, "max_seconds == 0"),
        ({"hidden": 64}, {}, "list of widths"),
        ({"epochs": 0}, {}, "epochs == 0"),
        ({"categorical": ["a"]}, {}, "X is no frame"),
        ({"model": Sequential([Dense(5)])}, {}, r"one tensor of \(rows, 2\)"),
    ],
)
def test_bad_input_is_named(options, given, message):
    with pytest.raises((TypeError, ValueError), match=message):
        NetClassifier(**options).fit(**{"X": np.eye(3), "y": ["a", "b", "a"]} | given)
