"""A CSV file as chunks of text cells, each row with its line number."""

import io
import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from framework._support.files import PathLike
from framework.datasets.tables.dialect import detect_layout
from framework.datasets.tables.records import Records, parse, unclosed_quote, whole_rows
from framework.datasets.tables.table import Column, Table, chunk_rows, folded
from framework.datasets.tables.text import LONGEST_ROW, TextFile

_SAMPLE_LINES = 200
_SAMPLE_CHARACTERS = 1 << 18
_LEAST_SAMPLE_LINES = 8
# Each column of each block has a fixed cost. With blocks of one size, time would grow as the square of the columns.
_LEAST_BLOCK_ROWS = 1024
_LARGEST_BLOCK = 128 << 20


class CsvFile(Table):
    """A delimited text file. `expected` are names that its header should have; `from_csv` describes the rest."""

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
        self.label, self.decimal = str(path), decimal
        self.text = TextFile(path, "CSV", encoding)
        sample, encoding = self._sample(header_line or 0), self.text.encoding
        if sample and sample[0].lstrip(" [").startswith('{"'):
            raise ValueError(f"{path} holds JSON. If it has an object on each line, read it with Dataset.from_jsonl.")
        # Any text that is taken for UTF-16 in error becomes a single line.
        if len(sample) < 2 and (names is None or encoding.startswith("utf_16_")):
            raise ValueError(f"The dataset is empty: {path} has no rows as {encoding}. If it has, pass encoding=.")
        self.layout = detect_layout("".join(sample), self.label, expected, delimiter, header_line, names)
        self.delimiter = self.layout.delimiter
        usual_length = sorted(map(len, sample))[len(sample) // 2]
        self.block_characters = min(_LEAST_BLOCK_ROWS * usual_length, _LARGEST_BLOCK)
        header = [" ".join(name.split()) for name in (self.layout.header if names is None else names)]
        remedy = f"Name them all with names=[...] and header_line={self.layout.header_line}."
        self._set_names([name or f"column {number}" for number, name in enumerate(header, 1)], remedy)
        self.unnamed = [name for name, written in zip(self.names, header, strict=True) if not written]
        self.header = self.layout.header if names is None or header_line else header

    def chunks(self, names: Sequence[str]) -> Iterator[dict[str, Column]]:
        first_gap = None
        for records in self._records():
            lines = records.lines[:-1]
            wanted = ~np.isin(lines, self.skipped)
            self._check_lengths(records, wanted)
            filled = wanted & (records.widths > 0)
            gaps = lines[wanted & ~filled & (records.lengths >= len(self.names))]
            first_gap = first_gap or (int(gaps[0]) if gaps.size else None)
            # In a single column, the blank lines that end a file cannot be told from gaps.
            if first_gap and (len(self.names) > 1 or (lines[filled] > first_gap).any()):
                self.first_empty_row = first_gap
            if self.skips_headers:
                filled &= ~self._repeats_header(records)
            if filled.any():
                yield self._chunk(dict(zip(self.names, records.columns, strict=True)), names, lines, filled)

    def _sample(self, header_line: int) -> list[str]:
        """The first lines; fewer if they are long."""
        sample, characters = [], 0
        for line in itertools.islice(self.text.lines(), _SAMPLE_LINES + header_line):
            sample.append(line)
            characters += len(line)
            if characters > _SAMPLE_CHARACTERS and len(sample) >= header_line + _LEAST_SAMPLE_LINES:
                break
        return sample

    def _records(self) -> Iterator[Records]:
        """The rows below the header, a block at a time."""
        line, text = self.layout.data_line, ""
        for block in self._blocks():
            text += block
            if whole := whole_rows(text, self.delimiter):
                records = parse(whole, self.delimiter, len(self.names), line)
                yield records
                text, line = text[len(whole) :], records.lines[-1]  # A quoted cell may go on in the next block.
            if len(text) > LONGEST_ROW:
                break
        if text:
            raise unclosed_quote(self.label, line)

    def _blocks(self) -> Iterator[str]:
        """A blank line costs as much as a whole row, so a block of very many lines is cut up."""
        most_lines = 4 * chunk_rows(self.names)
        for block in self.text.blocks(self.layout.data_line - 1, self.block_characters):
            if block.count("\n") <= most_lines:
                yield block
                continue
            lines = io.StringIO(block)
            while piece := "".join(itertools.islice(lines, most_lines)):
                yield piece

    def _repeats_header(self, records: Records) -> np.ndarray:
        """Mark the rows that are the header again, as in files that were joined end to end."""
        repeats, header = np.zeros(len(records.widths), bool), [folded(name) for name in self.header]
        # A header of numbers, such as 0,1,2, may well come again as a row.
        if not any(character.isalpha() for name in header for character in name):
            return repeats
        names = pc.utf8_lower(pa.array([*self.header, ""]))
        suspects = [np.asarray(pc.is_in(pc.utf8_lower(cells), names)) for cells in records.columns[:3]]
        for row in np.flatnonzero(np.all(suspects, axis=0) & (records.widths == len(header))):
            cells = [folded(column[row].as_py()) for column in records.columns[: len(header)]]
            repeats[row] = cells == header
            if not repeats[row] and sorted(cells) == sorted(header):
                line = records.lines[row]
                self.note("order", f"line {line} has the header's names in another order. Put all rows in one order.")
        if len(self.names) == 1 and repeats.any():
            self.note("header", f"line {records.lines[repeats.argmax()]} repeats the header, and was left out.")
        return repeats

    def _check_lengths(self, records: Records, wanted: np.ndarray) -> None:
        """A row may be blank, or longer than the header by empty cells."""
        width = len(self.names)
        short = (records.lengths < width) & (records.widths > 0)
        if (wrong := wanted & (short | (records.widths > width))).any():
            line, length = records.lines[wrong.argmax()], records.lengths[wrong.argmax()]
            where = f"ends before column {self.names[length]!r}" if length < width else "goes on"
            raise ValueError(
                f"{self.label}, line {line}: the row {where}: it has {length} cells where the header has {width}. "
                f"Mend the row, quoting any cell that holds {self.delimiter!r}; or leave it out with skip=[{line}]; "
                "or, if the layout was misread, pass delimiter= or header_line=."
            )
