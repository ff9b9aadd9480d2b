"""A CSV file as chunks of text cells, each row with its line number."""

import csv
import gzip
import io
import itertools
import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import IO, Any

import numpy as np

from framework._support.files import PathLike
from framework.datasets.tables.dialect import detect_encoding, detect_layout, records, trimmed
from framework.datasets.tables.table import Chunk, Table, arrow

_SAMPLE_LINES = 200
_BLOCK_CHARACTERS = 4 << 20
_LONGEST_LINE = 16 << 20


class CsvFile(Table):
    unit = "line"

    def __init__(
        self,
        path: PathLike,
        expected: Sequence[str],
        *,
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
        with self._bytes() as file:
            self.encoding = encoding or detect_encoding(file, self.label)
        with self._lines() as lines:
            sample = list(itertools.islice(lines, _SAMPLE_LINES + (header_line or 0)))
        named = names is not None
        self.delimiter, header = detect_layout(sample, self.label, expected, delimiter, header_line, named)
        # Semicolons come from countries where 1.234 is a thousand and more.
        self.usual_decimal = None if self.delimiter == ";" else "."
        self.skip = header.last_line
        if names is not None and header_line is None:
            self.skip = int(bool(re.match('"?sep=', sample[0], re.IGNORECASE)))
        cells = [" ".join(cell.split()) for cell in (header.cells if names is None else names)]
        self.names = [cell or f"column {number}" for number, cell in enumerate(cells, 1)]
        self.unnamed = [name for name, cell in zip(self.names, cells, strict=True) if not cell]
        self._check_names(f"Name them all with names=[...] and header_line={header.line}.")

    def chunks(self, names: Sequence[str]) -> Iterator[Chunk]:
        pc, numbers = arrow("compute"), {name: number for number, name in enumerate(self.names)}
        with self._lines() as lines:
            done = sum(1 for _ in itertools.islice(lines, self.skip))
            while block := _block(lines):
                columns, places, done = self._parse_plain(block, done) or self._parse(block, lines, done)
                columns = [pc.utf8_trim_whitespace(column) for column in columns]
                filled = np.any([pc.binary_length(column).to_numpy() for column in columns], axis=0)
                if filled.any():
                    yield Chunk({name: columns[numbers[name]].filter(filled) for name in names}, places[filled])

    def _parse_plain(self, block: list[str], done: int) -> tuple[list[Any], np.ndarray, int] | None:
        """Arrow is fast, but knows no line numbers and no spaces before quotes: it gets blocks that need neither."""
        text, pa, pcsv = "".join(block), arrow(), arrow("csv")
        if '"' in text or self.delimiter == " " or not self.delimiter.isascii():
            return None
        content = text.encode()
        try:
            table = pcsv.read_csv(
                pa.BufferReader(content),
                pcsv.ReadOptions(column_names=self.names, use_threads=False, block_size=len(content) + 1),
                pcsv.ParseOptions(delimiter=self.delimiter),
                pcsv.ConvertOptions(column_types=dict.fromkeys(self.names, pa.string())),
            )
        except pa.ArrowInvalid:
            return None
        places = done + 1 + np.flatnonzero([line[0] not in "\r\n" for line in block])
        return [column.combine_chunks() for column in table.columns], places, done + len(block)

    def _parse(self, block: list[str], more: Iterator[str], done: int) -> tuple[list[Any], np.ndarray, int]:
        def lines() -> Iterator[str]:
            yield from tuple(block)
            for line in more:  # A quoted cell may go on past the block's end.
                block.append(line)
                yield line

        rows, places, width, last = [], [], len(self.names), done
        try:
            for first, end, cells in records(lines(), self.delimiter, done):
                if end > first:
                    self._check_quotes(block[first - done - 1 : end - done])
                last = end
                if len(cells) == width or self._fits(cells, first):
                    rows.append(cells[:width])
                    places.append(first)
                if last == done + len(block):
                    break
        except csv.Error as error:
            raise ValueError(
                f"{self.label}, line {last + 1}: a quote is never closed, or a cell is too long ({error})."
            ) from None
        pa = arrow()
        columns = [pa.array(cells, pa.string()) for cells in (zip(*rows, strict=True) if rows else [()] * width)]
        return columns, np.array(places, np.int64), last

    def _check_quotes(self, lines: list[str]) -> None:
        """A stray quote swallows the rows after it, which only a strict reading notices."""
        tight = [re.sub('" +', '"', line) for line in lines]
        list(csv.reader(tight, delimiter=self.delimiter, skipinitialspace=True, strict=True))

    def _fits(self, cells: list[str], line: int) -> bool:
        """Whether a row of another width is only longer by empty cells. A blank row is skipped."""
        kept, width = trimmed(cells), len(self.names)
        if kept and not len(kept) <= width <= len(cells):
            where = f"ends before column {self.names[len(cells)]!r}" if len(cells) < width else "goes on"
            raise ValueError(
                f"{self.label}, line {line}: the row {where}: it has {len(cells)} cells where the header has "
                f"{width}. Mend the row, quoting any cell that holds {self.delimiter!r}; or, if the layout was "
                "misread, pass delimiter= or header_line=."
            )
        return bool(kept)

    @contextmanager
    def _bytes(self) -> Iterator[IO[bytes]]:
        with open(self.path, "rb") as raw:
            file: Any = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
            try:
                yield file
            except (EOFError, zlib.error, gzip.BadGzipFile) as error:
                raise ValueError(f"Cannot read {self.label}: it is cut short or damaged ({error}).") from error

    @contextmanager
    def _lines(self) -> Iterator[Iterator[str]]:
        # Bytes that cannot be decoded become U+FFFD, so that the line that holds them can be named.
        with self._bytes() as file, io.TextIOWrapper(file, self.encoding, "replace", newline="") as text:
            yield self._checked(text)

    def _checked(self, text: IO[str]) -> Iterator[str]:
        for number, line in enumerate(iter(lambda: text.readline(_LONGEST_LINE), ""), 1):
            if len(line) == _LONGEST_LINE:
                raise ValueError(
                    f"{self.label}, line {number}: a line may have {_LONGEST_LINE - 1} characters at most."
                )
            if "\0" in line or "\ufffd" in line:
                raise ValueError(
                    f"{self.label}, line {number}: this is not {self.encoding} text. Mend the line, or pass encoding=."
                )
            # Joining files leaves their byte-order marks at the starts of lines, and DOS ends a file with Ctrl-Z.
            yield line.lstrip("\ufeff\x1a") or "\n"


def _block(lines: Iterator[str]) -> list[str]:
    block, length = [], 0
    for line in lines:
        block.append(line)
        if (length := length + len(line)) > _BLOCK_CHARACTERS:
            break
    return block
