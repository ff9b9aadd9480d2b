"""Ops that stand for several of PyTensor's, and the rewrites that put them in. Importing a module registers them.

No layer makes these Ops, so a user's own layer gains as much as a built-in one. They are put in when nothing is left
to be differentiated but the cost, once, so their gradients need none of their own.
"""

from framework.engine.ops.fused import attention, channels, gelu, rows

__all__ = ["attention", "channels", "gelu", "rows"]
