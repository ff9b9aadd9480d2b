"""XLA lowerings of PyTensor's own Ops. Importing a module registers them."""

from framework.engine.lowerings import arithmetic, control, foreign, indexing, shapes

__all__ = ["arithmetic", "control", "foreign", "indexing", "shapes"]
