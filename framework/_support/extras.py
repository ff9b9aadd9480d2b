"""Optional packages, imported only when used."""

import importlib
from types import ModuleType


def require(module: str, purpose: str, package: str | None = None) -> ModuleType:
    """Import `module`, or say which package `purpose` needs and how to install it."""
    top = module.partition(".")[0]
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] != top:
            raise
        name = package or top
        raise ModuleNotFoundError(f"{purpose} needs {name}. Install it with: pip install {name}", name=top) from None
