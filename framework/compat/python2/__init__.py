"""Runs Python 2 source by translating it in memory, as it is imported.

`sources` says which files are Python 2. `syntax` respells one so that Python 3 can parse it, and `meaning` and
`scopes` edit the parsed tree wherever the same spelling means something else. The edited code calls `runtime`, and
finds its builtins in `builtin_names` and the standard library in `library`. `loader` puts these together.
"""
