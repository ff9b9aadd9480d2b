"""Finding oneDNN, compiling the handlers against it on first use, and calling them from a traced program."""

import ctypes
import hashlib
import os
import shlex
import subprocess
import warnings
from collections.abc import Sequence
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import jax
import jaxlib
import numpy as np
from filelock import FileLock

from framework._support.files import cache_folder, replacing
from framework.engine.compile.tracing import Trace

SWITCH = "FRAMEWORK_ONEDNN"
_SOURCES = Path(__file__).parent
# Without -march or fast arithmetic, so that machines which share a cache get the same results from it.
_FLAGS = ("-std=c++17", "-O3", "-shared", "-fPIC", "-fvisibility=hidden", "-fopenmp", "-ffp-contract=off", "-w")


def usable(source: str, trace: Trace, *arrays: Any) -> bool:
    """Whether the handlers in `source`.cc can take these arrays. Ask this last: the first yes compiles them."""
    setting = os.environ.get(SWITCH) or "1"
    if setting not in ("0", "1"):
        raise ValueError(f"{SWITCH} must be 0 (off) or 1 (on where installed), not {setting!r}.")
    # XLA cannot divide a custom call among devices.
    suits = trace.platform == "cpu" and trace.devices == 1
    plain = all(array.dtype == np.float32 and array.size for array in arrays)
    return setting == "1" and suits and plain and _load(source) is not None


def call(source: str, handler: str, shapes: Sequence[Sequence[int]], *arrays: Any, **attributes: Any) -> list[Any]:
    """The float32 results, of `shapes`, of a handler. Attributes arrive as int64, or spans of it."""
    results = [jax.ShapeDtypeStruct(tuple(shape), np.float32) for shape in shapes]
    numbers = {name: np.asarray(value, np.int64)[()] for name, value in attributes.items()}
    return list(jax.ffi.ffi_call(_register(source, handler), results, vmap_method="sequential")(*arrays, **numbers))


def installed() -> tuple[Path, Path] | None:
    """The library and the folder of headers that the `onednn` extra installs."""
    library, header = _file("onednn-cpu-gomp", "libdnnl.so.3"), _file("onednn-devel-cpu-gomp", "dnnl.hpp")
    return (library, header.parent) if library and header else None


def _file(distribution: str, name: str) -> Path | None:
    try:
        files = metadata.files(distribution) or []
    except metadata.PackageNotFoundError:
        return None
    found = [Path(file.locate()).resolve() for file in files if file.name == name]
    return min(found, key=lambda path: len(path.parts), default=None)


@cache
def _register(source: str, handler: str) -> str:
    name = f"framework_{source}_{handler}"
    jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(getattr(_load(source), handler)), platform="cpu")
    return name


@cache
def _load(source: str) -> ctypes.CDLL | None:
    found = installed()
    if found is None:
        return None
    try:
        # Loaded first and by its path, so that the cached file serves any environment.
        ctypes.CDLL(str(found[0]))
        return ctypes.CDLL(str(build(_SOURCES / f"{source}.cc", *found)))
    except (OSError, subprocess.CalledProcessError) as error:
        reason = (getattr(error, "stderr", None) or str(error)).strip()[-1000:]
        warnings.warn(
            f"oneDNN is installed, but its {source} handlers could not be built, so the slower portable code runs. "
            f"They need g++ (or the compiler that CXX names) and a writable cache folder. Set {SWITCH}=0 to do "
            f"without them. The cause: {reason}",
            RuntimeWarning,
            stacklevel=2,
        )
        return None


def build(source: Path, library: Path, headers: Path) -> Path:
    """The shared object for `source`, from the cache if any process has compiled it."""
    parts = [source, *sorted(_SOURCES.glob("*.h")), headers / "oneapi" / "dnnl" / "dnnl_version.h"]
    recipe = repr(
        [[part.read_bytes() for part in parts], _FLAGS, jaxlib.__version__, os.confstr("CS_GNU_LIBC_VERSION")]
    )
    target = cache_folder("onednn") / f"{source.stem}-{hashlib.sha256(recipe.encode()).hexdigest()[:20]}.so"
    if target.exists():
        return target
    target.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(target.with_suffix(".lock")):
        if not target.exists():
            compiler = shlex.split(os.environ.get("CXX") or "g++")
            includes = [f"-I{folder}" for folder in (headers, jax.ffi.include_dir())]
            with replacing(target) as temporary:
                command = [*compiler, *_FLAGS, *includes, str(source), str(library), "-o", str(temporary)]
                subprocess.run(command, check=True, capture_output=True, text=True)
    return target
