"""A CSV file as rows of text cells, each with its line number."""

import io
import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from framework._support.files import PathLike
from framework.datasets.tables.formats.dialect import detect_layout
from framework.datasets.tables.formats.grid import Grid
from framework.datasets.tables.formats.header import SAMPLE_ROWS
from framework.datasets.tables.formats.records import Records, parse, unclosed_quote, whole_rows
from framework.datasets.tables.formats.text import LONGEST_ROW, TextFile
from framework.datasets.tables.table import chunk_rows
from framework.errors import TableError

_SAMPLE_CHARACTERS = 1 << 18
_LEAST_SAMPLE_LINES = 8
# Each column of each block has a fixed cost. With blocks of one size, time would grow as the square of the columns.
_LEAST_BLOCK_ROWS = 1024
_LARGEST_BLOCK = 128 << 20


class CsvFile(Grid):
    """A delimited text file. `expected` are names that its header should have; `from_csv` describes the rest."""

    unit = "line"

    def __init__(
        self,
        path: PathLike,
        expected: Sequence[str],
        *,
        delimiter: str | None = None,
        encoding: str | None = None,
        header_line: int | None = None,
        names: Sequence[str] | None = None,
    ) -> None:
        if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n'):
            raise ValueError(f"delimiter is one character, such as ';', not {delimiter!r}.")
        self.label = str(path)
        self.text = TextFile(path, "CSV", encoding)
        sample = self._sample(header_line or 0)
        if "".join("".join(sample[:3]).split()).lstrip("[").startswith('{"'):
            raise TableError(
                f"{path} holds JSON. Read it with Dataset.from_jsonl, or give it a name that ends in .json."
            )
        if len(sample) < (2 if names is None else 1):
            raise TableError(f"The dataset is empty: {path} has no rows.")
        layout = detect_layout("".join(sample), self.label, expected, delimiter, header_line, names)
        self.delimiter = layout.delimiter
        self._data_line = layout.data_line
        usual_length = sorted(map(len, sample))[len(sample) // 2]
        self._block_characters = min(_LEAST_BLOCK_ROWS * usual_length, _LARGEST_BLOCK)
        has_header = names is None or header_line
        self._name_columns(layout.header.names if has_header else [], layout.header.line, names)

    def _sample(self, header_line: int) -> list[str]:
        """The first lines; fewer if they are long."""
        sample = []
        characters = 0
        for line in itertools.islice(self.text.lines(), SAMPLE_ROWS + header_line):
            sample.append(line)
            characters += len(line)
            if characters > _SAMPLE_CHARACTERS and len(sample) >= header_line + _LEAST_SAMPLE_LINES:
                break
        return sample

    def _records(self) -> Iterator[Records]:
        line = self._data_line
        text = ""
        for block in self._blocks():
            text += block
            if whole := whole_rows(text, self.delimiter):
                records = parse(whole, self.delimiter, len(self.names), line)
                self._check_lengths(records)
                yield records
                line = records.lines[-1]
                text = text[len(whole) :]  # A quoted cell may go on in the next block.
            if len(text) > LONGEST_ROW:
                break
        if text:
            raise unclosed_quote(self.label, line)

    def _blocks(self) -> Iterator[str]:
        """A blank line costs as much as a whole row, so a block of very many lines is cut up."""
        most_lines = 4 * chunk_rows(self.names)
        for block in self.text.blocks(self._data_line - 1, self._block_characters):
            if block.count("\n") <= most_lines:
                yield block
                continue
            lines = io.StringIO(block)
            while piece := "".join(itertools.islice(lines, most_lines)):
                yield piece

    def _check_lengths(self, records: Records) -> None:
        """A row may be blank, or longer than the header by empty cells."""
        width = len(self.names)
        is_short = (records.lengths < width) & (records.widths > 0)
        is_wrong = (is_short | (records.widths > width)) & ~np.isin(records.lines[:-1], self.skipped)
        if not is_wrong.any():
            return
        line = records.lines[is_wrong.argmax()]
        length = records.lengths[is_wrong.argmax()]
        where = f"ends before column {self.names[length]!r}" if length < width else "goes on"
        raise TableError(
            f"{self.label}, line {line}: the row {where}: it has {length} cells where the header has {width}. "
            f"Mend the row, quoting any cell that holds {self.delimiter!r}.",
            skip=f"{self.skipping(line)} to leave it out",
            delimiter="delimiter= or header_line= if the layout was misread",
        )
