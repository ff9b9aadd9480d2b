"""Cells as words: the text of a category, whatever the type of its column."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from framework.datasets.tables.table import Cells
from framework.datasets.tables.values.arrays import in_days, stripped, written_number
from framework.datasets.tables.values.spellings import canonical

_ZERO_TIME = r"( 00:00:00)?(\.0+)?$"
_BETWEEN_WORDS = r"[^\pL\pM\pN\p{So}]+"
# Scripts that are written without spaces, and symbols such as emoji. Each such character counts as a word.
_WORD_BY_ITSELF = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{So}]"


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


def split_words(text: pa.Array) -> tuple[np.ndarray, pa.Array]:
    """The words of free text, in order and in lower case: the position of each one's cell, and the words."""
    spaced = pc.replace_substring_regex(pc.utf8_lower(text), _WORD_BY_ITSELF, r" \0 ")
    lists = pc.split_pattern_regex(spaced, _BETWEEN_WORDS)
    words = lists.flatten()
    is_word = pc.not_equal(words, "")
    return lists.value_parent_indices().filter(is_word).to_numpy(), words.filter(is_word)


def distinct_words(words: pa.DictionaryArray) -> tuple[list[str], np.ndarray]:
    """The words that occur, some perhaps twice, and each cell's position among them."""
    used = words.indices.dictionary_encode()
    return words.dictionary.take(used.dictionary).to_pylist(), used.indices.to_numpy()
