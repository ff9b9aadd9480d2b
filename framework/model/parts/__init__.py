"""The parts that a model or an estimator is made of, as JSON and arrays, and those parts put together again.

A part's state is the one that a pickle would hold. Unlike a pickle, the file can name only what is in `table`, and
nothing is called with the file's values but those classes' own `__setstate__` and `remake_expressions`.
"""

from framework.model.parts.decoding import Decoder, inventory
from framework.model.parts.encoding import ARRAY_PREFIX, Encoder, array_name, arrays_at
from framework.model.parts.table import is_storable, storable

__all__ = ["ARRAY_PREFIX", "Decoder", "Encoder", "array_name", "arrays_at", "inventory", "is_storable", "storable"]
