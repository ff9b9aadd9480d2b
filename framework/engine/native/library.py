"""Loading the build of the kernels that suits this processor, and calling its handlers from a traced program."""

import ctypes
import importlib.util
import logging
import os
import platform
import re
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import jax
import numpy as np

from framework.engine.graph.tracing import Trace

SWITCH = "FRAMEWORK_KERNELS"
_BUILDS = {"_avx512": 512, "_avx2": 256}  # for x86-64, with the bits in their vectors
_MOST_ENTRIES = 2**31 - 1  # the kernels' offsets have 32 bits


def is_switched_on() -> bool:
    """Whether the environment allows the kernels."""
    setting = os.environ.get(SWITCH) or "1"
    if setting not in ("0", "1"):
        raise ValueError(f"{SWITCH} must be 0 (off) or 1 (on where installed), not {setting!r}.")
    return setting == "1"


def usable(trace: Trace, *arrays: Any) -> bool:
    """Whether the kernels are on, and can take these arrays."""
    # XLA cannot divide a custom call among devices.
    suits = trace.platform == "cpu" and trace.devices == 1
    plain = all(array.dtype == np.float32 and 0 < array.size <= _MOST_ENTRIES for array in arrays)
    return is_switched_on() and suits and plain and kernels() is not None


def call(
    handler: str,
    shapes: Sequence[Sequence[int] | jax.ShapeDtypeStruct],
    *arrays: Any,
    in_place: Mapping[int, int] | None = None,
    **attributes: Any,
) -> list[Any]:
    """A handler's results, of `shapes`, in float32 unless those say otherwise.

    Attributes arrive as int64, or spans of it.
    `in_place` gives, for the positions of some arrays, the result that begins as that array and takes its memory.
    """
    results = [x if isinstance(x, jax.ShapeDtypeStruct) else jax.ShapeDtypeStruct(tuple(x), np.float32) for x in shapes]
    numbers = {name: np.asarray(value, np.int64)[()] for name, value in attributes.items()}
    target = register(handler)
    run = jax.ffi.ffi_call(target, results, vmap_method="sequential", input_output_aliases=dict(in_place or {}))
    return list(run(*arrays, **numbers))


def register(handler: str) -> str:
    """Make a handler known to XLA. Gives the name by which a program calls it."""
    return _register(kernels(), handler)


def handlers_in(text: str) -> list[str]:
    """The handlers that a program calls, from its text in HLO."""
    return sorted(set(re.findall(r'custom_call_target="framework_(\w+)_\d+"', text)))


@cache
def kernels() -> ctypes.CDLL | None:
    """The kernels for this processor. If there are none, the first call says so."""
    try:
        if found := builds():
            return found[0]
        cause = "need a processor with AVX2" if _load("_cpu") else "were not built at install time"
    except OSError as error:  # as on a system with an older C++ library than the wheel was built with
        cause = f"cannot be loaded ({error})"
    logging.getLogger("framework").warning(
        f"framework's native kernels {cause}, so XLA runs everything. Convolutions, attention, recurrent layers "
        "and large embeddings then train at about half the speed. On Linux, or on a Mac with an ARM processor, "
        f"install a wheel, or install from source with g++ or clang++. {SWITCH}=0 silences this notice."
    )
    return None


def has_fast_bfloat16() -> bool:
    """Whether this processor's kernels multiply faster in bfloat16 than in float32."""
    build = kernels()
    return build is not None and bool(build.has_fast_bfloat16())


def builds() -> list[ctypes.CDLL]:
    """The builds that this processor can run, the fastest first."""
    if platform.machine() in ("aarch64", "arm64"):
        return [build] if (build := _load("_neon")) else []
    probe = _load("_cpu")
    bits = probe.vector_bits() if probe else 0
    return [build for name, needed in _BUILDS.items() if needed <= bits and (build := _load(name))]


def _load(name: str) -> ctypes.CDLL | None:
    spec = importlib.util.find_spec(f"{__package__}.{name}")
    return ctypes.CDLL(spec.origin) if spec else None


@cache
def _register(build: ctypes.CDLL, handler: str) -> str:
    name = f"framework_{handler}_{build.lanes()}"
    jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(getattr(build, handler)), platform="cpu")
    return name
