"""Running a graph in NumPy, which takes any shapes and compiles nothing.

It runs what XLA cannot hold, and repeats a call whose check has failed, so that the Op raises its own error. `program`
writes a graph as one Python function, with the `kernels` of its Ops and `loops` for `scan`.
"""

from framework.engine.host import loops

__all__ = ["loops"]
