"""Ops that stand for several of PyTensor's, and the rewrites that put them in. Importing a module registers them.

Patterns find the maths in any layer, and the built-in attention also asks for its Op by name, in `attending`. The Ops
are put in when nothing is left to be differentiated but the cost, once, so their gradients need none of their own.
"""

from framework.engine.ops.fused import activations, attending, attention, channels, rows

__all__ = ["activations", "attending", "attention", "channels", "rows"]
