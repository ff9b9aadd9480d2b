"""Datasets: from arrays and files to windows of batches on the device."""

from framework._support.frames import is_frame
from framework.datasets.buckets import by_length
from framework.datasets.dataset import Dataset
from framework.datasets.joining import together
from framework.datasets.named import cifar10, fashion_mnist, mnist, pickled_splits, spirals
from framework.datasets.schema import Schema as Schema
from framework.datasets.schema import check_schema as check_schema
from framework.datasets.schema import has_numeric_target as has_numeric_target
from framework.datasets.schema import in_training_order as in_training_order
from framework.datasets.schema import table_schema as table_schema
from framework.datasets.schema import updated as updated
from framework.datasets.sources.source import Field
from framework.datasets.stores import MemoryStore, OnlineStore, Window
from framework.datasets.tables.origins import origins_of
from framework.datasets.tables.readers import read_columns, tfidf
from framework.datasets.tables.readers import read_examples as read_examples
from framework.datasets.tables.readers import read_rows as read_rows
from framework.datasets.tables.readers import table_inputs as table_inputs
from framework.datasets.tokenizing import tokenized as tokenized

# What users import. The names above that are not listed here are for the library's other packages.
__all__ = [
    "Dataset",
    "Field",
    "MemoryStore",
    "OnlineStore",
    "Window",
    "by_length",
    "cifar10",
    "fashion_mnist",
    "is_frame",
    "mnist",
    "origins_of",
    "pickled_splits",
    "read_columns",
    "spirals",
    "tfidf",
    "together",
]
