"""A CSV file as chunks of text cells, each row with its line number."""

import io
import itertools
import math
import re
import warnings
from collections.abc import Iterator, Sequence

import charset_normalizer
import pyarrow as pa

from framework._support.files import PathLike
from framework.datasets.sources.files import opened
from framework.datasets.tables.dialect import detect_layout
from framework.datasets.tables.records import Records, parse, unclosed_quote, whole_rows
from framework.datasets.tables.table import Column, Table

_SAMPLE_LINES = 200
_SAMPLE_BYTES = 1 << 20
_BLOCK_CHARACTERS = 4 << 20
_LONGEST_ROW = 16 << 20
_UNICODE = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32"]
_NOT_TEXT = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"PAR1")


class CsvFile(Table):
    """A text file, gzipped or not. `expected` are names that its header should have; `from_csv` describes the rest."""

    unit = "line"

    def __init__(
        self,
        path: PathLike,
        expected: Sequence[str],
        delimiter: str | None,
        decimal: str | None,
        encoding: str | None,
        header_line: int | None,
        names: Sequence[str] | None,
    ) -> None:
        if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n'):
            raise ValueError(f"delimiter is one character, such as ';', not {delimiter!r}.")
        if decimal not in (None, ".", ","):
            raise ValueError(f"decimal is '.' or ',', not {decimal!r}.")
        self.path, self.label, self.decimal = path, str(path), decimal
        self.encoding = encoding or _detect_encoding(path)
        lines = (line for block in self._blocks() for line in io.StringIO(block))
        sample = list(itertools.islice(lines, _SAMPLE_LINES + (header_line or 0)))
        # Any text that is taken for UTF-16 in error becomes a single line.
        if len(sample) < 2 and (names is None or self.encoding.startswith("utf_16_")):
            raise ValueError(f"The dataset is empty: {path} has no rows as {self.encoding}. If it has, pass encoding=.")
        self.layout = detect_layout("".join(sample), self.label, expected, delimiter, header_line, names is not None)
        # Semicolons come from countries where 1.234 is a thousand and more.
        self.usual_decimal = None if self.layout.delimiter == ";" else "."
        header = [" ".join(name.split()) for name in (self.layout.header if names is None else names)]
        remedy = f"Name them all with names=[...] and header_line={self.layout.header_line}."
        self._set_names([name or f"column {number}" for number, name in enumerate(header, 1)], remedy)
        self.unnamed = [name for name, written in zip(self.names, header, strict=True) if not written]

    def chunks(self, names: Sequence[str]) -> Iterator[dict[str, Column]]:
        for records in self._records():
            self._check_lengths(records)
            filled = records.widths > 0
            table = pa.record_batch(records.columns[: len(self.names)], self.names).select(names).filter(filled)
            if filled.any():
                lines = records.lines[:-1][filled]
                yield {name: Column(self, name, table[name], lines) for name in names}

    def _records(self) -> Iterator[Records]:
        """The rows below the header, a block at a time."""
        delimiter, line, text = self.layout.delimiter, self.layout.data_line, ""
        for block in self._blocks(skip=line - 1):
            text += block
            if whole := whole_rows(text, delimiter):
                records = parse(whole, delimiter, len(self.names), line)
                yield records
                text, line = text[len(whole) :], records.lines[-1]  # A quoted cell may go on in the next block.
            if len(text) > _LONGEST_ROW:
                break
        if text:
            raise unclosed_quote(self.label, line)

    def _check_lengths(self, records: Records) -> None:
        """A row may be blank, or longer than the header by empty cells."""
        width = len(self.names)
        short = (records.lengths < width) & (records.widths > 0)
        if (wrong := short | (records.widths > width)).any():
            line, length = records.lines[wrong.argmax()], records.lengths[wrong.argmax()]
            where = f"ends before column {self.names[length]!r}" if length < width else "goes on"
            raise ValueError(
                f"{self.label}, line {line}: the row {where}: it has {length} cells where the header has {width}. "
                f"Mend the row, quoting any cell that holds {self.layout.delimiter!r}; or, if the layout was "
                "misread, pass delimiter= or header_line=."
            )

    def _blocks(self, skip: int = 0) -> Iterator[str]:
        """The text after `skip` lines, in blocks of whole lines that each end in a line feed."""
        # Bytes that cannot be decoded become U+FFFD, so that the line that holds them can be named.
        with opened(self.path, "CSV") as file, io.TextIOWrapper(file, self.encoding, "replace") as text:
            first = 1 + len(list(itertools.islice(text, skip)))
            while block := text.read(_BLOCK_CHARACTERS) + text.readline(_LONGEST_ROW):
                if bad := re.search("[\0\ufffd]", block):
                    line = first + block.count("\n", 0, bad.start())
                    problem = "holds a NUL character" if bad[0] == "\0" else f"is not {self.encoding} text"
                    raise ValueError(f"line {line} {problem}. Mend the line, or pass encoding=.")
                first += block.count("\n")
                if len(block) == _BLOCK_CHARACTERS + _LONGEST_ROW:
                    raise ValueError(f"line {first} has over {_LONGEST_ROW} characters.")
                # Joining files leaves their byte-order marks at the starts of lines, and DOS ends a file with Ctrl-Z.
                yield re.sub("\n[\ufeff\x1a]+", "\n", block.lstrip("\ufeff\x1a")).removesuffix("\n") + "\n"


def _detect_encoding(path: PathLike) -> str:
    """UTF-8 if charset-normalizer finds that it fits, else its choice among the rest of Unicode and Windows-1252."""
    sample = _sample(path)
    # In UTF-16 and UTF-32 every line end has a zero byte, and in the other two no character of a table has.
    # Given more code pages, the library cannot tell the Western ones apart in a short file.
    encodings = _UNICODE if b"\0" in sample else ["utf_8", "cp1252"]
    # A table is no prose, so there is no limit on how messy the text may look.
    matches = charset_normalizer.from_bytes(
        sample, threshold=math.inf, cp_isolation=encodings, preemptive_behaviour=False
    )
    match = min(matches, key=_unlikeliness, default=None)
    if match is None:
        raise ValueError(f"{path} is neither Unicode nor Windows-1252 text. Pass its encoding as encoding=.")
    if match.encoding not in _UNICODE:
        message = f"{path} was read as {match.encoding}, which is a guess. Pass encoding= to confirm or correct it."
        warnings.warn(message, stacklevel=4)
    return match.encoding


def _unlikeliness(match: charset_normalizer.CharsetMatch) -> tuple[bool, bool, bool]:
    """The wrong byte order leaves no line end, and UTF-16 that is taken for UTF-8 has a NUL for each line end."""
    text = str(match)
    line_ends, nuls = text.count("\n") + text.count("\r"), text.count("\0")
    is_utf8 = "utf_8" in match.could_be_from_charset and nuls < max(line_ends, 1)
    return not is_utf8, line_ends == 0, nuls > 0


def _sample(path: PathLike) -> bytes:
    """The first part of the file that is not all ASCII, since a file may not fit in memory; else its last part."""
    with opened(path, "CSV") as file:
        sample = file.read(_SAMPLE_BYTES)
        if sample.startswith(_NOT_TEXT):
            raise ValueError("it is a spreadsheet, a zip archive or a Parquet file, not text. Save it as CSV.")
        while sample.isascii() and (more := file.read(_SAMPLE_BYTES)):
            sample = sample[-1024:] + more
        while not sample[-2:].isascii() and (more := file.read(4)):  # Do not end within a character.
            sample += more
        return sample
