"""A second lowering of some engine Ops, to oneDNN, through XLA's foreign function interface.

Each `name.cc` holds handlers, and `name.py` says which cases they cover and calls them. `library` compiles and loads.
"""
