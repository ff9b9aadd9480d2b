"""Reading a column's cells as numbers or as text."""

import re
import unicodedata
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

EXACT_IN_FLOAT64 = 2**53  # Integers below this are.
MISSING = ["", "na", "n/a", "nan", "null", "#n/a", "<na>", "?"]
_SPACES = " '\u2019\u00a0\u202f\u2009"  # Each groups thousands somewhere.
_GROUPING = {".": f"[{_SPACES},]", ",": f"[{_SPACES}.]"}  # For each decimal mark.
NUMBER = {
    mark: rf"^[-+\x{{2212}}]?((\d+|[1-9]\d{{0,2}}({group}\d{{3}})+)([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?$"
    for mark, group in _GROUPING.items()
}


class Numbers(NamedTuple):
    values: np.ndarray  # float64, with NaN for a cell that is missing or no number. Lists give a second axis.
    missing: np.ndarray
    integers: bool  # Whether all were written as integers.

    @property
    def invalid(self) -> np.ndarray:
        return any_in_row(~np.isfinite(self.values)) & ~self.missing


def any_in_row(marks: np.ndarray) -> np.ndarray:
    """One mark for each cell, from a mark for each number of a cell."""
    return np.asarray(marks.any(axis=tuple(range(1, marks.ndim))))


def is_text(cells: pa.Array) -> bool:
    return cells.type == pa.string()


def is_list(cells: pa.Array) -> bool:
    return isinstance(cells.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def is_numeric(kind: pa.DataType) -> bool:
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal)
    return any(test(kind) for test in tests)


def as_text(cells: pa.Array) -> pa.Array:
    """Cells as stripped text, with "" for none."""
    text = cells if is_text(cells) else cells.cast(pa.string())
    text = pc.utf8_trim_whitespace(text.fill_null("") if text.null_count else text)
    if pa.types.is_floating(cells.type):
        return pc.if_else(pc.is_nan(cells).fill_null(True), "", text)
    return text


def says_missing(text: pa.Array) -> np.ndarray:
    return np.asarray(pc.is_in(pc.ascii_lower(text), pa.array(MISSING)))


def matches(text: pa.Array, pattern: str) -> np.ndarray:
    return np.asarray(pc.match_substring_regex(text, pattern))


def as_numbers(cells: pa.Array, decimal: str) -> Numbers:
    """A column of numbers or text. The words true and false count as 1 and 0."""
    if not is_text(cells):
        values = np.asarray(cells.cast(pa.float64(), safe=False))
        return Numbers(values, np.isnan(values), pa.types.is_integer(cells.type) or pa.types.is_boolean(cells.type))
    text = as_text(cells)
    if decimal == ".":
        with suppress(pa.ArrowInvalid):  # Arrow reads plain numbers many times faster than the patterns below.
            values = text.cast(pa.float64()).to_numpy()
            return Numbers(values, np.isnan(values), not holds_any(text, b".eE"))
    valid = matches(text, NUMBER[decimal])
    digits = _plain_digits(text, decimal)
    values = np.array(pc.if_else(valid, digits, None).cast(pa.float64()))
    for value, word in enumerate(["false", "true"]):
        values[np.asarray(pc.equal(pc.ascii_lower(text), word))] = value
    return Numbers(values, says_missing(text), not (valid & matches(digits, "[.eE]")).any())


def as_integers(cells: pa.Array, decimal: str) -> np.ndarray | None:
    """Every digit of integers that float64 would round, or None unless all are written as integers and fit int64."""
    if pa.types.is_floating(cells.type):
        return None
    try:
        digits = pc.utf8_ltrim(_plain_digits(as_text(cells), decimal), "+")
        return np.asarray(digits.cast(pa.int64()))
    except pa.ArrowInvalid:
        return None


def _plain_digits(text: pa.Array, decimal: str) -> pa.Array:
    digits = pc.replace_substring_regex(text, _GROUPING[decimal], "")
    return pc.replace_substring(pc.replace_substring(digits, ",", "."), "\u2212", "-")


def holds_any(text: pa.Array, characters: bytes) -> bool:
    """For text that is no slice of a longer array. Searching its bytes is many times faster than a pattern."""
    content = bytes(text.buffers()[2] or b"")
    return any(character in content for character in characters)


def whole_number(word: str) -> str:
    """The code 2 for 2.0, as pandas writes a column of codes that has a gap. Other words stay, and so does 2.000."""
    match = re.fullmatch(r"(-?\d+)[.,](0|00|0{4,})", word)
    return match[1] if match else word


def canonical(word: str) -> str:
    """One spelling for text that looks the same: macOS writes é as two characters, and spreadsheets hard spaces."""
    return unicodedata.normalize("NFC", word).replace("\u00a0", " ").replace("\r\n", "\n")
