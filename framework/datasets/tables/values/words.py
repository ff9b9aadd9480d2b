"""Cells as words: the text of a category, whatever the type of its column."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from framework.datasets.tables.table import Cells
from framework.datasets.tables.values.arrays import in_days, stripped, written_number
from framework.datasets.tables.values.spellings import canonical

_ZERO_TIME = r"( 00:00:00)?(\.0+)?$"


def as_words(cells: Cells) -> pa.DictionaryArray:
    """Each cell's text, with "" for none. A number is spelt the same whatever its column's type."""
    array = cells.array
    if pa.types.is_nested(array.type) or pa.types.is_binary(array.type):
        raise cells.refuse_type("categories")
    if pa.types.is_duration(array.type):
        array = pa.array(in_days(array))
    if pa.types.is_floating(array.type):
        return _words_of_floats(cells, array.to_numpy(zero_copy_only=False))
    text = stripped(array)
    if pa.types.is_timestamp(array.type):
        text = pc.replace_substring_regex(text, _ZERO_TIME, "", max_replacements=1)
    coded = text.dictionary_encode()
    words = coded.dictionary
    if not pc.all(pc.ascii_is_printable(words)).as_py():
        words = pa.array(map(canonical, words.to_pylist()), pa.string())
    return pa.DictionaryArray.from_arrays(coded.indices, words)


def _words_of_floats(cells: Cells, values: np.ndarray) -> pa.DictionaryArray:
    is_rounded = np.isfinite(values) & (abs(values) > 2.0 ** (np.finfo(values.dtype).nmant + 1))
    cells.refuse(is_rounded, "is a code that has lost its last digits as a float. Keep it as text or as an integer.")
    distinct, positions = np.unique(values + values.dtype.type(0), return_inverse=True)  # The sum makes -0.0 into 0.0.
    return pa.DictionaryArray.from_arrays(positions.astype("int32"), pa.array(map(written_number, distinct)))


def distinct_words(words: pa.DictionaryArray) -> tuple[list[str], np.ndarray]:
    """The words that occur, some perhaps twice, and each cell's position among them."""
    used = words.indices.dictionary_encode()
    return words.dictionary.take(used.dictionary).to_pylist(), used.indices.to_numpy()
