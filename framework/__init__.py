"""Layers, models and a trainer in Theano's manner, with the whole training loop compiled by XLA."""

from framework.conversions import as_floatX, one_hot
from framework.datasets import Dataset
from framework.engine.function import function

__all__ = ["Dataset", "as_floatX", "function", "one_hot"]
