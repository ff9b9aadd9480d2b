"""Compiling a traced function, once for each set of shapes."""

import functools
import os
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import jax

from framework._support.garbage import collector_paused
from framework._support.interrupts import signals_delayed
from framework._support.limits import cores, require_memory
from framework.engine import backend, internals
from framework.engine.compile import cache
from framework.engine.compile.graph import BUILDING
from framework.engine.compile.shapes_seen import ShapesSeen

# Options are given to each program, never set for the process. This one spares a loop some copies of its state.
CPU_OPTIONS: dict[str, Any] = {
    "xla_cpu_copy_insertion_use_region_analysis": True,
    "xla_cpu_enable_concurrency_optimized_scheduler": False,
}
if jax.__version_info__[:2] == (0, 10):
    # What XLA hands to YNNPACK by default, less convolutions, which this release mostly runs faster without it.
    CPU_OPTIONS["xla_cpu_experimental_ynn_fusion_type"] = (
        "LIBRARY_FUSION_TYPE_REDUCE,LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"
    )
# XLA would make one kernel of a small loop, and how its body rounds would then depend on the size of the data's store.
# And it would drop the barriers of recomputed blocks so early that it then merged each block with its copy.
_TRAINING_OPTIONS = {"xla_disable_hlo_passes": "small-while-loop-hoisting,cse_barrier_expander"}
_SWITCHES = ("FRAMEWORK_KERNELS", "FRAMEWORK_DETERMINISTIC")

# The executables that were asked for last, by what they compute. They refer to no model.
recent: OrderedDict[Hashable, Future[Any]] = OrderedDict()
_MOST_RECENT = 64
_this_thread = threading.local()
own_device: ContextVar[Any] = ContextVar("own_device", default=None)  # None is for the first


def running_time() -> float:
    """A clock, in seconds, that stands still while this thread waits for a program."""
    return time.perf_counter() - getattr(_this_thread, "compiling", 0.0)


class Compiled(NamedTuple):
    """An executable, and the bytes of the host's memory that each call of it takes."""

    executable: Any
    calls_python: bool
    result_bytes: int
    work_bytes: int

    @property
    def host_bytes(self) -> int:
        return self.result_bytes + self.work_bytes

    def run(self, arrays: Sequence[Any]) -> Any:
        with jax.enable_x64(True):
            if not self.calls_python:
                return self.executable(*arrays)
            with signals_delayed():  # Ctrl-C within a call back into Python would come out as an error of XLA's
                return self.executable(*arrays)


class Program:
    """`body`, run by XLA with 64-bit types as they are declared.

    Args:
        body: A function of arrays.
        identity: Says all that `body` computes, so that another Program's executables may serve. None if unknown.
        shapes_seen: Shared by the Programs of one model, to tell when its shapes keep changing.
        is_training: Whether it loops over steps, which must round alike in every program that takes them.
        jit_options: Shardings, for a program on several devices.
    """

    is_forked = False

    def __init__(
        self,
        body: Callable[..., Any],
        identity: Hashable | None = None,
        shapes_seen: ShapesSeen | None = None,
        *,
        is_training: bool = False,
        **jit_options: Any,
    ) -> None:
        self._own_options = _TRAINING_OPTIONS if is_training else {}
        self._body, self._identity, self._jit_options = body, identity, jit_options
        self._shapes_seen = shapes_seen or ShapesSeen()
        self._compiling: dict[Hashable, Future[Any]] = {}
        self._ready: dict[Hashable, Compiled] = {}

    def __call__(self, *arrays: Any, varying: Sequence[Any] | None = None) -> Any:
        """The results. If `varying` is given, only those of the arrays can differ in shape from call to call."""
        return self.ready_for(arrays, varying).run(arrays)

    def ready_for(self, arrays: Sequence[Any], varying: Sequence[Any] | None = None) -> Compiled:
        """The program for arrays of these shapes."""
        key = (own_device.get(), *[(array.shape, array.dtype) for array in (arrays if varying is None else varying)])
        if key not in self._ready or self.is_forked:
            self._ready[key] = self._compiled(arrays)
        return self._ready[key]

    def start_compiling(self, *arrays: Any) -> None:
        """Trace now, and leave XLA to compile in the background, beside whatever is traced next."""
        self._future(arrays, _compilers().submit)

    def _future(self, arrays: Sequence[Any], submit: Callable[..., Future[Any]]) -> Future[Any]:
        if self.is_forked:
            raise RuntimeError(
                "This process is a fork of one that had started XLA, whose threads a fork loses. Start workers with "
                "multiprocessing.get_context('spawn'), or fork before any model or dataset is used."
            )
        types = tuple(jax.ShapeDtypeStruct(array.shape, array.dtype) for array in arrays)
        key = (self._identity, types, own_device.get(), *self._jit_options.items(), *map(os.environ.get, _SWITCHES))
        with _not_running(), BUILDING, collector_paused():
            future = self._compiling.get(key) or recent.pop(key, None)
            if future is None or (future.done() and future.exception()):
                future = submit(self._compile, self._lower(types), own_device.get())
            self._compiling[key] = future
            if self._identity is not None:
                recent[key] = future
            if len(recent) > _MOST_RECENT:
                recent.popitem(last=False)
        return future

    def _compiled(self, arrays: Sequence[Any]) -> Compiled:
        started = time.perf_counter()
        with _not_running():
            compiled = self._future(arrays, _at_once).result()
        self._shapes_seen.note([array.shape for array in arrays], started)
        _require_memory(compiled, arrays)
        return compiled

    def _lower(self, types: Sequence[jax.ShapeDtypeStruct]) -> Any:
        backend.platform()  # before tracing starts XLA
        # Without "highest", a GPU multiplies float32 matrices with 10 bits of precision.
        with jax.enable_x64(True), jax.default_matmul_precision("highest"):
            # Unused arguments are kept, so that the text of a program says all about it.
            return jax.jit(self._body, keep_unused=True, **self._jit_options).lower(*types)

    def _compile(self, lowered: Any, device: Any) -> Compiled:
        is_cpu = backend.platform() == "cpu"
        options = CPU_OPTIONS | self._own_options if is_cpu else _gpu_options()
        with jax.enable_x64(True):
            executable = lowered.compile(options) if self._jit_options or device else cache.compile(lowered, options)
        sizes = executable.memory_analysis() if is_cpu else None
        results, work = (sizes.output_size_in_bytes, sizes.temp_size_in_bytes) if sizes else (0, 0)
        return Compiled(executable, internals.calls_python(lowered), results, work)


def _gpu_options() -> dict[str, Any]:
    """Left to itself, XLA picks kernels by timing them, and adds in whatever order its threads arrive."""
    setting = os.environ.get("FRAMEWORK_DETERMINISTIC") or "1"
    if setting not in ("0", "1"):
        raise ValueError(f"FRAMEWORK_DETERMINISTIC must be 1 (on) or 0 (off), not {setting!r}.")
    return {"xla_gpu_deterministic_ops": True} if setting == "1" and backend.platform() == "gpu" else {}


@functools.cache
def _compilers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(cores(), thread_name_prefix="framework-compiler")


def _at_once(work: Callable[..., Any], *arguments: Any) -> Future[Any]:
    """In this thread, since a pool takes no work once the main thread has ended."""
    future: Future[Any] = Future()
    future.set_result(work(*arguments))
    return future


@contextmanager
def _not_running() -> Iterator[None]:
    started = running_time()
    try:
        yield
    finally:
        _this_thread.compiling = time.perf_counter() - started


@contextmanager
def on_device(index: int) -> Iterator[None]:
    """Run this thread's programs on one of the process's devices, counted round."""
    devices = backend.local_devices()
    device = devices[index % len(devices)]
    token = own_device.set(None if device == devices[0] else device)
    try:
        with jax.default_device(device):
            yield
    finally:
        own_device.reset(token)


def _require_memory(compiled: Compiled, arrays: Sequence[Any]) -> None:
    results, work = compiled.result_bytes, compiled.work_bytes
    shapes = ", ".join(str(one.shape) for one in sorted(arrays, key=lambda one: -one.size)[:3])
    what = f"A call, with {results / 1e9:,.2f} GB of results and {work / 1e9:,.2f} GB of intermediate values,"
    remedy = "Lower batch_size (accumulate= keeps the steps as large), or make the model or its inputs smaller."
    require_memory(compiled.host_bytes, what, f"Its largest arrays have the shapes {shapes}. {remedy}")


def _note_fork() -> None:
    Program.is_forked = internals.xla_has_started()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)
