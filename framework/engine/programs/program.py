"""A compiled program, as a value that needs nothing of the graph that it came from."""

import pickle
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
from jax.experimental import serialize_executable

from framework._support.interrupts import signals_delayed
from framework.engine import backend, internals
from framework.engine.native import library
from framework.engine.programs.key import Computation, Key


def lowered_for(computation: Computation, key: Key) -> jax.stages.Lowered:
    """Trace a computation for the shapes in a key."""
    shardings: dict[str, Any] = {}
    if computation.sharding is not None:
        shardings = {"in_shardings": computation.sharding, "out_shardings": computation.sharding}
    arguments = [jax.ShapeDtypeStruct(shape, dtype) for shape, dtype in key.arguments]
    # Without "highest", a GPU multiplies float32 matrices with 10 bits of precision.
    with jax.enable_x64(True), jax.default_matmul_precision("highest"):
        # Unused arguments are kept, so that the text of a program says all about it.
        return jax.jit(computation.trace, keep_unused=True, **shardings).lower(*arguments)


@dataclass(frozen=True)
class Program:
    """An executable of XLA's, which takes 64-bit types as they are declared.

    Args:
        executable: It knows the shapes of its arguments, and how its results are nested.
        calls_python: Whether it runs an Op's Python code. It then holds an address in this process.
        result_bytes: The host's memory that the results of a call take.
        work_bytes: The host's memory that its intermediate values take.
    """

    executable: jax.stages.Compiled
    calls_python: bool
    result_bytes: int
    work_bytes: int

    @classmethod
    def compile(cls, lowered: jax.stages.Lowered, options: dict[str, Any]) -> "Program":
        """Have XLA compile a traced computation."""
        with jax.enable_x64(True):
            return cls._of(lowered.compile(options), internals.calls_python(lowered))

    @classmethod
    def from_bytes(cls, data: bytes) -> "Program":
        """The program that `to_bytes` gave, in any process on such a machine. This runs code: trust the bytes."""
        handlers, (code, arguments, results) = pickle.loads(data)
        for handler in handlers:  # tracing would have told XLA of them
            library.register(handler)
        with jax.enable_x64(True):
            devices = backend.local_devices()[:1]
            executable = serialize_executable.deserialize_and_load(code, arguments, results, execution_devices=devices)
        return cls._of(executable, calls_python=False)

    @classmethod
    def _of(cls, executable: jax.stages.Compiled, calls_python: bool) -> "Program":
        sizes: Any = executable.memory_analysis() if backend.platform() == "cpu" else None
        if sizes is None:
            return cls(executable, calls_python, result_bytes=0, work_bytes=0)
        return cls(executable, calls_python, sizes.output_size_in_bytes, sizes.temp_size_in_bytes)

    def to_bytes(self) -> bytes:
        """All that it takes to run the program again. It must be for one device, and call no Python."""
        handlers = library.handlers_in(self.executable.as_text() or "")
        return pickle.dumps((handlers, serialize_executable.serialize(self.executable)))

    @property
    def host_bytes(self) -> int:
        return self.result_bytes + self.work_bytes

    def run(self, arrays: Sequence[Any]) -> Any:
        """The results for these arguments."""
        with jax.enable_x64(True):
            if not self.calls_python:
                return self.executable(*arrays)
            with signals_delayed():  # Ctrl-C within a call back into Python would come out as an error of XLA's
                return self.executable(*arrays)
