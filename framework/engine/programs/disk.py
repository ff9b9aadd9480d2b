"""Compiled programs, kept on disk between processes.

A program's file is named by its traced text, so it serves any graph that is traced to that. A shortcut is a small file
that is named by a `Key` and holds the name of its program. Following one takes no rewriting, tracing or lowering.

JAX's own cache is a setting of the whole process, and does not write atomically. An entry here is machine code, so the
folder is used only if no one else can write to it. Whatever goes wrong with the cache, the program is just compiled.
"""

import contextlib
import functools
import hashlib
import os
import platform
import sys
import zlib
from pathlib import Path
from typing import Any

import jax
import jaxlib
import numpy as np
import pytensor
import scipy

from framework._support.files import cache_folder, replacing
from framework._support.limits import cores
from framework._support.source import source_hash
from framework.engine import backend, internals
from framework.engine.native import library
from framework.engine.programs.program import Program

_FORMAT = 3  # of a file. It is part of the name, so no release reads another's format.
_MOST_BYTES = 500 * 2**20
_BYTES_BETWEEN_PRUNINGS = 5 * 2**20  # on average
_BLOCK_BYTES = 4096  # the least room that a file takes
# These are read now, since an upgrade may replace the files while this process runs.
_SOURCE = source_hash()
_KERNELS = zlib.crc32(b"".join(path.read_bytes() for path in sorted(Path(library.__file__).parent.glob("*.so"))))


def path_for(lowered: jax.stages.Lowered, options: dict[str, Any]) -> Path | None:
    """Where the program of a traced computation is kept. None if it is not to be kept."""
    # A call back into Python holds an address in this process.
    if internals.calls_python(lowered) or (folder := _folder()) is None:
        return None
    text = (lowered.as_text(), str(lowered.in_tree), str(lowered.out_tree))
    digest = hashlib.sha256(repr((_FORMAT, text, options, _machine(), os.environ.get("XLA_FLAGS"))).encode())
    for constant in internals.hoisted_constants(lowered):
        digest.update(np.asarray(constant).tobytes())
    return folder / digest.hexdigest()


def note_path(subject: object) -> Path | None:
    """Where a note on `subject` is kept, such as the shortcut of a key. None if there is no cache.

    A note holds only for the code and the settings that build, rewrite and trace graphs as they do now.
    """
    folder = _folder()
    if folder is None:
        return None
    versions = _SOURCE, sys.version, pytensor.__version__, np.__version__, scipy.__version__
    switches = {name: value for name, value in sorted(os.environ.items()) if name.startswith(("FRAMEWORK_", "XLA_"))}
    is_patched = "framework.compat" in sys.modules  # which changes how PyTensor builds graphs
    settings = switches, jax.config.values, pytensor.config.cast_policy, is_patched
    description = _FORMAT, subject, versions, settings, _kernels(), _machine()
    return folder / f"{hashlib.sha256(repr(description).encode()).hexdigest()}.note"


def read(path: Path) -> Program | None:
    """The program in a file. None if that is missing or damaged."""
    with contextlib.suppress(Exception):
        return Program.from_bytes(_contents(path))
    return None


def read_note(path: Path) -> str | None:
    """None if it is missing or damaged."""
    with contextlib.suppress(Exception):
        return _contents(path).decode()
    return None


def write(path: Path, program: Program) -> None:
    """Keep a program, if that is possible."""
    # The user's JAX may keep its own cache. An executable from there loses its machine code when saved again.
    if jax.config.values["jax_compilation_cache_dir"]:
        return
    with contextlib.suppress(Exception):
        with replacing(path) as temporary:
            size = temporary.write_bytes(_packed(path, program.to_bytes()))
        # Listing a full folder takes longer than a small compilation. The name is a hash, and serves as a die.
        if int(path.name, 16) % _BYTES_BETWEEN_PRUNINGS < size + 2 * _BLOCK_BYTES:
            _prune(path.parent)


def write_note(path: Path, text: str) -> None:
    """Keep a note, if that is possible. One that is half written counts as damaged."""
    with contextlib.suppress(OSError):
        path.write_bytes(_packed(path, text.encode()))


def _packed(path: Path, contents: bytes) -> bytes:
    """With a checksum, which zlib adds, and with the file's own name, so that one file cannot pass for another."""
    return zlib.compress(path.name.encode() + contents, 1)


def _contents(path: Path) -> bytes:
    data, name = zlib.decompress(path.read_bytes()), path.name.encode()
    if not data.startswith(name):
        raise ValueError(f"{path} holds another entry.")
    with contextlib.suppress(OSError):  # a read-only cache serves too
        os.utime(path)
    return data[len(name) :]


def _kernels() -> tuple[int, int] | None:
    """Which build of the native kernels a trace would call. If there is none, this gives the notice that it would."""
    build = library.kernels() if library.is_switched_on() and backend.platform() == "cpu" else None
    return (build.lanes(), _KERNELS) if build else None


def _folder() -> Path | None:
    if os.environ.get("FRAMEWORK_CACHE") == "0":
        return None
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
        total += max(status.st_size, _BLOCK_BYTES)
        if total > _MOST_BYTES:
            path.unlink(missing_ok=True)
