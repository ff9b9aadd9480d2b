"""Running a graph in NumPy, which takes any shapes and compiles nothing.

It runs what XLA cannot hold, and repeats a call whose check has failed, so that the Op raises its own error. `program`
writes a graph as one Python function, with the `kernels` of its Ops and `loops` for `scan`.
"""

from framework.engine.host import loops
from framework.engine.host.kernels import kernel
from framework.engine.host.program import always_needed, branches, compute, owned

__all__ = ["always_needed", "branches", "compute", "kernel", "loops", "owned"]
