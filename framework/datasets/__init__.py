"""Datasets: from arrays and files to windows of batches on the device."""

from framework.datasets.arranged import by_length, together
from framework.datasets.dataset import Dataset
from framework.datasets.named import cifar10, fashion_mnist, mnist, pickled_splits, spirals
from framework.datasets.sources.source import Field
from framework.datasets.stores.memory import MemoryStore
from framework.datasets.stores.online import OnlineStore
from framework.datasets.stores.order import Window

__all__ = [
    "Dataset",
    "Field",
    "MemoryStore",
    "OnlineStore",
    "Window",
    "by_length",
    "cifar10",
    "fashion_mnist",
    "mnist",
    "pickled_splits",
    "spirals",
    "together",
]
