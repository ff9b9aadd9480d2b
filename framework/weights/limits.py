"""What reading one file may cost, so that a small damaged or crafted file is refused quickly and in little memory."""

import json
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from framework.errors import DamagedFileError

# A file may unpack to this many bytes, and this many more for each byte of its own. Trained weights hardly compress,
# and images of digits by about 15 to 1.
_BASE_BYTES = 64 << 20
_BYTES_PER_BYTE = 100
ITEM_BYTES = 32
"""What one small thing is counted as, such as a number in a list. It stands for the time that it takes, too."""
MOST_DEPTH = 1000
"""How many levels deep an array may lie in groups, lists, dicts and objects."""


class RefusedFileError(ValueError):
    """A file is refused for a reason that the message states in full."""


class Allowance:
    """The bytes that one file may still take. A reader calls `spend` before it allocates, copies or walks anything."""

    def __init__(self, path: Path, *, after: "Allowance | None" = None) -> None:
        """The shards of one model share the base: each comes `after` the last, and has what that left of it."""
        self.path = path
        self._size = path.stat().st_size
        base = _BASE_BYTES if after is None else min(after.left, _BASE_BYTES)
        self._total = base + _BYTES_PER_BYTE * self._size
        self.left: int = self._total

    def spend(self, count: int) -> None:
        self.check(count)
        self.left -= count

    def check(self, count: int) -> None:
        """Refuse the file if so many bytes could not be spent."""
        if not 0 <= count <= self.left:
            raise RefusedFileError(
                f"{self.path} claims more than the file can hold: it has {self._size:,} bytes, and would unpack to "
                f"over {self._total:,}. It is damaged or crafted. If it is not, save it again without compression."
            )

    def check_depth(self, depth: int) -> None:
        if depth > MOST_DEPTH:
            raise RefusedFileError(
                f"{self.path} is nested more than {MOST_DEPTH} levels deep. Save the arrays as a flat dict or list."
            )


@contextmanager
def reading(source: Path | str, kind: str) -> Iterator[None]:
    """Make any failure of a parser an error that names the file. On damaged input they raise nearly anything."""
    try:
        yield
    except (RefusedFileError, DamagedFileError, ImportError):
        raise
    except Exception as error:
        reason = f"{type(error).__name__}: {str(error)[:200]}"
        raise DamagedFileError(f"{source} is a damaged or truncated {kind} ({reason}). Fetch it again.") from None


def check_members(archive: zipfile.ZipFile, allowance: Allowance) -> None:
    """Hold the sizes that a zip file states for its members to the allowance."""
    for member in archive.infolist():
        # Python unpacks the other methods whole, whatever size is asked for.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise RefusedFileError(f"{allowance.path} is not compressed with deflate. Save it again, or zip it again.")
    allowance.check(sum(member.file_size for member in archive.infolist()))


def read_member(archive: zipfile.ZipFile, name: str) -> bytes:
    """Unlike `ZipFile.read`, this unpacks no more than the size that is stated."""
    with archive.open(name) as member:
        return member.read(archive.getinfo(name).file_size)


def read_json(text: str | bytes, allowance: Allowance) -> Any:
    allowance.spend(ITEM_BYTES * len(text))
    return json.loads(text)


def check_shape(shape: Any) -> tuple[int, ...]:
    """`shape`, if it is safe to compute with: not text, which multiplying would repeat, and no enormous numbers."""
    is_short = isinstance(shape, tuple | list) and len(shape) <= 64
    if not is_short or not all(isinstance(size, int) and 0 <= size < 2**63 for size in shape):
        raise ValueError("an array's shape is not made of sizes")
    return tuple(shape)
