"""Compiling a traced function once for each set of shapes."""

from collections.abc import Callable
from typing import Any

import jax

from framework.engine import cache

# Options are given to each program, never set for the process.
CPU_OPTIONS: dict[str, Any] = {}


class Program:
    """`body`, run by XLA with 64-bit types as they are declared. Its arguments are arrays."""

    def __init__(self, body: Callable[..., Any], **jit_options: Any) -> None:
        self._body = body
        self._jit_options = jit_options
        self._executables: dict[tuple[Any, ...], Any] = {}

    def __call__(self, *arrays: Any) -> Any:
        key = tuple([(array.shape, array.dtype) for array in arrays])
        with jax.enable_x64(True):
            if key not in self._executables:
                # Without "highest", a GPU multiplies float32 matrices with 10 bits of precision.
                with jax.default_matmul_precision("highest"):
                    shapes = [jax.ShapeDtypeStruct(*entry) for entry in key]
                    # Unused arguments are kept, so that the text of a program says all about it.
                    lowered = jax.jit(self._body, keep_unused=True, **self._jit_options).lower(*shapes)
                options = CPU_OPTIONS if jax.default_backend() == "cpu" else {}
                self._executables[key] = cache.compile(lowered, options, lasting=not self._jit_options)
            return self._executables[key](*arrays)
