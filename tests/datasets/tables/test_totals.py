"""Rows that sum up other rows, and rows that only seem to."""

import numpy as np
import pandas as pd
import pytest

from framework import Dataset
from framework.datasets.tables.formats import csv_file
from framework.datasets.tables.formats import text as text_file

SHOPS = "shop,staff,y\nnorth,3,120.5\nsouth,5,200.25\neast,4,90.0\n"


@pytest.mark.parametrize("block", [1, 1000])
@pytest.mark.parametrize(
    ("text", "lines", "options"),
    [
        (SHOPS + "Total,12,410.75\n", [5], {}),
        (SHOPS + "Total sales,12,136.9\n", [5], {}),
        (SHOPS + "Total,12,410.75\n", [5], {"drop": ["shop"]}),
        (SHOPS.replace("y\n", "y\nSumme,,410.8\n", 1), [2], {"missing": "mean"}),
        (SHOPS + "everywhere,12,410.75\n", [5], {}),
        (SHOPS + "Average,4,136.9\n", [5], {}),
        ("s,a,y\nn,1,2\nn,2,3\nSubtotal,3,5\ns,4,1\nSubtotal,4,1\nGrand total,7,6\n", [4, 6, 7], {}),
        ("sex,a,y\nTotal,3,9\nm,1,4\nf,2,5\nTotal,8,3\nm,4,1\nf,4,2\n", [2, 5], {}),
    ],
)
def test_they_are_refused_with_the_lines_to_skip(read, monkeypatch, block, text, lines, options):
    monkeypatch.setattr(text_file, "_BLOCK_CHARACTERS", block)
    monkeypatch.setattr(csv_file, "_LEAST_BLOCK_ROWS", 0)
    with pytest.raises(ValueError, match=rf"line {lines[0]}\b.*of other rows") as caught:
        read(text, target="y", **options)
    assert f"skip={lines}" in str(caught.value)
    rows = text.count("\n") - 1
    assert len(read(text, target="y", skip=lines, **options)) == rows - len(lines)
    assert len(read(text, target="y", totals="keep", **options)) == rows


@pytest.mark.parametrize(
    "text",
    [
        "brand,a\nShell,2\nEsso,5\nTotal,1\n",
        "rating,a\nAverage,1\nGood,2\nAverage,5\n",
        "a,y\n1,2\n2,4\n3,6\n",
        "a\n" + "".join(f"{2**power}\n" for power in range(20)),
        "brand,a\nShell,1\nEsso,2\nTotal,3\nEsso,9\nTotal,1\nShell,1\nTotal,4\n",
    ],
    ids=["a brand", "a rating", "a short table", "doubling", "one sum by chance"],
)
def test_a_label_or_a_coincidence_is_not_enough(read, text):
    assert len(read(text)) == text.count("\n") - 1


def test_random_tables_with_a_category_called_total_are_read():
    rng = np.random.default_rng(0)
    for rows in rng.integers(12, 60, size=40):
        brands = rng.permutation(np.resize(["Total", "Shell", "Average"], rows))
        frame = pd.DataFrame({"brand": brands, "pumps": rng.integers(1, 9, rows), "sales": rng.integers(99, size=rows)})
        assert len(Dataset.from_frame(frame)) == rows


def test_one_with_a_gap_is_called_what_it_is(read):
    with pytest.raises(ValueError, match=r"line 5.*row of totals.*skip=\[5\]"):
        read(SHOPS + "Total,12,\n", target="y")


def test_rows_to_score_are_checked_and_rows_to_predict_are_not(read):
    train = read(SHOPS, target="y")
    with pytest.raises(ValueError, match="line 5, labelled 'Total'"):
        read(SHOPS + "Total,12,410.75\n", like=train, unknown="ignore")
    assert len(read(SHOPS + "Total,12,410.75\n", like=train, unknown="ignore", drop=["y"])) == 4


def test_one_column_of_both_signs_that_adds_up_by_chance_makes_no_total(read):
    text = "brand,change,price,y\nEsso,31,1.5,a\nAral,-12,1.7,b\nTotal,19,1.6,a\nEsso,4,1.4,b\n"
    assert len(read(text, target="y")) == 4
    first = "brand,change,price,y\nTotal,23,1.6,a\nEsso,31,1.5,a\nAral,-12,1.7,b\nEsso,4,1.4,b\n"
    assert len(read(first, target="y")) == 4
    with pytest.raises(ValueError, match="line 4, labelled 'Total'"):
        read(text.replace("1.6", "3.2"), target="y")
