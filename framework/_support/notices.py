"""Warnings that point at the user's own line."""

import inspect
import os
import warnings
from pathlib import Path

from framework.errors import FrameworkWarning

_PACKAGE = f"{Path(__file__).parent.parent}{os.sep}"


def warn(message: str, category: type[FrameworkWarning]) -> None:
    """Warn from the line that called into the library, however deep in the library the cause was found."""
    # From Python 3.12, `skip_file_prefixes` does this.
    level = 1
    frame = inspect.currentframe()
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
        level += 1
    warnings.warn(message, category, stacklevel=level)
