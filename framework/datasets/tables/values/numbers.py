"""Cells as numbers: decimal marks, grouped thousands, percentages and prices."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from framework.datasets.tables.values.arrays import (
    GAP_WORDS,
    any_in_row,
    holds_any,
    is_among,
    is_text,
    matches,
    stripped,
)

EXACT_IN_FLOAT64 = 2**53  # Integers below this are.
# Among numbers and times, these mark a gap too. Among categories they are categories.
GAP_MARKS = [*GAP_WORDS, "-", "--", "\u2013", "\u2014", ".", "..", "none"]
CURRENCY = r"[A-Z]{0,2}\p{Sc}"

_SPACES = " '\u2019\u00a0\u202f\u2009"  # Each groups thousands somewhere.
_GROUPING = {".": f"[{_SPACES},]", ",": f"[{_SPACES}.]"}  # For each decimal mark.
NUMBER = {
    mark: rf"^[-+\x{{2212}}]?((\d+|[1-9]\d{{0,2}}({group}\d{{3}})+)([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?$"
    for mark, group in _GROUPING.items()
}
_WITH_UNIT = (
    r"^(?P<sign>[-+\x{2212}]?)"
    rf"(?P<before>{CURRENCY}|[A-Z]{{3}}\pZ)?\pZ?"
    rf"(?P<digits>[-+\x{{2212}}]?[.,]?\d(?:[\d.,{_SPACES}]*\d)?)"
    rf"(?P<after>\pZ?(?:%|{CURRENCY}|°[CF]?)|\pZ\pL[\pL/²³]*\.?)?$"
)
# As accounts write a loss. With no decimals, 2- is more likely a grade.
_NEGATIVE = r"^(?:\((.*\d.*)\)|(.*\d[.,]\d+)-)$"
_FULL_WIDTH = {code + 0xFEE0: code for code in b"0123456789.,+-%"}  # As East Asian keyboards type them.


class Numbers(NamedTuple):
    values: np.ndarray  # float64, with NaN for a cell that is missing or no number.
    missing: np.ndarray
    are_integers: bool  # Whether all were written as integers.
    units: pa.Array | None = None  # Each cell's "%", "$" or "kg", or "". None if no cell has one.

    @property
    def invalid(self) -> np.ndarray:
        return any_in_row(~np.isfinite(self.values)) & ~self.missing


def as_numbers(array: pa.Array, decimal: str) -> Numbers:
    """A column of numbers or text. The words true and false count as 1 and 0, and 10% is 0.1."""
    if not is_text(array):
        values = np.asarray(array.cast(pa.float64(), safe=False))
        return Numbers(values, np.isnan(values), pa.types.is_integer(array.type) or pa.types.is_boolean(array.type))
    text = stripped(array)
    # Arrow reads plain numbers many times faster than the patterns below.
    if decimal == "." and (numbers := _plain_numbers(text)):
        return numbers
    coded = text.dictionary_encode()
    positions = coded.indices.to_numpy()
    distinct = _spelt_numbers(coded.dictionary, decimal)
    units = None if distinct.units is None else distinct.units.take(positions)
    return Numbers(distinct.values[positions], distinct.missing[positions], distinct.are_integers, units)


def _plain_numbers(text: pa.Array) -> Numbers | None:
    """None unless every cell is empty or a number as programs write it."""
    is_empty = pc.equal(text, "")
    filled = pc.if_else(is_empty, None, text) if is_empty.true_count else text
    with suppress(pa.ArrowInvalid):
        filled[:16].cast(pa.float64())  # A cast that fails is slow, so a column of words is found out first.
        values = np.asarray(filled.cast(pa.float64()))
        return Numbers(values, np.isnan(values), not holds_any(text, b".eE"))
    return None


def _spelt_numbers(text: pa.Array, decimal: str) -> Numbers:
    bare, units = without_units(text)
    is_number = matches(bare, NUMBER[decimal])
    digits = _plain_digits(bare, decimal)
    values = np.array(pc.if_else(is_number, digits, None).cast(pa.float64()))
    are_integers = not (is_number & matches(digits, "[.eE]")).any()
    for value, word in enumerate(["false", "true"]):
        values[is_among(text, [word])] = value
    if units is not None:
        is_percentage = np.asarray(pc.equal(units, "%"))
        values[is_percentage] /= 100
        are_integers &= not is_percentage.any()
    return Numbers(values, is_among(text, GAP_MARKS), are_integers, units)


def without_units(text: pa.Array) -> tuple[pa.Array, pa.Array | None]:
    """The cells with "$-5", "-5 kg" and "($5)" as "-5", and their units. Other cells stay as they are."""
    if holds_any(text, b"\xef"):  # The first byte of those characters.
        text = pa.array([cell.translate(_FULL_WIDTH) for cell in text.to_pylist()], pa.string())
    if pc.any(pc.or_(pc.ends_with(text, ")"), pc.ends_with(text, "-"))).as_py():
        text = pc.replace_substring_regex(text, _NEGATIVE, r"-\1\2")
    # Compiling the pattern of units takes milliseconds, so plain numbers and plain words are found out first.
    if matches(text, rf"^[-+\d.,eE{_SPACES}]*$").all() or not matches(text, r"^[^a-z]*\d").any():
        return text, None
    parts = pc.extract_regex(text, _WITH_UNIT)
    sign, before, digits, after = parts.flatten()
    bare = pc.coalesce(pc.binary_join_element_wise(sign, digits, ""), text)
    units = stripped(pc.binary_join_element_wise(before, after, ""))
    return bare, units if matches(units, ".").any() else None


def as_integers(array: pa.Array, decimal: str) -> np.ndarray | None:
    """Every digit of integers that float64 would round, or None unless all are written as integers and fit int64."""
    if pa.types.is_floating(array.type):
        return None
    try:
        digits = pc.utf8_ltrim(_plain_digits(stripped(array), decimal), "+")
        return np.asarray(digits.cast(pa.int64()))
    except pa.ArrowInvalid:
        return None


def _plain_digits(text: pa.Array, decimal: str) -> pa.Array:
    digits = pc.replace_substring_regex(text, _GROUPING[decimal], "")
    return pc.replace_substring(pc.replace_substring(digits, ",", "."), "\u2212", "-")


def is_currency(unit: str) -> bool:
    return bool(matches(pa.array([unit]), f"^{CURRENCY}$")[0])
