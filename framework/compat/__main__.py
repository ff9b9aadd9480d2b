"""Run a Theano program unchanged.

usage: python -m framework.compat [--python2] script.py [argument ...]
       python -m framework.compat [--python2] -m module [argument ...]
       python -m framework.compat [--python2] -c code [argument ...]

--python2  Translate the program, and the Python 2 packages that it imports, in memory.
"""

import importlib.util
import os
import re
import runpy
import sys
import warnings
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import numpy as np

from framework.compat.python2 import advice, loader, meaning, sources
from framework.compat.restored import restore_names

_OF_SCALARS = "overflow encountered in scalar (add|subtract|multiply)"


class _Overflows:
    """NumPy's log of overflows. That of a scalar is an error, even in a program that ignores all warnings."""

    def write(self, line: str) -> None:
        warning = RuntimeWarning(line.removeprefix("Warning: ").strip())
        if re.match(_OF_SCALARS, str(warning)):
            raise warning
        warnings.warn(warning, stacklevel=2)


def _run_as_main(code: CodeType | str, **names: Any) -> None:
    sys.modules["__main__"] = module = ModuleType("__main__")
    vars(module).update(names)
    exec(code, vars(module))


def _is_translated(module: str) -> bool:
    spec = importlib.util.find_spec(module)
    if spec is not None and spec.submodule_search_locations is not None:
        return _is_translated(f"{module}.__main__")
    return spec is not None and isinstance(spec.loader, loader.Loader)


def _run(option: str | None, target: str, is_python2: bool) -> None:
    old_names = {"__builtins__": loader.python2_builtins()} if is_python2 else {}
    if option == "-m":
        runpy.run_module(target, old_names if is_python2 and _is_translated(target) else {}, "__main__", alter_sys=True)
    elif option == "-c":
        sys.argv[0] = "-c"
        _run_as_main(meaning.translate(target, "<string>") if is_python2 else target, **old_names)
    elif Path(target).exists():
        # As under `python script.py`, the script's folder takes the place of the working one.
        sys.path[: 0 if sys.flags.safe_path else 1] = [str(Path(target).resolve().parent)]
        script = Path(target) / "__main__.py" if Path(target).is_dir() else Path(target)
        if is_python2 and sources.version_of(script) != 3:
            if Path(target).is_dir():
                sys.path[0] = target
            _run_as_main(sources.compiled(str(script.absolute())), __file__=str(script), **old_names)
        else:
            runpy.run_path(target, run_name="__main__")
    else:
        sys.exit(f"Cannot run {target}: there is no such file.")


def prepare(is_python2: bool) -> None:
    """Make this process ready for old code."""
    restore_names()
    if is_python2:
        loader.install()
    else:  # NumPy 1 gave `2 * labels[0] - 1` 64 bits, and only translated code can be given them again
        np.seterrcall(_Overflows())
        np.seterr(over="log")
        warnings.filterwarnings("error", _OF_SCALARS, RuntimeWarning)  # for new threads, which lose NumPy's settings


def main(arguments: list[str]) -> None:
    if arguments[:1] in (["-h"], ["--help"]):
        print(__doc__)
        return
    is_python2 = arguments[:1] == ["--python2"]
    arguments = arguments[is_python2:]
    option = arguments.pop(0) if arguments[:1] in (["-m"], ["-c"]) else None
    if not arguments or arguments[0].startswith("-"):
        sys.exit(__doc__)
    if is_python2 and "PYTHONHASHSEED" not in os.environ:
        # `list(set(words))` had the same order in every run, and programs count on that when they load their weights.
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | {"PYTHONHASHSEED": "0"})
    target, sys.argv = arguments[0], arguments
    prepare(is_python2)
    try:
        _run(option, target, is_python2)
    except Exception as error:
        if not is_python2:
            advice.advise(error)
        raise


if __name__ == "__main__":
    main(sys.argv[1:])
