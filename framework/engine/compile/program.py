"""Compiling a traced function, once for each set of shapes."""

import os
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax

from framework._support.limits import require_memory
from framework.engine import internals
from framework.engine.compile import cache
from framework.engine.compile.graph import BUILDING

# Options are given to each program, never set for the process. This one spares a loop some copies of its state.
CPU_OPTIONS: dict[str, Any] = {"xla_cpu_copy_insertion_use_region_analysis": True}
if jax.__version_info__[:2] == (0, 10):
    # What XLA hands to YNNPACK by default, less convolutions, which this release mostly runs faster without it.
    CPU_OPTIONS["xla_cpu_experimental_ynn_fusion_type"] = (
        "LIBRARY_FUSION_TYPE_REDUCE,LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"
    )

# The executables that were asked for last, by what they compute. They refer to no model.
recent: OrderedDict[Hashable, Any] = OrderedDict()
_MOST_RECENT = 64
_this_thread = threading.local()


def running_time() -> float:
    """A clock, in seconds, that stands still while this thread waits for a program."""
    return time.perf_counter() - getattr(_this_thread, "compiling", 0.0)


class Program:
    """`body`, run by XLA with 64-bit types as they are declared.

    Args:
        body: A function of arrays.
        identity: Says all that `body` computes, so that another Program's executables may serve. None if unknown.
        jit_options: Shardings, for a program on several devices.
    """

    is_forked = False

    def __init__(self, body: Callable[..., Any], identity: Hashable | None = None, **jit_options: Any) -> None:
        self._body, self._identity, self._jit_options = body, identity, jit_options
        self._executables: dict[Hashable, Any] = {}

    def __call__(self, *arrays: Any, varying: int | None = None) -> Any:
        """The results. Only the first `varying` arrays may differ in shape or dtype from call to call."""
        if self.is_forked:
            raise RuntimeError(
                "This process is a fork of one that had started XLA, whose threads a fork loses. Start workers with "
                "multiprocessing.get_context('spawn'), or fork before any model or dataset is used."
            )
        key = tuple([(array.shape, array.dtype) for array in arrays[:varying]])
        if key not in self._executables:
            self._executables[key] = self._executable(arrays), any(array.dtype.itemsize > 4 for array in arrays)
        executable, takes_64_bits = self._executables[key]
        if not takes_64_bits:  # switching the setting would be a tenth of a small call
            return executable(*arrays)
        with jax.enable_x64(True):
            return executable(*arrays)

    def _executable(self, arrays: Sequence[Any]) -> Any:
        started = running_time()
        types = tuple(jax.ShapeDtypeStruct(array.shape, array.dtype) for array in arrays)
        key = (self._identity, types, *self._jit_options.items(), os.environ.get("FRAMEWORK_ONEDNN"))
        with BUILDING, jax.enable_x64(True):
            executable = recent.pop(key, None) or self._compile(types)
            if self._identity is not None:
                recent[key] = executable
            if len(recent) > _MOST_RECENT:
                recent.popitem(last=False)
        if jax.default_backend() == "cpu":
            _require_memory(executable, types)
        _this_thread.compiling = time.perf_counter() - started
        return executable

    def _compile(self, types: Sequence[jax.ShapeDtypeStruct]) -> Any:
        # Without "highest", a GPU multiplies float32 matrices with 10 bits of precision.
        with jax.default_matmul_precision("highest"):
            # Unused arguments are kept, so that the text of a program says all about it.
            lowered = jax.jit(self._body, keep_unused=True, **self._jit_options).lower(*types)
        options = CPU_OPTIONS if jax.default_backend() == "cpu" else {}
        return lowered.compile(options) if self._jit_options else cache.compile(lowered, options)


def _require_memory(executable: Any, types: Sequence[jax.ShapeDtypeStruct]) -> None:
    sizes = executable.memory_analysis()
    results, work = sizes.output_size_in_bytes, sizes.temp_size_in_bytes
    shapes = ", ".join(str(one.shape) for one in sorted(types, key=lambda one: -one.size)[:3])
    what = f"A call, with {results / 1e9:,.2f} GB of results and {work / 1e9:,.2f} GB of intermediate values,"
    remedy = "Lower batch_size (accumulate= keeps the steps as large), or make the model or its inputs smaller."
    require_memory(results + work, what, f"Its largest arrays have the shapes {shapes}. {remedy}")


def _note_fork() -> None:
    Program.is_forked = internals.xla_has_started()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)
