"""Turning a graph into one that takes its sequences padded, and their true length, and computes the same.

One compiled program then serves many lengths. This asks nothing of a model, not even that it honours a mask: wherever
steps meet, as in a sum, a softmax or a product over time, the padding is first replaced by what has no effect.
"""

from framework.engine.graph.padding import rules
from framework.engine.graph.padding.padder import CannotPad, Copy, Padded, Padder, padded, require, rule

__all__ = ["CannotPad", "Copy", "Padded", "Padder", "padded", "require", "rule", "rules"]
