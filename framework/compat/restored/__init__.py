"""Names that Python, NumPy, SciPy or setuptools has removed, and old programs use. Only the runner calls this."""

from framework.compat.restored.hook import restore_names
from framework.compat.restored.names import shuffle

__all__ = ["restore_names", "shuffle"]
