"""The ONNX form of each Op. Importing this package registers them.

A form gives what the Op's lowering gives, and fails where that fails. Most of what is odd here makes up for an operator
of ONNX Runtime that passes over NaN, rounds whole numbers to floats, or takes float32 alone.
"""

from framework.onnx.forms import arithmetic, control, indexing, reductions, shapes, windowed

__all__ = ["arithmetic", "control", "indexing", "reductions", "shapes", "windowed"]
