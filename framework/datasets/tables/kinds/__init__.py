"""The kinds of column. A new kind is a subclass of `Column`, which the survey of a training table may then choose."""

from framework.datasets.tables.kinds.base import Column, Role, Rules, Values, from_json
from framework.datasets.tables.kinds.category import Category
from framework.datasets.tables.kinds.number import Integer, Number
from framework.datasets.tables.kinds.text import Text
from framework.datasets.tables.kinds.time import Date, Duration

__all__ = [
    "Category",
    "Column",
    "Date",
    "Duration",
    "Integer",
    "Number",
    "Role",
    "Rules",
    "Text",
    "Values",
    "from_json",
]
