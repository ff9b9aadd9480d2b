"""Compiled programs, kept on disk between processes.

JAX's own cache is a setting of the whole process, and does not write atomically. An entry here is machine code, so the
folder is used only if no one else can write to it. Whatever goes wrong with the cache, the program is just compiled.
"""

import contextlib
import functools
import hashlib
import os
import platform
import zlib
from pathlib import Path
from typing import Any

import jax
import jaxlib
import numpy as np

from framework._support.files import cache_folder, replacing
from framework._support.limits import cores
from framework.engine import backend, internals
from framework.engine.programs.program import Program

_FORMAT = 2  # of a file. It is part of the name, so no release reads another's format.
_MOST_BYTES = 500 * 2**20


def path_for(lowered: jax.stages.Lowered, options: dict[str, Any]) -> Path | None:
    """Where the program of a traced computation is kept. None if it is not to be kept.

    The file is named by the traced text, which also says what this release's rewrites and lowerings made of the graph.
    """
    # A call back into Python holds an address in this process.
    if os.environ.get("FRAMEWORK_CACHE") == "0" or internals.calls_python(lowered):
        return None
    folder = _folder()
    if folder is None:
        return None
    text = (lowered.as_text(), str(lowered.in_tree), str(lowered.out_tree))
    digest = hashlib.sha256(repr((_FORMAT, text, options, _machine(), os.environ.get("XLA_FLAGS"))).encode())
    for constant in internals.hoisted_constants(lowered):
        digest.update(np.asarray(constant).tobytes())
    return folder / digest.hexdigest()


def read(path: Path) -> Program | None:
    """The program in a file. None if that is missing or damaged."""
    with contextlib.suppress(Exception):
        program = Program.from_bytes(zlib.decompress(path.read_bytes()))  # zlib checks its checksum
        path.touch()
        return program
    return None


def write(path: Path, program: Program) -> None:
    """Keep a program, if that is possible."""
    # The user's JAX may keep its own cache. An executable from there loses its machine code when saved again.
    if jax.config.values["jax_compilation_cache_dir"]:
        return
    with contextlib.suppress(Exception):
        with replacing(path) as temporary:
            temporary.write_bytes(zlib.compress(program.to_bytes(), 1))
        _prune(path.parent)


def _folder() -> Path | None:
    try:
        folder = cache_folder("programs")
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
    except (OSError, RuntimeError):
        return None
    private = os.name != "posix" or (status.st_uid == os.getuid() and not status.st_mode & 0o022)
    return folder if private else None


@functools.cache
def _machine() -> tuple[Any, ...]:
    """What a program's machine code depends on. A home folder may be shared by different machines."""
    try:
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        processor = sorted({line for line in lines if line.startswith(("flags", "Features", "model name"))})
    except OSError:
        processor = [platform.node()]
    device = backend.local_devices()[0]
    return jax.__version__, jaxlib.__version__, device.client.platform_version, device.device_kind, processor, cores()


def _prune(folder: Path) -> None:
    """Remove what was used longest ago. Other processes may be renaming and removing files meanwhile."""
    entries = []
    for path in folder.iterdir():
        with contextlib.suppress(FileNotFoundError):
            entries.append((path.stat(), path))
    total = 0
    for status, path in sorted(entries, key=lambda pair: -pair[0].st_mtime):
        total += status.st_size
        if total > _MOST_BYTES:
            path.unlink(missing_ok=True)
