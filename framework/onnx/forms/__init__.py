"""The ONNX form of each Op. Importing this package registers them."""

from framework.onnx.forms import arithmetic, control, indexing, shapes, windowed

__all__ = ["arithmetic", "control", "indexing", "shapes", "windowed"]
