"""How a model's sentence-transformers files say that it makes an embedding of a text."""

from pathlib import PurePosixPath
from typing import Any, Literal

import msgspec
import pytensor.tensor as T

from framework.pretrained.files import ModelFiles
from framework.pretrained.pooling import Pooling, pooled
from framework.pretrained.settings import Count, Empty, Record, unsupported
from framework.typing import Tensor

_SOURCE = "The model's embedding_config, which is from its sentence-transformers files,"
# Older files have a switch for each way of pooling.
_SWITCHES: dict[str, Pooling] = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}


class _Module(msgspec.Struct):
    type: str
    path: str = ""


def read_embedding_config(files: ModelFiles) -> dict[str, Any]:
    """The settings of all those files together. They are checked on use, since a classifier needs none of them."""
    if not files.has("modules.json"):
        return {}
    config = files.json("sentence_bert_config.json") | files.json("config_sentence_transformers.json")
    # Newer files keep the limit with the tokenizer, where a huge number stands for none.
    limit = files.json("tokenizer_config.json").get("model_max_length")
    if config.get("max_seq_length") is None and isinstance(limit, int) and limit < 2**31:
        config["max_seq_length"] = limit
    config["modules"] = []
    for module in files.json("modules.json", list[_Module]):
        kind = module.type.rpartition(".")[2] if module.type.startswith("sentence_transformers.") else module.type
        config["modules"].append(kind)
        if kind == "Pooling":
            file = f"{PurePosixPath(module.path).name}/config.json"
            if not files.has(file):
                raise FileNotFoundError(f"{files.name} has no {file}, which its modules.json calls for.")
            config |= files.json(file)
    if "pooling_mode" not in config:
        config["pooling_mode"] = [mode for switch, mode in _SWITCHES.items() if config.get(switch)]
    return {key: value for key, value in config.items() if key not in _SWITCHES}


class EmbeddingConfig(Record, kw_only=True):
    modules: list[Literal["Transformer", "Pooling", "Normalize"]] = msgspec.field(default_factory=list)
    pooling_mode: Pooling | list[Pooling] | None = None
    max_seq_length: Count | None = None
    do_lower_case: bool = False
    prompts: dict[str, str | None] = msgspec.field(default_factory=dict)
    default_prompt_name: str | None = None
    include_prompt: bool = True
    truncate_dim: Count | None = None
    processing_kwargs: Empty = None
    query_length: None = None
    document_length: None = None

    @classmethod
    def checked(cls, values: dict[str, Any]) -> "EmbeddingConfig":
        return cls.of(values, _SOURCE)

    def prompt(self, name: str | None) -> str:
        """What goes before each text."""
        name = name or self.default_prompt_name
        if name is not None and name not in self.prompts:
            raise ValueError(f"encode: the model has no prompt named {name!r}. It has: {list(self.prompts)}.")
        prompt = "" if name is None else self.prompts[name] or ""
        if prompt and not self.include_prompt:
            raise unsupported(_SOURCE, "include_prompt", False, "A prompt's tokens cannot be left out of the pooling.")
        return prompt

    def embedding(self, states: Tensor, mask: Tensor | None, usual: Pooling) -> Tensor:
        modes = [self.pooling_mode] if isinstance(self.pooling_mode, str) else self.pooling_mode or [usual]
        vector = T.concatenate([pooled(states, mask, mode) for mode in modes], axis=1)
        if "Normalize" in self.modules:
            vector /= T.sqrt(T.maximum(T.square(vector).sum(axis=1, keepdims=True), 1e-24))
        return vector[:, : self.truncate_dim]
