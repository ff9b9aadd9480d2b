"""Finding a model's files, in a folder or on the Hugging Face hub."""

import os
from functools import partial
from pathlib import Path
from typing import Any

from tqdm import tqdm

from framework._support.extras import require
from framework._support.files import PathLike
from framework.pretrained.settings import read_json
from framework.weights import shard_names, usual_names

# All that is read but the weights, which a repository often holds in several formats.
_SMALL_FILES = [
    "config.json",
    "generation_config.json",
    "preprocessor_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.txt",
    "vocab.json",
    "merges.txt",
    "chat_template.jinja",
    "modules.json",
    "sentence_bert_config.json",
    "config_sentence_transformers.json",
    "*_Pooling/config.json",
]


class ModelFiles:
    """A folder that exists is used as it is. Any other text is a name on the hub."""

    def __init__(self, name: PathLike, revision: str | None) -> None:
        self.name = os.fspath(name)
        self._revision = revision
        self._folder = Path(name).expanduser()
        self._is_on_hub = not self._folder.is_dir()
        if self._folder.is_file():
            raise NotADirectoryError(f"{name} is a file. Give the folder that holds config.json and the weights.")
        is_path = not isinstance(name, str) or name.startswith((".", "~")) or self._folder.is_absolute()
        if is_path and self._is_on_hub:
            raise FileNotFoundError(f"There is no folder {name}. A name on the hub looks like 'timm/resnet18.a1_in1k'.")
        if revision is not None and not self._is_on_hub:
            raise ValueError(f"{name} is a folder, which has no revision {revision!r}. Leave out revision.")
        if self._is_on_hub:
            self._folder = self._download(_SMALL_FILES, tqdm_class=partial(tqdm, disable=True))
            self._revision = self._folder.name  # the commit, so that the weights are of the same one
        if not self.has("config.json"):
            raise FileNotFoundError(f"{name} has no config.json, which the model is made from.")

    def has(self, file: str) -> bool:
        return (self._folder / file).is_file()

    def title(self, file: str) -> str:
        """How an error begins to speak of a file."""
        return f"The {file} of {self.name}"

    def json(self, file: str, kind: Any = dict[str, Any]) -> Any:
        """What a JSON file holds. One that is absent sets nothing."""
        return read_json(self._folder / file, kind) if self.has(file) else {}

    def text(self, file: str) -> str:
        try:
            return (self._folder / file).read_text("utf-8")
        except UnicodeDecodeError as error:
            raise ValueError(f"{self.title(file)} is not UTF-8 text ({error}). Fetch it again.") from None

    def weights(self, file: str | None) -> Path:
        """The weights or the index of their shards: `file`, or else the first of the usual ones."""
        choices = usual_names() if file is None else [file]
        for choice in choices:
            self._fetch([choice])
            if self.has(choice):
                if choice.endswith(".json"):
                    self._fetch(list(shard_names(self._folder / choice)))
                return self._folder / choice
        advice = " If the hub has one, check the network and HF_HUB_OFFLINE." if self._is_on_hub else ""
        raise FileNotFoundError(f"{self.name} has no {' or '.join(choices)}, which the model is made from.{advice}")

    def _fetch(self, files: list[str]) -> None:
        if self._is_on_hub and not all(map(self.has, files)):
            self._download(["config.json", *files])  # with a file that is there, since the hub logs a miss of all

    def _download(self, patterns: list[str], **options: Any) -> Path:
        hub = require("huggingface_hub", f"Loading {self.name}, which is no folder here, from the hub")
        errors = require("huggingface_hub.errors", "Loading from the hub")
        try:
            return Path(hub.snapshot_download(self.name, revision=self._revision, allow_patterns=patterns, **options))
        except errors.LocalEntryNotFoundError as error:
            raise ConnectionError(
                f"{self.name} has not been downloaded, and the hub cannot be reached or refuses it. "
                "Check the network and HF_HUB_OFFLINE, or give a folder with config.json and the weights."
            ) from error
        except (errors.HfHubHTTPError, errors.HFValidationError) as error:
            raise FileNotFoundError(
                f"{self.name!r} is no folder here, and the hub does not give a model of that name and revision. "
                f"Check the spelling, or log in if it is private. The hub says: {error}"
            ) from error
