"""Gives the name `theano` back: after `import framework.compat`, `import theano` and its submodules work.

`python -m framework.compat script.py` runs a program unchanged, and also restores names that NumPy and Python have
removed. Nothing is read or patched until `theano` itself is imported.
"""

from framework.compat.importer import install

__all__: list[str] = []

install()
