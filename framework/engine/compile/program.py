"""Compiling a traced function once for each set of shapes."""

import time
from collections.abc import Callable
from typing import Any

import jax

from framework.engine.compile import cache

# Options are given to each program, never set for the process. This one spares a loop some copies of its state.
CPU_OPTIONS: dict[str, Any] = {"xla_cpu_copy_insertion_use_region_analysis": True}
if jax.__version_info__[:2] == (0, 10):
    # What XLA hands to YNNPACK by default, less convolutions, which this release mostly runs faster without it.
    CPU_OPTIONS["xla_cpu_experimental_ynn_fusion_type"] = (
        "LIBRARY_FUSION_TYPE_REDUCE,LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"
    )
_compiling = [0.0]


def running_time() -> float:
    """A clock, in seconds, that stands still while programs are compiled."""
    return time.perf_counter() - _compiling[0]


class Program:
    """`body`, run by XLA with 64-bit types as they are declared. Its arguments are arrays."""

    def __init__(self, body: Callable[..., Any], **jit_options: Any) -> None:
        self._body = body
        self._jit_options = jit_options
        self._executables: dict[tuple[Any, ...], Any] = {}

    def __call__(self, *arrays: Any) -> Any:
        with jax.enable_x64(True):
            return self.executable(*arrays)(*arrays)

    def executable(self, *arrays: Any) -> Any:
        key = tuple([(array.shape, array.dtype) for array in arrays])
        if key not in self._executables:
            start = time.perf_counter()
            # Without "highest", a GPU multiplies float32 matrices with 10 bits of precision.
            with jax.enable_x64(True), jax.default_matmul_precision("highest"):
                # Unused arguments are kept, so that the text of a program says all about it.
                jitted = jax.jit(self._body, keep_unused=True, **self._jit_options)
                lowered = jitted.lower(*(jax.ShapeDtypeStruct(*entry) for entry in key))
                options = CPU_OPTIONS if jax.default_backend() == "cpu" else {}
                self._executables[key] = cache.compile(lowered, options, lasting=not self._jit_options)
            _compiling[0] += time.perf_counter() - start
        return self._executables[key]
