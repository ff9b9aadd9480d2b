"""A second lowering of some Ops, to kernels in C++, through XLA's foreign function interface.

Each `kernels/name.cc` holds handlers, and `name.py` says which cases they cover and calls them. They are compiled when
the package is built, by setup.py, and `library` loads them.

`fusion` traces a training step so that runs of nodes become tasks: `translation` turns nodes into `terms`,
`instructions` compiles those, and `tasks` calls the kernel.
"""
