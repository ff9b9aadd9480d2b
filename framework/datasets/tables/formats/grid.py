"""What CSV files and worksheets share: rows of text below a header, among blank rows and repeated headers."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from framework.datasets.tables.formats.header import changed_header, is_another_header
from framework.datasets.tables.formats.records import Records
from framework.datasets.tables.table import Cells, Table, chunk_rows, folded
from framework.errors import TableError

_PROBED_COLUMNS = 3  # A row is compared with the header only if most of so many first cells are among its names.


class Grid(Table):
    """A subclass finds the header, and gives the rows below it."""

    is_all_text = True
    header: list[str]  # As it is written, or else the names that the caller gave.
    header_line: int

    @abstractmethod
    def _records(self) -> Iterator[Records]:
        """The rows below the header, a block at a time, with a column for each name."""

    def chunks(self, names: Sequence[str]) -> Iterator[dict[str, Cells]]:
        # The empty rows since the last one that was filled. What they are depends on whether another follows.
        waiting = np.empty(0, np.int64)
        written = waiting  # Those of them that are more than a blank line.
        for records in self._records():
            lines = records.lines[:-1]
            is_wanted = ~np.isin(lines, self.skipped)
            is_filled = records.widths > 0
            is_header = self._is_header(records, is_wanted) if self.skips_headers else np.False_
            # A blank line among rows of several cells is spacing, whatever the caller wants.
            has_all_cells = (records.lengths >= len(self.names)) & (~records.is_blank | (len(self.names) == 1))
            is_empty = ~is_filled & has_all_cells & (self.empty_rows != "none")
            is_last = np.ones(len(lines), bool)
            if is_filled.any():
                yield from self._empty_chunks(names, waiting)
                waiting = written = waiting[:0]
                is_last = lines > lines[is_filled][-1]
                columns = dict(zip(self.names, records.columns, strict=True))
                kept = (is_filled & ~is_header) | (is_empty & ~is_last)
                yield from self._chunk({name: columns[name] for name in names}, lines, kept)
            waiting = np.append(waiting, lines[is_empty & is_last])
            written = np.append(written, lines[is_empty & is_last & ~records.is_blank])
        if self.empty_rows == "all" and written.size:
            yield from self._empty_chunks(names, waiting[waiting <= written[-1]])

    def _empty_chunks(self, names: Sequence[str], lines: np.ndarray) -> Iterator[dict[str, Cells]]:
        step = chunk_rows(names)
        for start in range(0, len(lines), step):
            part = lines[start : start + step]
            yield from self._chunk(dict.fromkeys(names, pa.repeat("", len(part))), part)

    def _name_columns(self, header: list[str], header_line: int, names: Sequence[str] | None) -> None:
        """`header` is empty if the table has none."""
        given = [" ".join(name.split()) for name in (header if names is None else names)]
        self._set_names(given, names=f"names=[...] for all columns, with header_line={header_line}")
        self.header = header or given
        self.header_line = header_line

    def _is_header(self, records: Records, is_wanted: np.ndarray) -> np.ndarray:
        """Which rows repeat the header, as in files that were joined. One that changes it is refused."""
        repeats = np.zeros(len(records.widths), bool)
        header = [folded(name) for name in self.header]
        # A header of numbers, such as 0,1,2, may well come again as a row.
        if not any(character.isalpha() for name in header for character in name):
            return repeats
        known = pc.utf8_lower(pa.array([name for name in self.header if name]))
        probed = [column for name, column in zip(self.header, records.columns, strict=False) if name][:_PROBED_COLUMNS]
        hits = np.sum([np.asarray(pc.is_in(pc.utf8_lower(column), known)) for column in probed], axis=0)
        for row in np.flatnonzero((2 * hits > len(probed)) & is_wanted).tolist():
            line = records.lines[row]
            cells = [folded(column[row].as_py()) for column in records.columns[: records.widths[row]]]
            repeats[row] = cells == header
            where = f"{self.label}, {self.unit}"
            if repeats[row] and len(self.names) == 1:
                problem = "the header comes again, or is a value. Take it out, or rename the column."
                raise TableError(f"{where} {line}: {problem}", skip=self.skipping(line))
            if not repeats[row] and is_another_header(cells, header) and not self._may_be_values(records, row):
                raise changed_header(where, line)
        return repeats

    def _may_be_values(self, records: Records, row: int) -> bool:
        """Whether the row's cells are common in their columns, as in a table of "home,away" with such values."""
        return all(pc.equal(column, column[row]).true_count > 1 for column in records.columns[:_PROBED_COLUMNS])
