"""Names that Python, NumPy, SciPy or setuptools has removed, and old programs use. Only the runner calls this."""

from framework.compat.restored.hook import restore_names

__all__ = ["restore_names"]
