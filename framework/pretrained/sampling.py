"""How a model's generation_config.json says that it is to write."""

from collections.abc import Mapping
from typing import Annotated, Any

import msgspec

from framework.pretrained.files import ModelFiles
from framework.pretrained.settings import Index, Positive, Record, unsupported

_SOURCE = "The model's generation_config"
# Settings that change what is written and are not built, each with the value at which it does nothing.
_NOT_BUILT: dict[str, Any] = {
    "bad_words_ids": [],
    "begin_suppress_tokens": [],
    "constraints": [],
    "dola_layers": None,
    "encoder_no_repeat_ngram_size": 0,
    "encoder_repetition_penalty": 1,
    "epsilon_cutoff": 0,
    "eta_cutoff": 0,
    "exponential_decay_length_penalty": None,
    "force_words_ids": [],
    "forced_bos_token_id": None,
    "forced_decoder_ids": [],
    "forced_eos_token_id": None,
    "guidance_scale": 1,
    "max_time": None,
    "min_length": 0,
    "min_new_tokens": 0,
    "min_p": 0,
    "no_repeat_ngram_size": 0,
    "num_beams": 1,
    "num_return_sequences": 1,
    "penalty_alpha": 0,
    "sequence_bias": [],
    "stop_strings": [],
    "token_healing": False,
    "top_h": None,
    "typical_p": 1,
    "watermarking_config": None,
}
_ONLY_FOR_DRAWS = {"epsilon_cutoff", "eta_cutoff", "min_p", "top_h", "typical_p"}


class _GenerationConfig(Record, kw_only=True):
    do_sample: bool | None = None
    temperature: Annotated[float, msgspec.Meta(ge=0)] = 1.0
    top_k: Index | None = None
    top_p: Positive | None = None
    repetition_penalty: Positive = 1.0
    suppress_tokens: list[Index] | None = None
    eos_token_id: int | list[int] | None = None


def read_generation_config(files: ModelFiles, end: int | list[int] | None) -> dict[str, Any]:
    """The settings for writing, which older models keep in config.json. `end` is what that says of end tokens."""
    values = files.json("generation_config.json" if files.has("generation_config.json") else "config.json")
    known = {*_NOT_BUILT, *_GenerationConfig.__struct_fields__}
    return {"eos_token_id": end} | {key: value for key, value in values.items() if key in known and value is not None}


def generation_options(
    values: Mapping[str, Any], given: Mapping[str, Any], vocabulary: int, *, is_text: bool
) -> dict[str, Any]:
    """The arguments of `framework.generate`: those that are `given` and not None, and else the model's own."""
    config = _GenerationConfig.of(values, _SOURCE)
    given = {name: value for name, value in given.items() if value is not None}

    # Where the file is silent, text is greedy as in transformers, and tokens are drawn as in `framework.generate`.
    is_drawn = not is_text if config.do_sample is None else config.do_sample
    is_drawn = is_drawn or not given.keys().isdisjoint({"top_k", "top_p", "seed"})
    top_k = 50 if config.do_sample and config.top_k is None else config.top_k  # the default of transformers
    ends = [config.eos_token_id] if isinstance(config.eos_token_id, int) else config.eos_token_id or []
    own = {
        "temperature": config.temperature if is_drawn else 0,
        "top_k": top_k or None,
        "top_p": config.top_p,
        "end": [token for token in ends if 0 <= token < vocabulary],  # any other is never written
    }
    if config.repetition_penalty != 1:
        own["repetition_penalty"] = config.repetition_penalty
    if config.suppress_tokens:
        own["suppress"] = config.suppress_tokens
    options = own | given
    for key, idle in _NOT_BUILT.items():
        if values.get(key) not in (None, idle) and (options["temperature"] or key not in _ONLY_FOR_DRAWS):
            raise unsupported(_SOURCE, key, values[key], f"To write without it: del model.generation_config[{key!r}]")
    return options
