"""Layers, models and a trainer in Theano's manner, with the whole training loop compiled by XLA."""

from framework.engine.function import function

__all__ = ["function"]
