"""A known table, saved in the ways that people and programs save one, is read back equal."""

import bz2
import csv
import gzip
import io
import lzma

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from framework import Dataset
from framework.datasets.tables import csv_file, table
from framework.datasets.tables import text as text_file

TOWNS, KINDS = ["Köln", "New York", 'O"Fallon', "Zürich; ZH"], ["ash", "elm", "oak"]
DATE_FORMS = {"%d-%b-%Y": False, "%B %d, %Y": False}
DATE_FORMS |= {"%Y-%m-%d": False, "%Y/%m/%d": False, "%d.%m.%Y": False, "%Y-%m-%dT%H:%M:%SZ": False, "%m/%d/%Y": True}
OPTIONS = {"target": "kind", "separate": ["id"], "categorical": ["grade"], "missing": -1}
pytestmark = pytest.mark.filterwarnings("ignore:.*(read as cp1252|row of totals, and was left out|is empty, and was)")


@pytest.fixture(autouse=True)
def several_chunks(monkeypatch):
    monkeypatch.setattr(text_file, "_BLOCK_CHARACTERS", 500)
    monkeypatch.setattr(csv_file, "_LEAST_BLOCK_ROWS", 1)
    monkeypatch.setattr(table, "_CHUNK_CELLS", 1)
    monkeypatch.setattr(table, "_LEAST_ROWS", 7)


def known_table(rng, rows=12):
    """A frame, and the fields that it stands for."""
    cycle, days = np.arange(rows), np.append(0, rng.integers(900, size=rows - 1))
    mass = np.append([1234.5, np.nan], rng.integers(-4000, 40000, rows - 2) / 8)
    ids = rng.integers(2**62, size=rows)
    frame = pd.DataFrame(
        {
            "town": np.array(TOWNS)[cycle % 4],
            "mass": mass,
            "day": pd.Timestamp("2023-12-30") + pd.to_timedelta(days, "D"),
            "grade": cycle % 2 + 1,
            "id": ids,
            "kind": np.array(KINDS)[cycle % 3],
        }
    )
    x = np.column_stack([np.eye(4)[cycle % 4], np.nan_to_num(mass, nan=-1), days, np.eye(2)[cycle % 2]])
    return frame, {"x": x.astype("float32"), "id": ids, "y": cycle % 3}


def assert_holds(data, fields):
    assert list(data.fields) == list(fields)
    for name, values in fields.items():
        np.testing.assert_array_equal(data[name], values, strict=True)


def save_as_text(path, frame, rng, date_form, code_form="{}"):
    def pick(*choices):
        return choices[rng.integers(len(choices))]

    delimiter, decimal, gap = pick(",", ";", "\t", "|", " "), pick(".", ","), pick("", "NA", "NaN", "#N/A")
    grouping = pick("", "", "'", "\u00a0", {".": ",", ",": "."}[decimal])
    marks = str.maketrans({".": decimal, ",": grouping})

    def number(value):
        return gap or ("NA" if delimiter == " " else "") if np.isnan(value) else f"{value:,}".translate(marks)

    written = frame.assign(
        mass=frame["mass"].map(number),
        day=frame["day"].dt.strftime(date_form),
        grade=frame["grade"].map(code_form.format),
    )
    header, rows = list(written), written.to_numpy().tolist()
    if pick(True, False, False):
        rows.insert(rng.integers(1, len(rows)), header)
    if pick(True, False, False):
        rows.insert(rng.integers(1, len(rows)), pick([], [""] * len(header)) if delimiter != " " else [])
    text = io.StringIO()
    quoting, line_end = pick(csv.QUOTE_MINIMAL, csv.QUOTE_ALL), pick("\n", "\r\n", "\r")
    titles = pick([], [["Trees"], []])
    csv.writer(text, delimiter=delimiter, quoting=quoting, lineterminator=line_end).writerows([*titles, header, *rows])
    content = text.getvalue().encode(pick("utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"))
    path.write_bytes(pick(bytes, bytes, gzip.compress, bz2.compress, lzma.compress)(content))


@pytest.mark.parametrize("seed", range(40))
def test_text_is_read_back_equal_alone_and_like_another_file(tmp_path, seed):
    rng = np.random.default_rng(seed)
    frame, fields = known_table(rng)
    form, needs_option = list(DATE_FORMS.items())[seed % len(DATE_FORMS)]
    save_as_text(tmp_path / "train", frame, rng, form)
    train = Dataset.from_csv(tmp_path / "train", dates={"day": form} if needs_option else {}, **OPTIONS)
    assert_holds(train, fields)
    save_as_text(tmp_path / "test", frame[rng.permutation(frame.columns)], rng, form, ["{}", "{}.0"][seed % 2])
    assert_holds(Dataset.from_csv(tmp_path / "test", like=train), fields)
    assert_holds(Dataset.from_frame(frame, like=train), fields)


@pytest.mark.parametrize("mem_size", [None, 0])
def test_other_formats_are_read_back_equal(tmp_path, mem_size):
    frame, fields = known_table(np.random.default_rng(0), rows=24)
    frame.to_json(tmp_path / "table.jsonl.xz", orient="records", lines=True, date_format="iso")
    frame.to_parquet(tmp_path / "table.parquet", row_group_size=5)
    for number in range(12):
        folder = tmp_path / f"parts/batch={number}"
        folder.mkdir(parents=True)
        frame[2 * number : 2 * number + 2].to_parquet(folder / "part.parquet")
    (tmp_path / "parts/_SUCCESS").touch()
    options = OPTIONS | {"mem_size": mem_size}
    typed = frame.astype({"grade": "category", "town": "category", "day": "datetime64[ns]"})
    typed.to_parquet(tmp_path / "typed.parquet")
    for data in [
        Dataset.from_jsonl(tmp_path / "table.jsonl.xz", **options),
        Dataset.from_parquet(tmp_path / "table.parquet", **options),
        Dataset.from_parquet(tmp_path / "parts", drop=["batch"], **options),
        Dataset.from_parquet(tmp_path / "typed.parquet", **options | {"categorical": []}),
        Dataset.from_frame(typed, **options | {"categorical": []}),
        Dataset.from_frame(frame.convert_dtypes(), **options),
        Dataset.from_frame(frame.astype(object), **options),
        Dataset.from_frame(frame.assign(day=frame["day"].dt.date), **options),
        Dataset.from_frame(frame.assign(day=frame["day"].dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")), **options),
        Dataset.from_frame(pa.table(frame), **options),
    ]:
        assert_holds(data, fields)
    parts = Dataset.from_parquet(tmp_path / "parts", target="batch", drop=["id"], missing=0)
    assert parts["y"].tolist() == [row // 2 for row in range(24)]
