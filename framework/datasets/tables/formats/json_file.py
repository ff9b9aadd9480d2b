"""A JSON file of records as chunks of columns: an object on each line, an array of objects, or pandas' frame."""

import itertools
import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from framework._support.files import PathLike
from framework.datasets.tables.formats.text import TextFile
from framework.datasets.tables.table import MOST_COLUMNS, Cells, Table, chunk_rows, folded
from framework.datasets.tables.values.arrays import plain
from framework.errors import TableError

_MOST_ROWS = 4096  # In a chunk. One cell may be a long list.
_SPACES = re.compile(r"\s*")
_AFTER_RECORD = re.compile(r"\s*(,?)\s*")
_START_CHARACTERS = 1 << 16
_NESTED = re.compile(r'\ufeff?\s*\{\s*"(?:[^"\\]|\\.)*"\s*:\s*\{')  # An object whose first value is one too.
_NEXT_LINE = re.compile(r"\}\s*\n\s*\{")
_WHOLE = re.compile(r"-?\d+")

Record = dict[str, Any]


class JsonFile(Table):
    """The columns are the keys of all the objects, in the order in which they first come.

    Arrow's own reader is not used: it names no line in its errors, and refuses a column of mixed types even if
    `drop=` names it.
    """

    unit = "line"

    def __init__(self, path: PathLike, *, encoding: str | None = None) -> None:
        self.label = str(path)
        self.text = TextFile(path, "JSON", encoding)
        self._array = self._read_array()
        self._frame = self._read_frame()
        if self._array is not None or self._frame is not None:
            self.unit = "record"
        keys: Record = {}
        for place, record in self._records(json.JSONDecoder(object_pairs_hook=_with_distinct_keys)):
            if not record.keys() <= keys.keys():
                self._check_new_keys(record, keys, place)
                keys |= record
            if len(keys) > MOST_COLUMNS:
                break
        if not keys:
            raise TableError(f"The dataset is empty: {path} has no rows.")
        if all(isinstance(value, dict) for value in keys.values()):
            raise TableError(
                f"{path} holds objects within objects, and no rows. Save one flat object for each row, as pandas' "
                "to_json does with orient='records'."
            )
        self._keys = list(keys)
        self._set_names([" ".join(key.split()) for key in keys])

    def chunks(self, names: Sequence[str]) -> Iterator[dict[str, Cells]]:
        keys = dict(zip(self.names, self._keys, strict=True))
        records = self._records(json.JSONDecoder())
        while chunk := dict(itertools.islice(records, min(chunk_rows(names), _MOST_ROWS))):
            arrays = {}
            for name in names:
                key = keys[name]
                arrays[name] = plain([record.get(key) for record in chunk.values()])
            yield from self._chunk(arrays, np.array(list(chunk)))

    def _read_array(self) -> str | None:
        """The whole text if it is an array, which may be all on one line."""
        with self.text.characters() as text:
            while (character := text.read(1)).isspace() or character == "\ufeff":
                pass
        return self.text.whole() if character == "[" else None

    def _read_frame(self) -> list[Record] | None:
        """The rows, if the file is one object of objects as from pandas' to_json: by columns, or else by rows.

        Whichever keys are whole numbers are the rows' labels. If both are, or neither, nothing tells.
        """
        with self.text.characters() as text:
            start = text.read(_START_CHARACTERS)
        if not _NESTED.match(start) or _NEXT_LINE.search(start):
            return None
        content = self.text.whole().lstrip("\ufeff").strip()
        outer, end = self._decode(json.JSONDecoder(object_pairs_hook=_with_distinct_keys), content, 0, 1)
        if end < len(content) or not all(isinstance(inner, dict) for inner in outer.values()):
            return None
        inner_keys = dict.fromkeys(key for inner in outer.values() for key in inner)
        is_by_rows, is_by_columns = (all(map(_WHOLE.fullmatch, keys)) for keys in (outer, inner_keys))
        if is_by_rows == is_by_columns:
            return None
        if is_by_rows:
            return list(outer.values())
        if any(len(column) < len(inner_keys) for column in outer.values()):
            raise TableError(f"{self.label}: its columns do not all have the same rows. Write null for a missing cell.")
        return [{name: column[label] for name, column in outer.items()} for label in inner_keys]

    def _records(self, decoder: json.JSONDecoder) -> Iterator[tuple[int, Record]]:
        """Each object with its place: its line, or else its number from 1."""
        if self._frame is not None:
            yield from enumerate(self._frame, 1)
            return
        if self._array is not None:
            yield from self._records_of_array(decoder, self._array)
            return
        for number, line in enumerate(self.text.lines(), 1):
            if line := line.strip():
                record, end = self._decode(decoder, line, 0, number)
                if end < len(line):
                    raise self._malformed(number, "More follows the object")
                yield number, record

    def _records_of_array(self, decoder: json.JSONDecoder, text: str) -> Iterator[tuple[int, Record]]:
        position = _match(_SPACES, text, text.index("[") + 1).end()
        number = 0
        while not text.startswith("]", position):
            number += 1
            record, end = self._decode(decoder, text, position, number)
            yield number, record
            after = _match(_AFTER_RECORD, text, end)
            position = after.end()
            if not after[1] and not text.startswith("]", position):
                raise self._malformed(number, "No comma or closing bracket follows it")
        if text[position + 1 :].strip():
            raise self._malformed(number, "More follows the end of the array")

    def _decode(self, decoder: json.JSONDecoder, text: str, start: int, place: int) -> tuple[Record, int]:
        try:
            record, end = decoder.raw_decode(text, start)
        except RecursionError:
            raise TableError(f"{self.label}, {self.unit} {place}: it nests too deeply. Flatten it.") from None
        except _RepeatedKey as error:
            raise TableError(f"{self.label}, {self.unit} {place}: the key {error} comes twice. Keep one.") from None
        except json.JSONDecodeError as error:
            raise self._malformed(place, error.msg if self._array is None else str(error)) from None
        except ValueError as error:  # An integer of thousands of digits.
            raise self._malformed(place, str(error)) from None
        if not isinstance(record, dict):
            raise self._malformed(place, f"It is a {type(record).__name__}")
        return record, end

    def _check_new_keys(self, record: Record, keys: Record, place: int) -> None:
        """A key that takes the place of a like one would make two columns, each half empty."""
        absent = {folded(key): key for key in keys if key not in record}
        for key in record:
            if key not in keys and (other := absent.get(folded(key))):
                raise self.error(place, key, f"earlier rows have the key {other!r} instead. Spell them alike.")

    def _malformed(self, place: int, reason: str) -> TableError:
        return TableError(
            f"{self.label}, {self.unit} {place}: {reason}. The file must have a whole object on each line, as in "
            '{"a": 1}, or be one array of such objects.'
        )


class _RepeatedKey(Exception):
    pass


def _with_distinct_keys(pairs: list[tuple[str, Any]]) -> Record:
    record = dict(pairs)
    if len(record) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise _RepeatedKey(repr(key))
    return record


def _match(pattern: re.Pattern[str], text: str, position: int) -> re.Match[str]:
    match = pattern.match(text, position)
    assert match is not None, "the patterns match an empty text too"
    return match
