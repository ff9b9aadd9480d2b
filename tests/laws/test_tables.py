"""Laws 2, 3 and 5 to 8 for tables. Each example is a table of mixed columns, in any format and spelling."""

import json
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer

from framework import Dataset, Sequential
from framework import layers as L
from tests.effort import law

# Not "Total": where a table's only numbers add up by chance, that row is rightly refused.
WORDS = ["red", "Esso", "dark blue", "Köln", 'say "a,b"', "x;y", "東京"]
PHRASES = ["Too late,", "not", "schön!", "bad; bad", '"LATE"', "at 10"]
DAY = pd.Timedelta(days=1)
FIRST_DAY = pd.Timestamp("2024-01-19")
COLUMNS = {
    "size": lambda rng, rows: rng.normal(0, 900, rows).round(1) + 0.05,
    "count": lambda rng, rows: rng.integers(-50, 50, rows),
    "time": lambda rng, rows: 1_700_000_000 + rng.integers(100, size=rows),
    "town": lambda rng, rows: rng.choice(WORDS, rows),
    "code": lambda rng, rows: rng.choice([7, 12, 5012345678900], rows),
    "note": lambda rng, rows: [" ".join(rng.choice(PHRASES, 3)) for _ in range(rows)],
    "is new": lambda rng, rows: rng.random(rows) < 0.5,
    # The first shows whether the day or the month comes first.
    "day": lambda rng, rows: FIRST_DAY + pd.to_timedelta([0, *rng.integers(400, size=rows - 1)], "D"),
    "wait": lambda rng, rows: pd.to_timedelta(rng.integers(1, 3000, rows), "min"),
}
DATES = ["%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d %b %Y", "%B %d, %Y", "%Y-%m-%dT%H:%M:%SZ"]
FORMATS = ["pandas", "objects", "nullable", "polars", "arrow", "csv", "csv.gz", "jsonl", "json", "parquet", "xlsx"]
READERS = {
    ".csv": Dataset.from_csv,
    ".gz": Dataset.from_csv,
    ".jsonl": Dataset.from_jsonl,
    ".json": Dataset.from_jsonl,
    ".parquet": Dataset.from_parquet,
    ".xlsx": Dataset.from_excel,
}
seeds = st.integers(0, 2**32 - 1)
fills = st.sampled_from(["mean", "flag", -1])
PREPARATIONS = [L.Standardize, L.MinMax, L.RobustScale, lambda: L.PiecewiseLinear(3), lambda: L.ZCA(0.1)]


@st.composite
def tables(draw, rows=16):
    """Inputs with gaps below their second row, and the target "y"."""
    rng = np.random.default_rng(draw(seeds))
    frame = pd.DataFrame(
        {name: COLUMNS[name](rng, rows) for name in rng.permutation(list(COLUMNS))[: rng.integers(1, 10)]}
    )
    for name in frame:
        if rng.random() < 0.5:
            frame[name] = frame[name].mask((rng.random(rows) < 0.3) & (np.arange(rows) > 1))
    return frame.assign(y=np.resize(["no", "yes"], rows))


def options_for(frame, missing):
    return {
        "target": "y",
        "missing": missing,
        "categorical": ["code"] * ("code" in frame),
        "text": ["note"] * ("note" in frame),
    }


def saved(frame, form, folder, rng):
    """The frame in this format, as a path or as another frame. `rng` chooses the spelling."""
    path = Path(folder) / f"table.{form}"
    match form:
        case "pandas":
            return frame
        case "objects":
            return frame.astype(object)
        case "nullable":
            return frame.convert_dtypes()
        case "polars":
            return pl.from_pandas(frame)
        case "arrow":
            return pa.Table.from_pandas(frame, preserve_index=False)
        case "parquet":
            frame.to_parquet(path, row_group_size=5)
        case "xlsx":
            # pandas would write a duration as a plain number.
            typed = frame.assign(wait=frame["wait"].astype(str)) if "wait" in frame else frame
            typed.to_excel(path, index=bool(rng.integers(2)), startrow=int(rng.integers(3)))
        case "json" | "jsonl":
            frame.to_json(
                path, orient="records", lines=form == "jsonl", date_format="iso", force_ascii=rng.random() < 0.5
            )
        case _:
            delimiter = str(rng.choice(list(",;\t|")))
            frame.to_csv(
                path,
                sep=delimiter,
                decimal="," if delimiter == ";" else ".",
                index=bool(rng.integers(2)),
                date_format=str(rng.choice(DATES)),
                na_rep=str(rng.choice(["", "NA", "null", "#N/A"])) if "code" not in frame else "",
                quoting=int(rng.integers(2)),
                lineterminator=str(rng.choice(["\n", "\r\n"])),
                encoding=str(rng.choice(["utf-8", "utf-8-sig", "utf-16"])),
            )
    return path


def read(source, **options):
    return (READERS[source.suffix] if isinstance(source, Path) else Dataset.from_frame)(source, **options)


def assert_same_features(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-6, strict=True)


def features_by_hand(frame):
    """What the manual says that the columns become, with means for gaps."""
    parts = []
    for name, column in frame.drop(columns="y").items():
        if name in ("town", "code"):
            words = column.map(lambda value: "" if pd.isna(value) else str(value).removesuffix(".0"))
            order = sorted(set(words), key=lambda word: (not word.isdigit(), int(word) if word.isdigit() else word))
            parts += [words == word for word in order]
            continue
        if name == "note":
            parts += list(tfidf_by_hand(column.fillna("")).T)
            continue
        if name in ("day", "time"):
            column = column - column.min()
        values = column / DAY if name in ("day", "wait") else column.astype(float)
        parts.append(values.fillna(values.mean()))
    return np.column_stack(parts).astype("float32")


def tfidf_by_hand(texts):
    counts = CountVectorizer(ngram_range=(1, 2), min_df=2).fit_transform(texts).toarray()
    commonest_first = np.argsort(-(counts > 0).sum(axis=0), kind="stable")
    return TfidfTransformer(sublinear_tf=True).fit_transform(counts[:, commonest_first]).toarray()


@law(40)
@given(tables(), st.sampled_from(FORMATS), seeds)
def test_every_format_gives_the_features_that_the_manual_describes(frame, form, seed):
    with tempfile.TemporaryDirectory() as folder:
        data = read(saved(frame, form, folder, np.random.default_rng(seed)), **options_for(frame, "mean"))
    assert_same_features(data["x"], features_by_hand(frame))
    assert data["y"].tolist() == (frame["y"] == "yes").tolist()


@law(40)
@given(tables(), fills, st.sampled_from(FORMATS), st.sampled_from(FORMATS), seeds)
def test_a_row_is_its_own_in_any_format_whatever_the_training_table_was_in(frame, missing, first, second, seed):
    rng = np.random.default_rng(seed)
    # With the first row, a later file can have its dates in an order of its own.
    rows = [0, *rng.choice(len(frame), rng.integers(3))] if "csv" in second else rng.choice(len(frame), 2)
    later = frame.iloc[rows, rng.permutation(frame.shape[1])].reset_index(drop=True).infer_objects()
    with tempfile.TemporaryDirectory() as folder:
        train = read(saved(frame, first, folder, rng), **options_for(frame, missing))
        data = read(saved(later, second, folder, rng), like=json.loads(json.dumps(train.schema)))
    assert_same_features(data["x"], train["x"][rows])


@law(5)
@given(tables(), fills, st.sampled_from(FORMATS), seeds)
def test_a_saved_model_and_its_onnx_file_predict_from_raw_columns_as_from_the_dataset(frame, missing, form, seed):
    def network():
        return Sequential([L.Standardize(), L.Dense(2)], seed=0)

    train, valid = Dataset.from_frame(frame, **options_for(frame, missing)).split(6, seed=None)
    model = network().prepare(train)
    expected = np.concatenate([model.predict(train), model.predict(valid)])
    inputs = frame.drop(columns="y")
    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder) / "model.safetensors")
        loaded = network().load(Path(folder) / "model.safetensors")
        predicted = loaded.predict(saved(frame, form, folder, np.random.default_rng(seed)))
        np.testing.assert_allclose(predicted, expected, atol=1e-4, rtol=1e-4)
        if "note" in frame:
            with pytest.raises(ValueError, match="'note' holds free text"):
                loaded.export_onnx(Path(folder) / "model.onnx", raw_columns=True)
            return
        loaded.export_onnx(Path(folder) / "model.onnx", raw_columns=True)
        session = onnxruntime.InferenceSession(Path(folder) / "model.onnx")
    for rows in (slice(None), slice(-1, None)):
        [served] = session.run(None, {name: as_onnx_input(column[rows]) for name, column in inputs.items()})
        np.testing.assert_allclose(served, expected[rows], atol=1e-4, rtol=1e-4)


def as_onnx_input(column):
    if column.name in ("town", "code"):
        return np.array(["" if pd.isna(value) else f" {value}".upper() for value in column], object)
    if column.name in ("day", "wait"):
        column = (column - pd.Timestamp(0) if column.name == "day" else column) / pd.Timedelta(seconds=1)
    return column.to_numpy(float)


@law(20)
@given(tables(), fills, st.sampled_from([None, 2]), st.booleans(), seeds)
def test_weights_are_repeats_in_a_table(frame, missing, most, is_column, seed):
    weights = np.append(1, np.random.default_rng(seed).integers(4, size=len(frame) - 1))
    rows = np.repeat(np.arange(len(frame)), weights)
    options = options_for(frame, missing) | ({"max_categories": most} if most else {})
    if is_column:
        weighted = Dataset.from_frame(frame.assign(weights=weights), separate=["weights"], **options)
    else:
        weighted = Dataset.from_frame(frame, weights=weights, **options)
    assert_same_features(weighted["x"][rows], Dataset.from_frame(frame.iloc[rows], **options)["x"])


@law(25)
@given(st.sampled_from(PREPARATIONS), st.sampled_from([(3,), (2, 3)]), st.booleans(), seeds)
def test_weights_are_repeats_in_a_preparation_layer(make, shape, is_in_model, seed):
    def state(data):
        layer = make()
        Sequential([layer]).prepare(data) if is_in_model else layer.fit(data)
        return {name: value.get_value() for name, value in vars(layer).items() if hasattr(value, "get_value")}

    rng = np.random.default_rng(seed)
    x = rng.normal(size=(12, *shape)).round(1)
    weights = np.append([1, 2], rng.integers(4, size=10))
    x[weights == 0] = rng.choice([np.nan, 1e9 + 0.5])
    expected = state(Dataset(np.repeat(x, weights, axis=0)))
    assert "count" in expected
    for name, value in state(Dataset({"x": x, "weights": weights})).items():
        np.testing.assert_allclose(value, expected[name], rtol=1e-4, atol=1e-5, err_msg=name)


@law(20)
@given(tables(), fills, st.sampled_from([None, 2]), st.booleans(), seeds)
def test_held_out_rows_leave_no_trace(frame, missing, most, in_folds, seed):
    options = options_for(frame, missing) | ({"max_categories": most} if most else {})
    whole = Dataset.from_frame(frame.assign(row=range(len(frame))), separate=["row"], **options)
    for train, valid in whole.folds(3, seed=seed) if in_folds else [whole.split(0.25, seed=seed)]:
        part = frame.iloc[train["row"]]
        if part.isna().all().any():
            continue  # By itself, such a column would be of no kind.
        alone = Dataset.from_frame(part, **options)
        held_out = Dataset.from_frame(frame.iloc[valid["row"]].drop(columns="y"), like=alone, unknown="ignore")
        assert_same_features(train["x"], alone["x"])
        assert_same_features(valid["x"], held_out["x"])


@law(20)
@given(st.floats(0, 13), st.sampled_from([-1, 1]), st.sampled_from([0.25, 1, 60]), st.sampled_from(FORMATS), seeds)
def test_an_offset_loses_nothing_in_a_column_or_a_target(digits, sign, step, form, seed):
    rng = np.random.default_rng(seed)
    values = step * rng.permutation(40).astype(float)
    shifted = sign * round(10**digits) + values
    frame = pd.DataFrame({"a": shifted, "y": shifted})
    with tempfile.TemporaryDirectory() as folder:
        train, valid = read(saved(frame, form, folder, rng), target="y").split(10, seed=None)
    for field in ("x", "y"):
        kept = np.concatenate([train[field], valid[field]]).ravel().astype(float)
        np.testing.assert_allclose(kept - kept[0], values - values[0], atol=0.02 * step)


@law(25)
@given(st.floats(0, 12), st.sampled_from(PREPARATIONS), st.sampled_from(["float32", "float64"]), seeds)
def test_a_preparation_layer_keeps_what_an_offset_would_hide_or_refuses_it(digits, make, dtype, seed):
    x = np.random.default_rng(seed).normal(size=(20, 2))
    shifted = x + 10**digits
    try:
        Sequential([make()], dtype=dtype).prepare(shifted)
    except ValueError as error:
        assert dtype == "float32" and digits > 3 and "dtype='float64'" in str(error)
    else:
        assert abs(shifted.astype(dtype) - shifted).max() < 0.01
