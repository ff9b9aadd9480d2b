"""Names the flag in an error that Python 2 source meets when it runs without it."""

import builtins
import traceback
from pathlib import Path

from framework.compat.python2 import attributes, builtin_names, library, sources

_ADVICE = "This looks like Python 2. To run it as it stands: python -m framework.compat --python2 ..."
_NARROW = (
    "NumPy 2 keeps a scalar's dtype beside a Python number, where NumPy 1 took 64 bits. Wrap the scalar in int() or "
    "float(), or run Python 2 source with --python2."
)


def _is_python2s(error: BaseException) -> bool:
    if isinstance(error, SyntaxError):
        path = Path(error.filename or "")
        return path.is_file() and sources.version_of(path) == 2
    if isinstance(error, ModuleNotFoundError):
        importer = Path(traceback.extract_tb(error.__traceback__)[-1].filename)
        is_sibling = (importer.parent / f"{error.name}.py").exists() or (importer.parent / str(error.name)).is_dir()
        return error.name in library.MOVED or is_sibling
    if isinstance(error, AttributeError):
        return error.name in attributes.REMOVED or error.name == "maxint"
    return isinstance(error, NameError) and error.name in builtin_names.NAMES.keys() - vars(builtins).keys()


def advise(error: BaseException) -> None:
    if _is_python2s(error):
        error.add_note(_ADVICE)
    elif isinstance(error, RuntimeWarning):
        error.add_note(_NARROW)
