"""Rewriting a graph before it is differentiated, traced, run on the host or exported.

None of PyTensor's own rewrites runs: several change results, and XLA does most of their work anyway. `order` lists
all of the engine's rules, and `rewriter` applies them.
"""

from framework.engine import internals

internals.tell_gradient_markers_apart()
