"""Telling apart two installs of the library that have the same version."""

import functools
import hashlib
import os
from pathlib import Path


@functools.cache
def source_hash() -> str:
    """A hash of all the library's Python code, as it was when this was first asked."""
    total = hashlib.sha256()
    for folder, _, names in sorted(os.walk(Path(__file__).parent.parent)):
        for name in sorted(names):
            if name.endswith((".py", ".pyc")) and not folder.endswith("__pycache__"):  # an install may have no source
                with open(os.path.join(folder, name), "rb") as file:
                    total.update(file.read())
    return total.hexdigest()
