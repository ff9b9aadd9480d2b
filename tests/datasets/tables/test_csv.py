"""Delimited text: its layout, its encoding and its limits."""

import gzip

import numpy as np
import pytest

from framework.datasets import OnlineStore
from framework.datasets.tables.formats import csv_file
from framework.datasets.tables.formats import text as text_file

CLEAN = "length,count,city,species\n5.1,1200,Zürich,setosa\n-0.25,35,Köln,virginica\n1500.75,7,Zürich,setosa\n"
X = np.array([[5.1, 1200, 0, 1], [-0.25, 35, 1, 0], [1500.75, 7, 0, 1]], "float32")
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


def rejoined(join, text=CLEAN, delimiter=","):
    return "".join(join(line.split(delimiter)) + "\n" for line in text.splitlines())


SAVED_AS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": GERMAN,
    "decimal commas and tabs": GERMAN.replace(";", "\t"),
    "decimal commas in quotes": rejoined(lambda cells: ",".join(f'"{cell}"' for cell in cells), GERMAN, ";"),
    "grouped thousands": CLEAN.replace("1200", '"1,200"').replace("1500.75", '"1,500.75"'),
    "grouped by points": GERMAN.replace("1200", "1.200").replace("1500", "1.500"),
    "grouped by spaces": GERMAN.replace("1200", "1\u202f200"),
    "a true minus": CLEAN.replace("-", "\u2212"),
    "sep line": "sep=;\n" + GERMAN,
    "odd sep line": "sep=:\r\n" + CLEAN.replace(",", ":"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-be"),
    "utf-16 with the low byte first": CLEAN.encode("utf-16-le"),
    "utf-32": CLEAN.encode("utf-32"),
    "sep line that is not ASCII": "sep=§\n" + CLEAN.replace(",", "§"),
    "empty cells after some rows": CLEAN.replace("virginica", "virginica,,"),
    "joined files": CLEAN.replace("\n-", "\n\ufeff-") + "\x1a",
    "decomposed accents": CLEAN.replace("ü", "u\u0308", 1),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.strip(),
    "title": "Flowers\n\n" + CLEAN,
    "title that names the target": "Flowers, species\nMeasured 2024; by hand\n" + CLEAN,
    "padded title": "species,,,\n,,,\n" + CLEAN,
    "title with a stray quote": 'The 5" flowers\n' + CLEAN,
    "blank rows": CLEAN.replace("\n", "\n\n,,,\n  \n"),
    "quoted": rejoined(lambda cells: ",".join(f'"{cell}"' for cell in cells)),
    "spaces": rejoined(lambda cells: ",".join(f" {cell}\u00a0" for cell in cells)),
    "spaces and quotes": rejoined(lambda cells: " , ".join(f'"{cell}"' for cell in cells)),
    "margins": rejoined(lambda cells: ",".join(["", *cells, ""])),
    "capitals": CLEAN.replace("species", "SPECIES"),
    "the index of pandas": "".join(f"{row - 1 if row else ''},{line}\n" for row, line in enumerate(CLEAN.splitlines())),
    "the row names of R's write.csv": "".join(f'"{row or ""}",{line}\n' for row, line in enumerate(CLEAN.splitlines())),
    "the row names of R's write.table": CLEAN.replace("\n5", '\n"a",5')
    .replace("\n-", '\n"b",-')
    .replace("\n1", '\n"c",1'),
    "a header that comes again": CLEAN.replace("\n-", "\nLength,count,city,species\n-"),
    "gzip": gzip.compress(CLEAN.encode()),
    "all at once": ("sep=;\nBlumen, 2024\n\n" + GERMAN.replace(";", " ; ")).replace("\n", "\r\n").encode("utf-16"),
}


@pytest.mark.parametrize("content", SAVED_AS.values(), ids=SAVED_AS)
def test_however_it_was_saved_the_data_is_the_same(read, content):
    data = read(content, target="species")
    np.testing.assert_array_equal(data["x"], X, strict=True)
    assert data["y"].tolist() == [0, 1, 0]
    assert data.schema["columns"] == ["length", "count", "city"]
    assert (data.schema["classes"], data.schema["categories"]) == (
        ["setosa", "virginica"],
        {"city": ["Köln", "Zürich"]},
    )


@pytest.mark.parametrize("text", ["a;b\n1,5;2,5\n3,5;4\n", "Title\na;b\n1,5;2,5\n3,5;4\n", "a,b\n1.5,2.5\n3.5,4\n"])
def test_a_table_needs_no_target(read, text):
    data = read(text)
    assert (list(data.fields), data["x"].tolist()) == (["x"], [[1.5, 2.5], [3.5, 4]])


@pytest.mark.parametrize(
    ("text", "message", "option", "x"),
    [
        ("a;y\n1.234;0\n", "line 2, column 'a'.*decimal=", {"decimal": ","}, [[1234]]),
        ('a,y\n\n"1,234",0\n', "line 3, column 'a'.*decimal=", {"decimal": "."}, [[1234]]),
        ("a,y\n1,0\n,1\n3,0\n", "line 3, column 'a'.*missing=", {"missing": "mean"}, [[1], [2], [3]]),
        ("a,y\n1,0\nNA,1\n", "line 3, column 'a'.*missing=", {"missing": -1}, [[1], [-1]]),
        ("a,y\n1,0\n2,\n", "line 3, column 'y'.*missing='drop'", {"missing": "drop"}, [[1]]),
        ("a,y\n1,u\n2,?\n", "line 3, column 'y'.*missing='drop'", {"missing": "drop"}, [[1]]),
        ("a,y\nu,0\n,1\n", "line 3, column 'a'.*missing=", {"missing": 0}, [[0, 1], [1, 0]]),
        ("a,y\n1,0\n2x,1\n", "line 3, column 'a': '2x'.*categorical=", {"categorical": "a"}, [[1, 0], [0, 1]]),
        ("a,b,y\n5kg,1,0\n", "line 2, column 'a': '5kg'.*drop=", {"drop": ["A"]}, [[1]]),
        ("a,y\n01/02/2024,0\n01/03/2024,0\n", "line 2, column 'a'.*dates=", {"dates": {"a": "%d/%m/%Y"}}, [[0], [29]]),
        ("a,y\nEU,0\nNA,1\n", "line 3, column 'a'.*categorical=", {"categorical": ["a"]}, [[1, 0], [0, 1]]),
        ("a,y\n1,0\nSource: a survey\n", r"line 3.*skip=\[3\]", {"skip": [3]}, [[1]]),
        ("a,y\nu,0\nU,1\n", "line 3, column 'a'.*categorical=", {"categorical": ["a"]}, [[0, 1], [1, 0]]),
        ("a,y\n1,cat\n2,cat.\n", "line 3, column 'y'.*categorical=", {"categorical": ["y"]}, [[1], [2]]),
        ("a,,y\n5,0,1\n", "line 2, column 'column 2'.*drop=", {"drop": ["column 2"]}, [[5]]),
        ("b;a;y\n48.5;1,250;0\n", "line 2, column 'a'.*decimal=", {"decimal": "."}, [[48.5, 1250]]),
        ("b;a;y\n0,5;48.125;0\n", "line 2, column 'a'.*decimal=", {"decimal": ","}, [[0.5, 48125]]),
        ("a;y\n0.5;0\n1,250;0\n", "line 3, column 'a'.*decimal=", {"decimal": "."}, [[0.5], [1250]]),
        ("a,y\n1,2\na,b,y\n3,4,5\n6,7,8\n", "line 3.*header_line=3", {"header_line": 3}, [[3, 4], [6, 7]]),
        ("a,y\n1,да\n".encode("cp1251"), "encoding=", {"encoding": "cp1251"}, [[1]]),
        (
            "a,y\n1,café\n".encode() + "2,café\n".encode("cp1252"),
            "encoding=",
            {"encoding": "latin-1", "skip": [2]},
            [[2]],
        ),
        ("a,y\n1e39,0\n", "line 2, column 'a'.*dtype=", {"dtype": "float64"}, [[1e39]]),
        ("1,2\n3,4\n", "line 1.*names=", {"names": ["a", "y"]}, [[1], [3]]),
        ("a,a,y\n1,2,3\n", "named 'a'.*names=", {"names": ["a", "b", "y"], "header_line": 1}, [[1, 2]]),
        (b"a,y\n1,\x81\n", "encoding=", {"encoding": "cp850"}, [[1]]),
    ],
)
def test_an_error_names_the_place_and_an_option_that_settles_it(read, text, message, option, x):
    with pytest.raises(ValueError, match=message):
        read(text, target="y")
    assert read(text, target="y", **option)["x"].tolist() == x


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b,y\n1,2,3\n4,5\n", "line 3.*before column 'y'"),
        ("a,y\n1,2\n4,5,6\n", "line 3.*3 cells"),
        ("a,y\n0,1,2\n1,5,6\n", "line 2.*3 cells"),
        ('a,y\n1,"u\n2,v\n3,w\n', "line 2: a quote is never closed"),
        ('a,y\n1,"u\nv"\n2,u\nx,u\n', "line 5, column 'a'"),
        ("a;b;y\n1,5;2.5;0\n2,5;3;1\n", "line 2, column 'b'.*decimal="),
        ("a,y\n1,0\ninf,1\n", "line 3, column 'a'"),
        ("a,y\n1,u\n1,v\n1,3\n", "line 4, column 'y': '3' is a number"),
        ("a,y\n" + "".join(f"id{n},0\n" for n in range(50)), "names or ids"),
        ("a,b\n1,2\n", r"no column 'y'.*\['a', 'b'\]"),
        ('\n"a,y\n1,2\n', "line 2: a quote is never closed"),
        ("a,y\n", "empty"),
        ("", "no rows"),
        (b"PK\x03\x04", "Save it as CSV.*from_excel"),
        ("c,y\nred,big\ny,c\nbig,red\n", "line 3: the header comes again"),
        ("b,c,y\nu,v,w\nb,d,y\nu,v,w\n", "line 3: the header comes again"),
        ('a,y\n1,u\n2,"u\n3,"v"\n', "line 3: a quote is never closed"),
        ('a,y\n1,"u\nv",,\n\n2\n', "line 5.*before column 'y'"),
        ("a,y\n" + "1,u\n" * 99 + "3,\0\n", "line 101 holds a NUL.*encoding="),
        ("a,y\n1,2024-01-31\n2,2024-02-30\n", "line 3, column 'y'.*not a date"),
        ('{"a": 1}\n{"a": 2}\n', "from_jsonl"),
        (gzip.compress(b"a,y\n1,2\n")[:-5], "cut short"),
    ],
)
def test_a_broken_file_is_refused(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text, target="y")


def test_a_code_page_is_read_where_the_text_shows_it(read):
    towns = ["Казань", "Москва", "Самара"]
    text = "город,y\n" + "".join(f"{town},1\n" for town in towns * 10)
    assert read(text.encode("cp1251"), target="y").schema["categories"] == {"город": towns}


def test_the_first_accent_may_come_late_in_a_long_file(read):
    text = "a,y\n" + "1,tea\n" * 50_000 + "2,café\n"
    assert read(text, target="y").schema["classes"] == ["café", "tea"]
    with pytest.raises(ValueError, match=r"line 50002 is not utf-8.*encoding="):
        read(text.encode("cp1252"), target="y")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-le", "utf-16-be"])
def test_short_tables_that_are_dense_with_accents_are_decoded_rightly(read, encoding):
    rng = np.random.default_rng(0)
    for _ in range(5):
        words = ["é" + "".join(rng.choice(list("éèàüöñçßøåÉÖ€°½ab"), rng.integers(1, 6))) for _ in range(3)]
        text = "a,y\n" + "".join(f"1,{word}\n" for word in words)
        assert read(text.encode(encoding), target="y", categorical=["y"]).schema["classes"] == sorted(set(words))


@pytest.mark.parametrize(
    ("text", "options", "x"),
    [
        ("  a   b   y\n  1  2.5  u \n 30  4   v\n", {"target": "y"}, [[1, 2.5], [30, 4]]),
        ("a b\n1 2.5\n30 4\n", {}, [[1, 2.5], [30, 4]]),
        ('1   2.5\t"u v"\n30  4\t"w"\n', {"names": ["a", "b", "y"], "target": "y"}, [[1, 2.5], [30, 4]]),
        ('"a" "b"\n"1" 7 2.5\n"2" 30 4\n', {}, [[7, 2.5], [30, 4]]),
        ("net price\n1 200\n3 400\n", {}, [[1200], [3400]]),
        ("home town\nNew York\nLa Paz\n", {}, [[0, 1], [1, 0]]),
        ("town,y\nM\ufffdnster,0\n", {"target": "y"}, [[1]]),
    ],
)
def test_spaces_separate_cells_only_where_they_clearly_do(read, text, options, x):
    assert read(text, **options)["x"].tolist() == x


def test_a_header_that_comes_again_in_a_single_column_may_be_a_value(read):
    with pytest.raises(ValueError, match="line 3: the header comes again, or is a value"):
        read("a\nu\na\nv\n")


def test_a_row_that_only_looks_like_the_header_is_an_example(read):
    assert len(read("0,1\n0,1\n1,0\n", target="1")) == 2
    assert len(read("home,away\naway,home\naway,home\nx,z\n")) == 3


@pytest.mark.parametrize("block", [1, 1000])
@pytest.mark.parametrize(
    ("text", "x"),
    [
        ("a,b\n1,2\n,\n\n3,4\n,\n\n", [[1, 2], [-1, -1], [3, 4], [-1, -1]]),
        ("a,b,y\n1,2,0\n,,\n3,4,1\n,,\n", [[1, 2], [3, 4]]),
        ('a\n1\n\n""\n3\n""\n\n', [[1], [-1], [-1], [3], [-1]]),
    ],
    ids=["to predict", "with the target", "one column"],
)
def test_a_row_of_gaps_is_an_example_unless_it_lacks_a_target(read, monkeypatch, block, text, x):
    train = read("a,b,y\n1,2,0\n" if "b" in text else "a,y\n1,0\n", target="y", missing=-1)
    monkeypatch.setattr(text_file, "_BLOCK_CHARACTERS", block)
    monkeypatch.setattr(csv_file, "_LEAST_BLOCK_ROWS", 0)
    assert read(text, like=train)["x"].tolist() == x


def test_a_row_of_gaps_that_cannot_be_filled_is_refused_unless_it_is_the_last(read):
    train = read("a,b,y\n1,2,0\n", target="y")
    assert len(read("a,b\n1,2\n,\n,\n", like=train)) == 1
    for text, options in [("a,b\n1,2\n,\n3,4\n", {"like": train}), ("level\n1.5\n\n2.5\n", {})]:
        with pytest.raises(ValueError, match=r"line 3.*missing value"):
            read(text, **options)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a," * 200_000 + "\n1\n", "line 1.*100000 columns"),
        ("a,b\n" + "1,2\n" * 50_000 + "3," * 500_000 + "\n", "line 50002.*500001 cells"),
    ],
    ids=["wide", "one wide row"],
)
def test_input_past_a_limit_is_refused(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text)


def test_a_wide_file_is_not_cut_into_more_chunks_than_a_narrow_one(tmp_path):
    (tmp_path / "table").write_text(",".join(f"c{n}" for n in range(200)) + "\n" + ("0.12345678," * 200 + "\n") * 900)
    assert len(list(csv_file.CsvFile(tmp_path / "table", []).chunks(["c0"]))) == 1


def test_spaces_go_before_a_quote_and_stay_within_it(read):
    assert read('a,y\n1, "u, ""v"""\n2,w\n', target="y").schema["classes"] == ['u, "v"', "w"]
    data = read(' a   b  y\n 1  2.5  "u  v"\n30 4 w\n', target="y", delimiter=" ")
    assert (data["x"].tolist(), data.schema["classes"]) == ([[1, 2.5], [30, 4]], ["u  v", "w"])


def test_an_endless_line_is_refused(read, monkeypatch):
    monkeypatch.setattr(text_file, "_BLOCK_CHARACTERS", 20)
    monkeypatch.setattr(text_file, "LONGEST_ROW", 50)
    with pytest.raises(ValueError, match="line 3 has over 50 characters"):
        read("a,y\n1,2\n" + "3" * 100)


def test_blocks_join_up(read, monkeypatch):
    monkeypatch.setattr(text_file, "_BLOCK_CHARACTERS", 20)
    monkeypatch.setattr(csv_file, "_LEAST_BLOCK_ROWS", 1)
    text = "a;y\n" + "".join(f'{n};"u\nv"\n' if n % 7 == 3 else f"{n};w\n\n" for n in range(40))
    data = read(text + "0,5;w\n", target="y", mem_size=50)
    assert isinstance(data.store, OnlineStore)
    assert data["x"].ravel().tolist() == [*range(40), 0.5]
    assert data["y"].tolist() == [int(n % 7 != 3) for n in range(41)]
    with pytest.raises(ValueError, match="line 82, column 'a'"):
        read(text + "oops;w\n", target="y")
