"""Run a Theano program unchanged.

usage: python -m framework.compat script.py [argument ...]
       python -m framework.compat -m module [argument ...]
       python -m framework.compat -c code [argument ...]
"""

import runpy
import sys
from pathlib import Path
from types import ModuleType

from framework.compat.restored import restore_names


def main(arguments: list[str]) -> None:
    if arguments[:1] in (["-h"], ["--help"]):
        print(__doc__)
        return
    option = arguments.pop(0) if arguments[:1] in (["-m"], ["-c"]) else None
    if not arguments or arguments[0].startswith("-"):
        sys.exit(__doc__)
    target, sys.argv = arguments[0], arguments
    restore_names()
    if option == "-m":
        runpy.run_module(target, run_name="__main__", alter_sys=True)
    elif option == "-c":
        sys.argv[0] = "-c"
        sys.modules["__main__"] = module = ModuleType("__main__")
        exec(target, vars(module))
    elif Path(target).exists():
        # As under `python script.py`, the script's folder takes the place of the working one.
        sys.path[: 0 if sys.flags.safe_path else 1] = [str(Path(target).resolve().parent)]
        runpy.run_path(target, run_name="__main__")
    else:
        sys.exit(f"Cannot run {target}: there is no such file.")


if __name__ == "__main__":
    main(sys.argv[1:])
