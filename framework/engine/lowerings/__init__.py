"""XLA lowerings of PyTensor's own Ops. Importing a module registers them."""

from framework.engine.lowerings import arithmetic, batching, control, foreign, indexing, linalg, ordering, shapes

__all__ = ["arithmetic", "batching", "control", "foreign", "indexing", "linalg", "ordering", "shapes"]
