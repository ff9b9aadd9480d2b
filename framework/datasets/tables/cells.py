"""Reading a column's cells as numbers or as text."""

import unicodedata
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from framework.datasets.tables.table import Table, arrow

_MISSING = ["", "na", "n/a", "nan", "null", "#n/a", "<na>", "?"]
_SPACES = " '\u2019\u00a0\u202f\u2009"  # Each groups thousands somewhere.


class Numbers(NamedTuple):
    values: np.ndarray  # float64, with NaN for a cell that is missing or no number. Lists give a second axis.
    missing: np.ndarray
    integers: bool  # Whether all were written as integers.

    @property
    def invalid(self) -> np.ndarray:
        finite = np.isfinite(self.values)
        return ~(finite.all(axis=1) if finite.ndim > 1 else finite) & ~self.missing


def plain(column: Any) -> Any:
    """The column without dictionary encoding, and with one type for all text."""
    pa = arrow()
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    textual = column.type in (pa.large_string(), pa.string_view(), pa.null())
    return column.cast(pa.string()) if textual else column


def is_text(column: Any) -> bool:
    return column.type == arrow().string()


def is_list(column: Any) -> bool:
    types = arrow().types
    return types.is_list(column.type) or types.is_large_list(column.type) or types.is_fixed_size_list(column.type)


def is_numeric(kind: Any) -> bool:
    types = arrow().types
    return any(test(kind) for test in (types.is_integer, types.is_floating, types.is_boolean, types.is_decimal))


def as_text(column: Any) -> Any:
    """Cells as stripped text, with "" for none."""
    pc = arrow("compute")
    text = pc.utf8_trim_whitespace(column.cast(arrow().string()).fill_null(""))
    if not is_text(column) and arrow().types.is_floating(column.type):
        text = pc.if_else(pc.is_nan(column).fill_null(True), "", text)
    return text


def says_missing(text: Any) -> np.ndarray:
    pc = arrow("compute")
    return flags(pc.is_in(pc.ascii_lower(text), arrow().array(_MISSING)))


def flags(booleans: Any) -> np.ndarray:
    return booleans.to_numpy(zero_copy_only=False)


def matches(text: Any, pattern: str) -> np.ndarray:
    return flags(arrow("compute").match_substring_regex(text, pattern))


def as_numbers(column: Any, decimal: str) -> Numbers:
    """A column of numbers or text. The words true and false count as 1 and 0."""
    pa, pc = arrow(), arrow("compute")
    if not is_text(column):
        values = flags(column.cast(pa.float64(), safe=False))
        return Numbers(values, np.isnan(values), pa.types.is_integer(column.type) or pa.types.is_boolean(column.type))
    text = as_text(column)
    if decimal == ".":
        try:
            values = text.cast(pa.float64()).to_numpy()
            return Numbers(values, np.isnan(values), not _holds_any(text, b".eE"))
        except pa.ArrowInvalid:
            pass
    missing, valid = says_missing(text), matches(text, _pattern(decimal))
    digits = pc.replace_substring_regex(text, f"[{_SPACES}{'.' if decimal == ',' else ','}]", "")
    digits = pc.replace_substring(pc.replace_substring(digits, ",", "."), "\u2212", "-")
    values = np.array(flags(pc.if_else(valid, digits, None).cast(pa.float64())))
    for word, value in (("false", 0), ("true", 1)):
        values[flags(pc.equal(pc.ascii_lower(text), word))] = value
    return Numbers(values, missing, not (valid & matches(digits, "[.eE]")).any())


def _holds_any(text: Any, characters: bytes) -> bool:
    """For text that is no slice of a longer array. Searching its bytes is many times faster than a pattern."""
    content = bytes(text.buffers()[2] or b"")
    return any(character in content for character in characters)


def _pattern(decimal: str) -> str:
    group = f"[{_SPACES}{'.' if decimal == ',' else ','}]"
    whole = rf"(\d+|[1-9]\d{{0,2}}({group}\d{{3}})+)"
    return rf"^[-+\x{{2212}}]?({whole}([{decimal}]\d*)?|[{decimal}]\d+)([eE][-+]?\d+)?$"


def detect_decimal(table: Table, names: Sequence[str]) -> str:
    """The decimal mark, by the first cells that can be read in only one way."""
    if table.decimal:
        return table.decimal
    doubt = None
    for columns, places in table.chunks(names):
        votes = 0
        for name, text in columns.items():
            if not _holds_any(text, b".,"):
                continue
            point, comma = matches(text, _pattern(".")), matches(text, _pattern(","))
            votes += int((point & ~comma).sum()) - int((comma & ~point).sum())
            both = point & comma & matches(text, "," if table.usual_decimal else "[.,]")
            if doubt is None and both.any():
                row = both.argmax()
                doubt = table.error(
                    places[row],
                    name,
                    f"in {text[row].as_py()!r} the mark could be a decimal one or group thousands. "
                    "Pass decimal='.' or decimal=','.",
                )
        if votes:
            return "." if votes > 0 else ","
    if doubt:
        raise doubt
    return "."


def canonical(word: str) -> str:
    """One spelling for text that looks the same: macOS writes é as two characters, and spreadsheets hard spaces."""
    return unicodedata.normalize("NFC", word).replace("\u00a0", " ").replace("\r\n", "\n")
