"""With this folder on PYTHONPATH, pip can run a setup.py that imports Python 2."""

from framework.compat.__main__ import prepare

prepare(is_python2=True)
