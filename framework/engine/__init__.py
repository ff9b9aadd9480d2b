"""Runs PyTensor graphs on XLA. The only package that imports JAX; its names are private to the library."""

from framework.engine import lowerings as lowerings
from framework.engine.ops import fused as fused
