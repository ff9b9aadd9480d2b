"""Working out how a CSV file was saved: its encoding, its delimiter and the line of its header."""

import codecs
import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, NamedTuple

from framework.datasets.tables.table import folded

_DELIMITERS = ",;\t|"
_NUMBER = re.compile(r"[+-]?[\d.,]*\d([eE][+-]?\d+)?")
_MARKS = [  # UTF-32's little-endian mark starts with UTF-16's.
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
]


class Record(NamedTuple):
    line: int
    last_line: int
    cells: list[str]  # Stripped, and without the empty ones at the end.


class Layout(NamedTuple):
    delimiter: str
    header: Record


def detect_encoding(file: IO[bytes], label: str) -> str:
    head = file.read(4096)
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return encoding
    if head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"PAR1")):
        raise ValueError(f"{label} is a spreadsheet, a zip archive or a Parquet file, not text. Save it as CSV.")
    if head.count(0) > len(head) // 8:
        return "utf-16-le" if head[1::2].count(0) > head[::2].count(0) else "utf-16-be"
    decoder, offset = codecs.getincrementaldecoder("utf-8")(), 0
    has_utf8 = False
    try:
        while head:
            text = decoder.decode(head)
            has_utf8, offset = has_utf8 or not text.isascii(), offset + text.count("\n")
            head = file.read(1 << 20)
        decoder.decode(b"", final=True)
    except UnicodeDecodeError as error:
        before = error.object[: error.start]
        if has_utf8 or not before.isascii():
            line = offset + before.count(b"\n") + 1
            raise ValueError(
                f"{label}, line {line}: this is not UTF-8, though earlier text is. Mend the line, or pass encoding=."
            ) from None
        return "cp1252"
    return "utf-8"


def records(lines: Iterable[str], delimiter: str, before: int = 0) -> Iterator[tuple[int, int, list[str]]]:
    """Each row's first and last line number and its cells."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    last = before
    for cells in reader:
        first, last = last + 1, before + reader.line_num
        yield first, last, cells


def trimmed(cells: list[str]) -> list[str]:
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def detect_layout(
    lines: list[str], label: str, expected: Sequence[str], delimiter: str | None, header_line: int | None, named: bool
) -> Layout:
    """The delimiter and header that fit these first lines best. `expected` are names that the header should have.

    With `named`, the caller has the names, and the "header" may be the first row of data.
    """
    if stated := re.fullmatch(r'"?sep=(.)"?[,;\t ]*', lines[0].rstrip("\r\n") if lines else "", re.IGNORECASE):
        delimiter, lines = delimiter or stated[1], ["\n", *lines[1:]]
    wanted = {folded(name) for name in expected}
    fits = [fit for mark in delimiter or _DELIMITERS if (fit := _fit(lines, mark, wanted, header_line))]
    if not fits:
        where = f"line {header_line} holds no names" if header_line else "it has no rows"
        raise ValueError(f"Cannot read {label}: {where}.")
    fits.sort(key=lambda fit: fit[0], reverse=True)
    (score, best), *others = fits
    if others and others[0][0] == score and others[0][1].header != best.header:
        raise ValueError(
            f"{label}, line {best.header.line}: the cells could be separated by {best.delimiter!r} or by "
            f"{others[0][1].delimiter!r}. Say which with delimiter=."
        )
    numbers = [cell for cell in best.header.cells if _NUMBER.fullmatch(cell)]
    if numbers and not (score[0] or header_line or named):
        raise ValueError(
            f"{label}, line {best.header.line}: this should be the header, but {numbers[0]!r} is a number. If the "
            "file has no header, pass names=[...]; if it has, give its line as header_line=."
        )
    return best


def _fit(
    lines: list[str], delimiter: str, wanted: set[str], header_line: int | None
) -> tuple[tuple[float, ...], Layout] | None:
    rows, lengths = [], []
    try:
        for first, last, cells in records(lines, delimiter):
            if kept := trimmed(cells):
                rows.append(Record(first, last, kept))
                lengths.append(len(cells))
    except csv.Error:
        pass  # The rows before it are enough here. Reading the file will report it, with its line.
    candidates = [row for row in rows if header_line in (None, row.line)]
    if not candidates:
        return None
    # Titles have one cell, or a few and then padding. In a short file they can outnumber the rows.
    widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1 or len(rows[-1].cells) == 1)
    width = max(widths, key=lambda n: (widths[n], n))

    def merit(row: Record) -> tuple[int, bool]:
        return len(wanted & {folded(cell) for cell in row.cells}), len(row.cells) >= width

    header = max(candidates, key=merit)
    length = lengths[rows.index(header)]
    cells = [cell for row in rows if row.line > header.line for cell in row.cells]
    numeric = sum(bool(_NUMBER.fullmatch(cell)) for cell in cells[:1000]) / max(len(cells[:1000]), 1)
    score = (merit(header)[0], len(header.cells) > 1, lengths.count(length) / len(rows), numeric)
    return score, Layout(delimiter, header)
