"""What the settings of encoders, and those of decoders, have in common."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

import numpy as np

from framework.layers import Dense, Dropout
from framework.pretrained.decoder import Decoder
from framework.pretrained.embeddings import read_embedding_config
from framework.pretrained.families.config import Config, Head
from framework.pretrained.files import ModelFiles
from framework.pretrained.pooling import TextPool
from framework.pretrained.sampling import read_generation_config
from framework.pretrained.settings import Off
from framework.pretrained.tensors import Tensors
from framework.pretrained.text import TextModel
from framework.pretrained.tokenizer import read_tokenizer

_TASKS: dict[str, Head] = {"ForSequenceClassification": "sequence", "ForTokenClassification": "token"}


class TextConfig(Config, kw_only=True):
    model_type: str = ""

    def finished(self, model: TextModel, files: ModelFiles) -> Any:
        """The model, built, and with what it needs to read text."""
        model.tokenizer = read_tokenizer(files, self.model_type)
        model.embedding_config = read_embedding_config(files)
        return model.build(np.zeros((1, 2), "int64"))


class EncoderConfig(TextConfig, kw_only=True):
    heads: ClassVar[Mapping[str, Head]] = {
        "BertModel": "none",
        "RobertaModel": "none",
        "ForMaskedLM": "none",
        "ForPreTraining": "none",
        "ForQuestionAnswering": "answer",
        **_TASKS,
    }

    is_decoder: Off = None
    is_causal: Off = None

    def add_head(self, model: TextModel, files: ModelFiles, pooler: str, dropout: float) -> None:
        """`pooler` is the activation of the layer between a text's first token and its logits."""
        head = self.head(files)
        if head == "none":
            return
        if head == "sequence":
            model.pool = TextPool("cls")
            model.pooler = Dense(model.tokens.size, pooler)
        model.head_dropout = Dropout(dropout)
        model.head = Dense(self.classes)
        if head == "answer":
            model.problem = "regression"  # the scores of each token as an answer's start, and as its end
        else:
            self.label(model, files)

    def fill_head(self, model: TextModel, tensors: Tensors, pooler: str, classifier: str = "classifier") -> None:
        if model.pooler is not None:
            tensors.give(model.pooler, pooler)
        if model.head is not None:
            tensors.give(model.head, "qa_outputs" if "qa_outputs.weight" in tensors else classifier)
        tensors.leave(r"embeddings\.(position|token_type)_ids", "it is a list of places, and no weight")
        tensors.leave(r"(pooler\.|cls\.|lm_head\.|vocab_).*", "it belongs to a head for pretraining")


class DecoderConfig(TextConfig, kw_only=True):
    heads: ClassVar[Mapping[str, Head]] = {"ForCausalLM": "language", "Model": "language", **_TASKS}

    is_causal: Literal[True] | None = None
    use_bidirectional_attention: Off = None
    tie_word_embeddings: bool = False
    eos_token_id: int | list[int] | None = None
    pad_token_id: int | None = None
    token_classification_bias: bool = True

    def finished_decoder(self, model: Decoder, files: ModelFiles) -> Any:
        """As `finished`, with the head for a task in the place of the language model's, if the file has one."""
        head = self.head(files)
        if head == "language":
            model.generation_config = read_generation_config(files, self.eos_token_id)
        else:
            model.pool = TextPool("lasttoken", skip=self.pad_token_id) if head == "sequence" else None
            model.head = Dense(self.classes, bias=head == "token" and self.token_classification_bias)
            model.writes = False
            self.label(model, files)
        return self.finished(model, files)

    def fill_head(self, model: Decoder, tensors: Tensors, table: str) -> None:
        """`table` is the module of the tokens' vectors, which is to be given afterwards."""
        assert model.head is not None
        if not model.writes:
            tensors.give(model.head, "classifier" if "classifier.weight" in tensors else "score")
        elif self.tie_word_embeddings:
            _leave_tied_head(tensors, table)
        elif "lm_head.weight" in tensors or not (self.architectures or [""])[0].endswith("Model"):
            tensors.give(model.head, "lm_head")
        else:  # only the body was saved, as it is for embeddings
            model.new_head(0)


def _leave_tied_head(tensors: Tensors, table: str) -> None:
    if "lm_head.weight" not in tensors:
        return
    if f"{table}.weight" not in tensors:  # of two names for one tensor, a safetensors file keeps either
        tensors.rename(lambda name: name.replace("lm_head.", f"{table}."))
    elif not tensors.are_equal("lm_head.weight", f"{table}.weight"):
        raise ValueError(
            f"lm_head.weight differs from {table}.weight. Set tie_word_embeddings to false in config.json."
        )
    tensors.leave(r"lm_head\.weight", "it is a copy of the tokens' table")
