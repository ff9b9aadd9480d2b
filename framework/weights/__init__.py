"""Weights in files: this library's own, and those of older ones."""

from framework.weights.assignment import LoadReport, assign
from framework.weights.assignment import compare as compare
from framework.weights.assignment import load_together as load_together
from framework.weights.assignment import mismatches as mismatches
from framework.weights.assignment import trying as trying
from framework.weights.assignment import was_loaded as was_loaded
from framework.weights.foreign import read_arrays, usual_names
from framework.weights.format import checkpoints_in as checkpoints_in
from framework.weights.format import checksum
from framework.weights.format import read as read_file
from framework.weights.format import values_of as values_of
from framework.weights.format import write as write_file
from framework.weights.hdf5_attributes import checked_texts as checked_texts
from framework.weights.importing import ImportReport, import_weights
from framework.weights.pickles import read_pickle as read_pickle
from framework.weights.safetensors_files import shard_names

# What users import. The names above that are not listed here are for the library's other packages.
__all__ = [
    "ImportReport",
    "LoadReport",
    "assign",
    "checksum",
    "import_weights",
    "read_arrays",
    "read_file",
    "shard_names",
    "usual_names",
    "write_file",
]
