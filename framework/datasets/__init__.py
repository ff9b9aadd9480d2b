"""Datasets: from arrays and files to windows of batches on the device."""

from framework.datasets.dataset import Dataset
from framework.datasets.memory_store import MemoryStore
from framework.datasets.named import cifar10, fashion_mnist, mnist, pickled_splits, spirals
from framework.datasets.online_store import OnlineStore
from framework.datasets.order import Window
from framework.datasets.source import Field

__all__ = [
    "Dataset",
    "Field",
    "MemoryStore",
    "OnlineStore",
    "Window",
    "cifar10",
    "fashion_mnist",
    "mnist",
    "pickled_splits",
    "spirals",
]
