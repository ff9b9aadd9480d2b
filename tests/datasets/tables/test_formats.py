"""Frames, JSON, Parquet and Excel."""

import datetime
import json
import tracemalloc
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from framework import Dataset

FRAME = pd.DataFrame({"size": [1.5, 4.0, 2.0], "town": ["Ulm", "Bonn", "Ulm"], "y": ["b", "a", "b"]})
X = [[1.5, 0, 1], [4, 1, 0], [2, 0, 1]]


def test_every_sort_of_frame_gives_one_schema(read):
    expected = read(FRAME.to_csv(index=False), target="y").schema
    indexed = FRAME.astype({"town": "category"}).set_index(pd.Index([7, 3, 9]))
    arrow = pa.table(FRAME)
    for frame in [indexed, pa.table(indexed), arrow.to_reader(2), pl.from_arrow(arrow).lazy(), FRAME.to_dict("list")]:
        data = Dataset.from_frame(frame, target="y")
        assert (data["x"].tolist(), data.schema) == (X, expected)
    with pytest.raises(TypeError, match="not a Series"):
        Dataset.from_frame(pl.Series([1]))


def test_a_saved_index_is_no_feature_unless_an_option_names_it(read):
    frame = FRAME.assign(**{"Unnamed: 0": [7, 8, 9]})
    assert Dataset.from_frame(frame, target="y")["x"].tolist() == X
    assert read(FRAME.to_csv(), target="y", separate=["column 1"])["column 1"].tolist() == [0, 1, 2]


def test_text_may_come_as_bytes():
    assert Dataset.from_frame(FRAME.assign(town=[b"Ulm", b"Bonn", b"Ulm"]), target="y")["x"].tolist() == X


@pytest.mark.parametrize(
    ("column", "message"),
    [
        ([1.0, None], "row 1, column 'a'.*missing"),
        (pd.array([1, None], "Int64"), "row 1, column 'a'.*missing"),
        (["u", None], "row 1, column 'a'.*missing"),
        ([1, "two"], "row 1, column 'a': 'two'"),
        ([datetime.date(2024, 1, 1), 5], "row 0, column 'a'"),
        ([1.0, np.inf], "row 1, column 'a'.*finite"),
        ([[1, 2], [3]], "row 1, column 'a'.*list of 2"),
        ([[[1]], [[2]]], "flat lists"),
        ([b"\xff", b"\xfe"], r"binary.*drop=\['a'\]"),
    ],
)
def test_a_frames_bad_cells_are_named(column, message):
    with pytest.raises(ValueError, match=message):
        Dataset.from_frame(pd.DataFrame({"a": column, "y": [0, 1]}), target="y")


def test_a_header_among_a_frames_rows_is_refused():
    with pytest.raises(ValueError, match=r"row 1 repeats the header.*skip=\[1\]"):
        Dataset.from_frame({"town": ["Ulm", "town"], "y": ["b", "y"]}, target="y")


def test_json_lines_may_differ_in_their_keys(read):
    text = '{"a": 1, "note": {"by": 1}}\n\n{"b": [2, 3], "a": "4", "note": 5}\n'
    assert read(text, Dataset.from_jsonl, drop=["note"], missing=0)["x"].tolist() == [[1, 0, 0], [4, 2, 3]]


@pytest.mark.parametrize("indent", [None, 2])
def test_json_may_be_one_array_of_records(read, indent):
    text = json.dumps(FRAME.to_dict("records"), indent=indent)
    assert read(f"\n {text}\n", Dataset.from_jsonl, target="y")["x"].tolist() == X


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"a": 1}\n{"a": \n', "line 2.*whole object"),
        ('{"a": 1} {"a": 2}\n', "line 1: More follows"),
        ('{"a": 1}\n\n{"a": null}\n', "line 3, column 'a'.*missing"),
        ('{"a": {"b": 1}, "c": 2}\n', "flat lists"),
        ('{"a": 1}\n{"a": 1, "a": 2}\n', "line 2: the key 'a' comes twice"),
        ('{"size": 1}\n{"Size": 2}\n', "line 2.*'size' instead"),
        ('[{"a": 1}, {"a": 1, "a": 2}]', "record 2: the key 'a' comes twice"),
        ('[{"a": 1}, [2]]', "record 2: It is a list"),
        ('[{"a": 1}, {"a": 2}', "record 2: No comma"),
        ('[{"a": 1}]\n[{"a": 2}]\n', "More follows the end"),
        ("[]", "empty"),
        pytest.param('{"a": ' + "[" * 100_000 + "]" * 100_000 + "}\n", "line 1.*too deeply", id="deep"),
    ],
)
def test_broken_json_is_refused(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text, Dataset.from_jsonl)


def test_the_parts_of_a_folder_come_in_order_with_their_keys_as_written(tmp_path):
    for number, code in enumerate(["01234", "1234", "a%2Fb", "__HIVE_DEFAULT_PARTITION__"]):
        folder = tmp_path / f"part={number + 8}/code={code}"
        folder.mkdir(parents=True)
        FRAME[:1].to_parquet(folder / "rows.parquet")
    (tmp_path / "_SUCCESS").touch()
    data = Dataset.from_parquet(tmp_path, target="part", categorical=["code"], missing=0)
    assert data["y"].tolist() == [8, 9, 10, 11]
    assert set(data.schema["categories"]["code"]) == {"01234", "1234", "a/b", ""}


@pytest.mark.parametrize(
    ("log", "read_from", "message"),
    [
        ("sales/_delta_log/0.json", "sales", "Delta"),
        ("sales/_delta_log/0.json", "sales/data", "Delta"),
        ("sales/_delta_log/0.json", ".", "Delta"),
        ("sales/.hoodie/0.commit", "sales", "Hudi"),
        ("sales/metadata/v1.metadata.json", "sales", "Iceberg"),
    ],
)
def test_a_table_that_keeps_its_old_versions_is_refused(tmp_path, log, read_from, message):
    (tmp_path / "sales/data").mkdir(parents=True)
    FRAME.to_parquet(tmp_path / "sales/data/0.parquet")
    (tmp_path / log).parent.mkdir()
    (tmp_path / log).write_text("{}")
    with pytest.raises(ValueError, match=message):
        Dataset.from_parquet(tmp_path / read_from)


def test_parts_with_different_columns_are_refused(tmp_path):
    pd.DataFrame({"a": [1]}).to_parquet(tmp_path / "1.parquet")
    pd.DataFrame({"a": [1], "b": [2]}).to_parquet(tmp_path / "2.parquet")
    with pytest.raises(ValueError, match=r"2\.parquet has the column 'b'"):
        Dataset.from_parquet(tmp_path)


@pytest.mark.parametrize(("reader", "message"), [(Dataset.from_parquet, "Parquet"), (Dataset.from_excel, "an Excel")])
def test_a_file_of_another_format_is_named(read, reader, message):
    with pytest.raises(ValueError, match=f"table as {message}"):
        read(b"PAR1 and no more", reader)


@pytest.fixture
def workbook(tmp_path):
    def workbook(merged=(), **sheets):
        book = openpyxl.Workbook()
        book.remove(book.active)
        for name, rows in sheets.items():
            sheet = book.create_sheet(name)
            for row in rows:
                sheet.append(row)
            for cells in merged:
                sheet.merge_cells(cells)
        book.save(tmp_path / "book.xlsx")
        return tmp_path / "book.xlsx"

    return workbook


ROWS = [list(FRAME), *FRAME.to_numpy().tolist()]


def test_a_worksheet_is_found_among_others_and_below_its_titles(workbook):
    spaced = [["Sales"], [], *([None, *row] for row in ROWS[:2]), [], *([None, *row] for row in ROWS[2:])]
    path = workbook(notes=[["Made by"], ["us"]], empty=[], data=spaced)
    for options in ({"target": "y"}, {"sheet": "data", "drop": ["y"]}, {"sheet": 2, "header_line": 3, "target": "y"}):
        assert Dataset.from_excel(path, **options)["x"].tolist() == X
    with pytest.raises(ValueError, match=r"several sheets.*sheet='notes'"):
        Dataset.from_excel(path)
    with pytest.raises(ValueError, match="no sheet 'Data'"):
        Dataset.from_excel(path, sheet="Data")


def test_a_worksheet_with_no_header_takes_names(workbook):
    assert Dataset.from_excel(workbook(data=ROWS[1:]), target="y", names=list(FRAME))["x"].tolist() == X


def test_a_merged_cell_holds_for_each_of_its_rows(workbook):
    path = workbook(merged=["A2:A3"], data=[["town", "size"], ["Ulm", 1.234], [None, "2.5"], ["Bonn", 3]])
    np.testing.assert_allclose(Dataset.from_excel(path)["x"], [[0, 1, 1.234], [0, 1, 2.5], [1, 0, 3]], rtol=1e-6)


def test_an_error_in_a_cell_is_no_gap(workbook):
    path = workbook(data=[["a", "y"], [1, 0], [2, 0], ["#DIV/0!", 1]])
    with pytest.raises(ValueError, match="sheet 'data', row 4, column 'a': '#DIV/0!'"):
        Dataset.from_excel(path, target="y", missing="mean")


def test_a_formula_that_was_never_computed_is_no_gap(tmp_path):
    book = openpyxl.Workbook()
    for sheet, cell in [(book.active, "=A2*2"), (book.create_sheet("typed"), 2)]:
        for row in [["a", "b"], [1, cell], [2, 5]]:
            sheet.append(row)
    book.save(tmp_path / "book.xlsx")
    with pytest.raises(ValueError, match="cell B2: the formula"):
        Dataset.from_excel(tmp_path / "book.xlsx", sheet=0, missing="mean")
    assert Dataset.from_excel(tmp_path / "book.xlsx", sheet="typed")["x"].tolist() == [[1, 2], [2, 5]]


@pytest.mark.parametrize("options", [{}, {"indent": 2}, {"orient": "index"}])
def test_json_of_a_frame_keeps_its_order_of_rows(read, options):
    frame = FRAME.set_index(pd.Index([7, 3, 9]))
    assert read(frame.to_json(**options), Dataset.from_jsonl, target="y")["x"].tolist() == X


def test_json_whose_rows_cannot_be_told_from_its_columns_is_refused(read):
    with pytest.raises(ValueError, match="orient='records'"):
        read('{"a": {"p": 1, "q": 2}, "y": {"p": 0, "q": 1}}', Dataset.from_jsonl, target="y")
    with pytest.raises(ValueError, match="the same rows"):
        read('{"a": {"0": 1}, "y": {"0": 0, "1": 1}}', Dataset.from_jsonl, target="y")
    lines = '{"o": {"0": 1}, "a": 5, "y": 0}\n{"o": {"0": 2}, "a": 6, "y": 1}'
    assert read(lines, Dataset.from_jsonl, target="y", drop=["o"])["x"].tolist() == [[5], [6]]


def test_a_tabbed_table_of_r_has_row_names_that_its_header_lacks(read):
    assert read(FRAME.to_csv(sep="\t", index_label=False), target="y")["x"].tolist() == X
    assert read("size\ty\nr1\tNA\ta\nr2\t2\tb\n", target="y", missing=0)["x"].tolist() == [[0], [2]]
    plain = FRAME.to_csv(sep="\t", index=False)
    header, rows = plain.split("\n", 1)
    for text in (header + "\n" + rows.replace("\n", "\t\n"), "Towns\tMay\n" + plain):
        assert read(text, target="y")["x"].tolist() == X


def test_a_zip_of_one_table_is_read(tmp_path):
    path = tmp_path / "towns.csv.zip"
    FRAME.to_csv(path, index=False)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("__MACOSX/._towns.csv", "\0")
    assert Dataset.from_csv(path, target="y")["x"].tolist() == X
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("test.csv", "size\n1\n")
    with pytest.raises(ValueError, match=r"2 files.*towns.csv.*test.csv"):
        Dataset.from_csv(path, target="y")
    path.write_bytes(path.read_bytes()[:40])
    with pytest.raises(ValueError, match=r"Cannot read .*towns.csv.zip"):
        Dataset.from_csv(path, target="y")


def test_a_table_goes_to_the_device_without_a_second_copy():
    codes = np.arange(200_000) % 50
    data = Dataset.from_frame({"word": pd.Categorical.from_codes(codes, [f"w{code:02}" for code in range(50)])})
    tracemalloc.start()
    x = data.store.variables["x"].get_value(borrow=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert x.nbytes <= peak < 1.6 * x.nbytes
    np.testing.assert_array_equal(x, np.eye(50, dtype="float32")[codes])
