"""Runs graphs in NumPy, which takes any shapes and compiles nothing.

`runner` chooses between this and XLA for each call. `program` writes a graph as one Python function, with the
`kernels` of its Ops, `loops` for `scan`, and `windows` for convolution and pooling.
"""
