"""Convolution and pooling."""

from framework.engine.ops.windowed import on_host

__all__ = ["on_host"]
