import gzip
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from framework.datasets import Dataset, OnlineStore
from framework.datasets.tables import csv_file
from framework.datasets.tables import text as text_file

CLEAN = "length,count,city,species\n5.1,1200,Zürich,setosa\n-0.25,35,Köln,virginica\n1500.75,7,Zürich,setosa\n"
X = np.array([[5.1, 1200, 0, 1], [-0.25, 35, 1, 0], [1500.75, 7, 0, 1]], "float32")
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


def rejoined(join, text=CLEAN, delimiter=","):
    return "".join(join(line.split(delimiter)) + "\n" for line in text.splitlines())


@pytest.fixture
def read(tmp_path):
    def read(content, *args, **options):
        path = tmp_path / "table.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return Dataset.from_csv(path, *args, **options)

    return read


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
        ("a,b,y\n5%,1,0\n", "line 2, column 'a': '5%'.*drop=", {"drop": ["A"]}, [[1]]),
        ("a,y\n01/02/2024,0\n01/03/2024,0\n", "line 2, column 'a'.*dates=", {"dates": {"a": "%d/%m/%Y"}}, [[0], [29]]),
        ("a,y\nEU,0\nNA,1\n", "line 3, column 'a'.*categorical=", {"categorical": ["a"]}, [[1, 0], [0, 1]]),
        ("a,y\n1,0\nSource: a survey\n", r"line 3.*skip=\[3\]", {"skip": [3]}, [[1]]),
        ("a,y\nu,0\nU,1\n", "line 3, column 'a'.*categorical=", {"categorical": ["a"]}, [[0, 1], [1, 0]]),
        ("a,y\n1,cat\n2,cat.\n", "line 3, column 'y'.*categorical=", {"categorical": ["y"]}, [[1], [2]]),
        (",a,y\n0,5,1\n", "line 2, column 'column 1'.*drop=", {"drop": ["column 1"]}, [[5]]),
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
        (b"PK\x03\x04", "Save it as CSV"),
        ('a,y\n1,u\n2,"u\n3,"v"\n', "line 3: a quote is never closed"),
        ('a,y\n1,"u\nv",,\n\n2\n', "line 5.*before column 'y'"),
        ("a,y\n1,u\n2,v\n3,\0\n", "line 4 holds a NUL.*encoding="),
        ("a,y\n1,2024-01-31\n2,2024-02-30\n", "line 3, column 'y'.*not a date"),
        ('{"a": 1}\n{"a": 2}\n', "from_jsonl"),
        (gzip.compress(b"a,y\n1,2\n")[:-5], "cut short"),
    ],
)
def test_a_broken_file_is_refused(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text, target="y")


@pytest.mark.parametrize("blank_lines", [0, 500])
def test_windows_1252_is_read_with_a_warning_wherever_its_first_accent_is(read, monkeypatch, blank_lines):
    monkeypatch.setattr(text_file, "_SAMPLE_BYTES", 200)
    content = CLEAN.replace("\n", "\n" * (1 + blank_lines), 1).encode("cp1252")
    with pytest.warns(UserWarning, match="cp1252.*encoding=") as caught:
        guessed = read(content, target="species")
    assert caught[0].filename == __file__
    for data in (guessed, read(content, target="species", encoding="cp1252")):
        assert data.schema["categories"] == {"city": ["Köln", "Zürich"]}


@pytest.mark.parametrize("sample_bytes", range(400, 408))
def test_the_sample_for_the_encoding_ends_between_characters(read, monkeypatch, sample_bytes):
    monkeypatch.setattr(text_file, "_SAMPLE_BYTES", sample_bytes)
    assert read("size,town\n" + "1,東京\n2,大阪\n" * 50, target="town").schema["classes"] == ["大阪", "東京"]


@pytest.mark.filterwarnings("ignore:.*read as cp1252")
@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16", "utf-16-le", "utf-16-be"])
def test_short_tables_that_are_dense_with_accents_are_decoded_rightly(read, encoding):
    rng = np.random.default_rng(0)
    for _ in range(15):
        words = ["é" + "".join(rng.choice(list("éèàüöñçßøåÉÖ€°½ab"), rng.integers(1, 6))) for _ in range(3)]
        text = "a,y\n" + "".join(f"1,{word}\n" for word in words)
        assert read(text.encode(encoding), target="y", categorical=["y"]).schema["classes"] == sorted(set(words))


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


def test_targets_and_separate_columns_keep_their_kind(read):
    text = "a,u,v,w,flag,city\n1,9007199254740991,2.0,3,TRUE,b\n2,1,4.0,5,false,a\n"
    data = read(text, target="u", separate=["city", "w", "v"])
    assert {name: field.dtype for name, field in data.fields.items()} == {
        "x": "float32",
        "city": "int64",
        "w": "int64",
        "v": "float32",
        "y": "int64",
    }
    assert (data["y"][0], data["city"].tolist(), data["x"].tolist()) == (2**53 - 1, [1, 0], [[1, 1], [2, 0]])
    assert read(text, target=["w", "v"])["y"].tolist() == [[3, 2], [5, 4]]
    assert read(text, target="flag").schema["classes"] == ["TRUE", "false"]
    assert read("a,y\n1,10\n1,9\n", target="y", categorical=["y"]).schema["classes"] == ["9", "10"]


def test_a_second_file_takes_the_first_ones_meaning(read):
    schema = json.loads(json.dumps(read(CLEAN, target="species", missing="mean").schema))
    valid = read("Species;CITY;count;length\nvirginica;Zürich;;2,5\n", like=schema)
    assert (valid["x"].tolist(), valid["y"].tolist()) == ([[2.5, 414, 0, 1]], [1])
    assert list(read("city,count,length\nKöln,1,2\n", like=valid).fields) == ["x"]
    assert read("city,count,length\nRome,1,2\n", like=valid, unknown="ignore")["x"].tolist() == [[2, 1, 0, 0]]
    for text, message in [
        ("city,count,length\nRome,1,2\n", "line 2, column 'city': 'Rome'.*unknown="),
        ("city,count,length,species\nKöln,1,2,rose\n", "line 2, column 'species': 'rose'"),
        ("city,count\nKöln,1\n", "no column 'length'"),
        ("city,count,length,id\nKöln,1,2,3\n", r"drop=\['id'\]"),
        ("city,count,length\nKöln,many,2\n", "line 2, column 'count': 'many'"),
    ]:
        with pytest.raises(ValueError, match=message):
            read(text, like=valid)


def test_a_misspelt_option_is_refused(read):
    with pytest.raises(TypeError, match="no option 'categorial'"):
        read(CLEAN, categorial=["city"])
    with pytest.raises(ValueError, match="no column 'town'"):
        read(CLEAN, drop=["town"])


def test_frames_and_parquet_agree_with_csv(read, tmp_path):
    expected = read(CLEAN, target="species")
    frame = pd.read_csv(tmp_path / "table.csv").astype({"city": "category"}).set_index(pd.Index([7, 3, 9]))
    frame.to_parquet(tmp_path / "table.parquet", row_group_size=2)
    for data in [
        Dataset.from_frame(frame, target="species"),
        Dataset.from_frame(pa.Table.from_pandas(frame, preserve_index=False), target="species"),
        Dataset.from_frame(pa.Table.from_pandas(frame, preserve_index=False).to_reader(2), target="species"),
        Dataset.from_parquet(tmp_path / "table.parquet", target="species", mem_size=0),
    ]:
        assert (data.schema, data.checksum()) == (expected.schema, expected.checksum())
        np.testing.assert_array_equal(data["x"], X)


def test_a_column_of_lists_gives_several_numbers():
    frame = pd.DataFrame({"v": [[1, 2], [3, 4]], "a": [True, False], "y": [[0.5, 1], [2, 3]]})
    data = Dataset.from_frame(frame, target="y")
    assert (data["x"].tolist(), data["y"].tolist()) == ([[1, 2, 1], [3, 4, 0]], [[0.5, 1], [2, 3]])


@pytest.mark.parametrize(
    ("column", "message"),
    [
        ([1.0, None], "row 1, column 'a'.*missing"),
        (pd.array([1, None], "Int64"), "row 1, column 'a'.*missing"),
        (["u", None], "row 1, column 'a'.*missing"),
        ([1, "two"], "row 1, column 'a': 'two'"),
        ([1.0, np.inf], "row 1, column 'a'.*finite"),
        ([[1, 2], [3]], "row 1, column 'a'.*list of 2"),
        ([[[1]], [[2]]], "flat lists"),
        ([b"raw", b"bytes"], r"binary.*drop=\['a'\]"),
    ],
)
def test_a_frames_bad_cells_are_named(column, message):
    with pytest.raises(ValueError, match=message):
        Dataset.from_frame(pd.DataFrame({"a": column, "y": [0, 1]}), target="y")


def test_a_file_that_is_not_parquet_is_named(tmp_path):
    (tmp_path / "bad.parquet").write_bytes(b"PAR1 and no more")
    with pytest.raises(ValueError, match=r"bad\.parquet as Parquet"):
        Dataset.from_parquet(tmp_path / "bad.parquet")
