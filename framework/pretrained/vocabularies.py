"""Making a `tokenizers.Tokenizer` from a model's files: its own tokenizer.json, or the vocabularies of older models."""

import json
from collections.abc import Mapping
from typing import Any, Literal

import msgspec

from framework.pretrained.settings import Empty, Off, Record

# The first set that a model has counts.
VOCABULARY_FILES = (("tokenizer.json",), ("vocab.txt",), ("vocab.json", "merges.txt"))
_BERT_TOKENS = {"unk": "[UNK]", "cls": "[CLS]", "sep": "[SEP]", "pad": "[PAD]", "mask": "[MASK]"}
_ROBERTA_TOKENS = {"unk": "<unk>", "cls": "<s>", "sep": "</s>", "pad": "<pad>", "mask": "<mask>"}


class _Token(msgspec.Struct):
    content: str
    special: bool = False
    lstrip: bool = False
    rstrip: bool = False
    single_word: bool = False
    normalized: bool = True


class _Template(msgspec.Struct):
    name: str
    template: str


class TokenizerConfig(Record, kw_only=True):
    """What counts of tokenizer_config.json."""

    tokenizer_class: str = "bert"
    chat_template: str | list[_Template] | None = None
    added_tokens_decoder: dict[int, _Token] = msgspec.field(default_factory=dict)
    do_lower_case: bool | None = None
    strip_accents: bool | None = None
    tokenize_chinese_chars: bool | None = None
    add_prefix_space: bool | None = None
    add_bos_token: bool | None = None
    bos_token: str | _Token | None = None
    eos_token: str | _Token | None = None
    unk_token: str | _Token | None = None
    cls_token: str | _Token | None = None
    sep_token: str | _Token | None = None
    pad_token: str | _Token | None = None
    mask_token: str | _Token | None = None
    truncation_side: Literal["left", "right"] = "right"
    split_special_tokens: Off = None
    auto_map: Empty = None

    def special_tokens(self) -> dict[str, str]:
        """By such names as "eos_token"."""
        roles = ("bos", "eos", *_BERT_TOKENS)
        tokens = {f"{role}_token": getattr(self, f"{role}_token") for role in roles}
        return {name: getattr(token, "content", token) for name, token in tokens.items() if token is not None}

    def default_template(self) -> str | None:
        if isinstance(self.chat_template, list):
            return next((one.template for one in self.chat_template if one.name == "default"), None)
        return self.chat_template

    @property
    def family(self) -> str:
        """Such as "bert", for the class BertTokenizerFast."""
        return self.tokenizer_class.removesuffix("Fast").removesuffix("Tokenizer").lower()


def tokenizer_from(files: Mapping[str, str], config: TokenizerConfig) -> Any:
    import tokenizers

    if "tokenizer.json" in files:
        tokenizer = tokenizers.Tokenizer.from_str(files["tokenizer.json"])
    elif "vocab.txt" in files and config.family in ("bert", "distilbert", "electra"):
        tokenizer = _word_pieces(files["vocab.txt"], config)
    elif "merges.txt" in files and config.family in ("gpt2", "roberta") and not config.add_bos_token:
        tokenizer = _byte_pairs(files["vocab.json"], files["merges.txt"], config)
    else:
        raise ValueError(f"this {config.tokenizer_class} needs a tokenizer.json, which transformers can save")

    # As in transformers, tokenizer_config.json overrules tokenizer.json.
    if isinstance(tokenizer.normalizer, tokenizers.normalizers.BertNormalizer):
        switches = {"lowercase": config.do_lower_case, "handle_chinese_chars": config.tokenize_chinese_chars}
        for name, value in (switches | {"strip_accents": config.strip_accents}).items():
            if value is not None:
                setattr(tokenizer.normalizer, name, value)
    if isinstance(tokenizer.pre_tokenizer, tokenizers.pre_tokenizers.ByteLevel) and config.add_prefix_space is not None:
        tokenizer.pre_tokenizer.add_prefix_space = config.add_prefix_space
    known = tokenizer.get_added_tokens_decoder()
    for number, token in sorted(config.added_tokens_decoder.items()):
        if number not in known:
            tokenizer.add_tokens([tokenizers.AddedToken(**msgspec.structs.asdict(token))])
            if tokenizer.token_to_id(token.content) != number:
                raise ValueError(f"the added token {token.content!r} cannot have the number {number}")
    return tokenizer


def _word_pieces(vocabulary: str, config: TokenizerConfig) -> Any:
    """BERT's tokenizer."""
    import tokenizers

    numbers = {piece: number for number, piece in enumerate(vocabulary.removesuffix("\n").split("\n"))}
    special = _special(_BERT_TOKENS, config)
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordPiece(numbers, unk_token=special["unk"]))
    tokenizer.normalizer = tokenizers.normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
    tokenizer.decoder = tokenizers.decoders.WordPiece()
    ends = [(special[role], numbers[special[role]]) for role in ("sep", "cls")]
    tokenizer.post_processor = tokenizers.processors.BertProcessing(*ends)
    tokenizer.add_special_tokens([token for token in special.values() if token in numbers])
    return tokenizer


def _byte_pairs(vocabulary: str, merges: str, config: TokenizerConfig) -> Any:
    """GPT-2's tokenizer, or RoBERTa's, which puts tokens around a text."""
    import tokenizers

    numbers = json.loads(vocabulary)
    lines = [line for line in merges.split("\n") if line and not line.startswith("#version")]
    pairs = [(first, second) for first, second in (line.split(" ") for line in lines)]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(numbers, pairs))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    special = _special(_ROBERTA_TOKENS if config.family == "roberta" else {"eos": "<|endoftext|>"}, config)
    if config.family == "roberta":
        last, first = ((special[role], numbers[special[role]]) for role in ("sep", "cls"))
        tokenizer.post_processor = tokenizers.processors.RobertaProcessing(last, first)
    tokenizer.add_special_tokens([token for token in special.values() if token in numbers])
    return tokenizer


def _special(usual: dict[str, str], config: TokenizerConfig) -> dict[str, str]:
    return usual | {name.removesuffix("_token"): token for name, token in config.special_tokens().items()}
