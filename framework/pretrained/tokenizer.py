"""From text to a model's tokens and back, by the `tokenizers` package."""

import re
import threading
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from framework._support.extras import require
from framework._support.texts import Text
from framework.model import storable
from framework.pretrained.chat import rendered
from framework.pretrained.files import ModelFiles
from framework.pretrained.vocabularies import VOCABULARY_FILES, TokenizerConfig, tokenizer_from

Truncate: TypeAlias = bool | Literal["start", "end"] | None
_TEXTS_AT_ONCE = 1024  # since the package keeps much more of each than its tokens
_SURROGATE = re.compile(r"[\ud800-\udfff]")  # as an emoji that was cut in two leaves in JSON


class Row(NamedTuple):
    """One text's tokens, and for each whether it is of the second text of a pair."""

    tokens: np.ndarray
    segments: np.ndarray


@storable
class Tokenizer:
    """A model's tokenizer, which `load` leaves in `model.tokenizer`. It neither pads nor cuts unless it is asked to.

    Args:
        files: The text of "tokenizer.json", or of "vocab.txt", or of "vocab.json" and "merges.txt", by that name.
        config: What "tokenizer_config.json" holds.
        name: The model's, for errors.

    >>> tokenizer = Tokenizer({"vocab.txt": "[PAD]\\n[UNK]\\n[CLS]\\n[SEP]\\nwalk\\n##ed"})
    >>> tokenizer.encode("Walked"), tokenizer.decode([2, 4, 5, 3])
    ([2, 4, 5, 3], 'walked')
    """

    def __init__(
        self, files: Mapping[str, str], config: Mapping[str, Any] | None = None, name: str = "the model"
    ) -> None:
        self.__setstate__({"_files": dict(files), "_config": dict(config or {}), "_name": name})

    def __getstate__(self) -> dict[str, Any]:
        return {"_files": self._files, "_config": self._config, "_name": self._name}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._files, self._config, self._name = state["_files"], state["_config"], state["_name"]
        self._lock = threading.Lock()  # truncation is a setting of the one inner tokenizer

    def __repr__(self) -> str:
        return f"Tokenizer({self._name!r})"

    def encode(self, text: Text, *, special: bool = True) -> list[int]:
        """The tokens of a text.

        Args:
            text: A string, or a pair of them.
            special: Whether to add the tokens that the model expects around a text, such as [CLS].
        """
        return self._encoded([text], special)[0].ids

    def pieces(self, text: Text) -> list[str]:
        """The text of each token that `encode` gives, to set beside a model's output for each.

        Args:
            text: A string, or a pair of them.
        """
        return self._encoded([text], True)[0].tokens

    def decode(self, tokens: Iterable[int], *, special: bool = False) -> str:
        """The text of some tokens.

        Args:
            tokens: Their numbers.
            special: Whether to spell out special tokens, such as the end of a text.
        """
        return self._inner.decode(list(map(int, tokens)), skip_special_tokens=not special)

    def chat_prompt(self, messages: str | Sequence[Mapping[str, Any]], **variables: Any) -> str:
        """A conversation as the model's template lays it out, up to where the reply begins.

        Args:
            messages: Dicts with a "role" and a "content". A string stands for one message from the user.
            **variables: For the template, such as `tools` or `enable_thinking`.
        """
        template = self._files.get("chat_template.jinja") or self._settings.default_template()
        if template is None:
            raise ValueError(f"The tokenizer of {self._name} has no chat template. Use generate, or a model for chat.")
        messages = [{"role": "user", "content": messages}] if isinstance(messages, str) else messages
        return rendered(template, messages, self._settings.special_tokens() | variables)

    def rows(self, texts: Sequence[Text], most: int, truncate: Truncate, *, special: bool = True) -> list[Row]:
        """The tokens of many texts.

        Args:
            texts: Strings, or pairs of them.
            most: The most tokens that one may have.
            truncate: Whether a longer text loses its "start" or its "end". True stands for the side that the files
                name, or else the end. Of a pair, the longer is cut first. By default it is an error.
            special: As for `encode`.
        """
        if truncate not in (None, False, True, "start", "end"):
            raise ValueError(f"truncate is True, 'end', 'start' or False, not {truncate!r}.")
        sides = {"start": "left", "end": "right", True: self._settings.truncation_side}
        cut = {"max_length": most, "direction": sides[truncate]} if truncate else None
        rows = []
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            encodings = self._encoded(texts[start : start + _TEXTS_AT_ONCE], special, cut)
            rows += [Row(np.array(one.ids, "int32"), np.array(one.type_ids, "int8")) for one in encodings]
        for number, row in enumerate(rows):
            if not len(row.tokens):
                raise ValueError(f"Text {number} is {texts[number]!r:.80}, which has no tokens. Leave it out.")
            if len(row.tokens) > most:
                raise ValueError(
                    f"Text {number} has {len(row.tokens)} tokens, and the model's context has room for {most}. "
                    "To cut it, pass truncate=True, or for a Trainer set model.truncate = True."
                )
        return rows

    def _encoded(self, texts: Sequence[Text], special: bool, cut: dict[str, Any] | None = None) -> list[Any]:
        for part in (part for text in texts for part in ([text] if isinstance(text, str) else text)):
            if half := _SURROGATE.search(part):
                raise ValueError(f"The text {part!r:.80} holds {half[0]!r}, which is no character. Decode it again.")
        with self._lock:
            if cut is None:
                self._inner.no_truncation()
            else:
                self._inner.enable_truncation(**cut)
            return self._inner.encode_batch(list(texts), add_special_tokens=special)

    @cached_property
    def _settings(self) -> TokenizerConfig:
        return TokenizerConfig.of(self._config, f"The tokenizer_config.json of {self._name}")

    @cached_property
    def _inner(self) -> Any:
        """Made on first use, so that a model that is given tokens needs neither the package nor the time."""
        require("tokenizers", "Reading text")
        settings = self._settings
        try:
            inner = tokenizer_from(self._files, settings)
        except Exception as error:  # the package raises no narrower class
            raise ValueError(
                f"The tokenizer of {self._name} cannot be made from {' and '.join(self._files)}: {error}. "
                "Mend its files, or fetch them again."
            ) from error
        inner.no_padding()
        return inner


def read_tokenizer(files: ModelFiles, model_type: str) -> Tokenizer | None:
    """None if the files hold no tokenizer."""
    names = next((names for names in VOCABULARY_FILES if all(map(files.has, names))), None)
    if names is None:
        return None
    texts = {name: files.text(name) for name in (*names, "chat_template.jinja") if files.has(name)}
    config = files.json("tokenizer_config.json")
    if "added_tokens_decoder" not in config:  # older tokenizers have two more files in its place
        added = {str(number): {"content": token} for token, number in files.json("added_tokens.json").items()}
        config |= files.json("special_tokens_map.json") | {"added_tokens_decoder": added}
    config["tokenizer_class"] = config.get("tokenizer_class") or model_type
    return Tokenizer(texts, config, files.name)
