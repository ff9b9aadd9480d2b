"""Finding a model's files, in a folder or on the Hugging Face hub."""

import os
from pathlib import Path

from framework._support.extras import require
from framework._support.files import PathLike
from framework.weights import shard_names, usual_names


class ModelFiles:
    """A folder that exists is used as it is. Any other text is a name on the hub."""

    def __init__(self, name: PathLike, revision: str | None) -> None:
        self._name, self._revision = os.fspath(name), revision
        folder = Path(name).expanduser()
        self._folder = folder if folder.is_dir() else None
        if folder.is_file():
            raise NotADirectoryError(f"{name} is a file. Give the folder that holds config.json and the weights.")
        is_path = not isinstance(name, str) or name.startswith((".", "~")) or folder.is_absolute()
        if is_path and self._folder is None:
            raise FileNotFoundError(f"There is no folder {name}. A name on the hub looks like 'timm/resnet18.a1_in1k'.")
        if revision is not None and self._folder is not None:
            raise ValueError(f"{name} is a folder, which has no revision {revision!r}. Leave out revision.")

    def config(self) -> Path:
        return self._first_of("config.json")

    def weights(self) -> Path:
        path = self._first_of(*usual_names())
        if path.suffix == ".json":
            for shard in shard_names(path):
                self._first_of(shard)
        return path

    def _first_of(self, *files: str) -> Path:
        path = self._fetch(files) if self._folder is None else _first_in(self._folder, files)
        if path is None:
            raise FileNotFoundError(f"{self._name} has no {' or '.join(files)}, which the model is made from.")
        return path

    def _fetch(self, files: tuple[str, ...]) -> Path | None:
        hub = require("huggingface_hub", f"Loading {self._name}, which is no folder here, from the hub")
        errors = require("huggingface_hub.errors", "Loading from the hub")
        unreached = None
        for file in files:
            try:
                return Path(hub.hf_hub_download(self._name, file, revision=self._revision))
            except errors.LocalEntryNotFoundError as error:  # a later file may be in the cache
                unreached = error
            except errors.EntryNotFoundError:
                continue
            except (errors.HfHubHTTPError, errors.HFValidationError) as error:
                raise FileNotFoundError(
                    f"{self._name!r} is no folder here, and the hub does not give a model of that name and revision. "
                    f"Check the spelling, or log in if it is private. The hub says: {error}"
                ) from error
        if unreached is not None:
            raise ConnectionError(
                f"{files[0]} of {self._name} has not been downloaded, and the hub cannot be reached or refuses it. "
                "Check the network and HF_HUB_OFFLINE, or give a folder with config.json and the weights."
            ) from unreached
        return None


def _first_in(folder: Path, files: tuple[str, ...]) -> Path | None:
    return next((folder / file for file in files if (folder / file).is_file()), None)
