"""A cache of downloaded files, each checked against its SHA-256 before it is kept."""

import hashlib
import http.client
import os
import urllib.error
import urllib.request
from pathlib import Path
from typing import NamedTuple

from tqdm.auto import tqdm

from framework._support.files import cache_folder, replacing

_TIMEOUT_SECONDS = 30


class Remote(NamedTuple):
    name: str
    size: int
    sha256: str


def data_folder() -> Path:
    chosen = os.environ.get("FRAMEWORK_DATA")
    return Path(chosen).expanduser() if chosen else cache_folder("datasets")


def is_intact(path: Path, remote: Remote) -> bool:
    if not path.is_file() or path.stat().st_size != remote.size:
        return False
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() == remote.sha256


def fetch(url: str, path: Path, remote: Remote) -> None:
    """Download `url` to `path`, or raise OSError and leave nothing behind."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as partial:
        try:
            with (
                urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS) as response,
                partial.open("wb") as file,
                tqdm(desc=remote.name, total=remote.size, unit="B", unit_scale=True, disable=None) as bar,
            ):
                while file.tell() <= remote.size and (piece := response.read(1 << 16)):
                    bar.update(file.write(piece))
        except (urllib.error.HTTPError, http.client.HTTPException) as error:
            if isinstance(error, urllib.error.HTTPError):
                error.close()
            raise OSError(str(error)) from error
        if not is_intact(partial, remote):
            raise OSError(f"what came is not the expected file of {remote.size} bytes with SHA-256 {remote.sha256}")
