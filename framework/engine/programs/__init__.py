"""Compiled programs. One key names a program, and one store keeps it.

A `Computation` is a function of arrays for JAX to trace. With the shapes of its arguments and the compiler's settings
it makes a `Key`. The `store` gives the `Program` of a key: from memory, else from the `disk`, and only else by tracing
it for XLA. A program is a value, which refers to no graph. `Jitted` is what the rest of the engine calls.
"""
