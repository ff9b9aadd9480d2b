"""Layers, models and a trainer in Theano's manner, with the whole training loop compiled by XLA."""

from framework.conversions import as_floatX, one_hot
from framework.datasets import Dataset
from framework.engine.function import function
from framework.layers import Layer
from framework.model import Model, Sequential

__all__ = ["Dataset", "Layer", "Model", "Sequential", "as_floatX", "function", "one_hot"]
