"""Weights in files: this library's own, and those of older ones."""

from framework.weights.assignment import LoadReport
from framework.weights.assignment import assign as assign
from framework.weights.foreign import read_arrays
from framework.weights.importing import ImportReport, import_weights

__all__ = ["ImportReport", "LoadReport", "import_weights", "read_arrays"]
