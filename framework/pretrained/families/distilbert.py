"""How the transformers library stores DistilBERT (Sanh et al., 2019): a BERT with no segments, under other names."""

from collections.abc import Mapping
from typing import Any, ClassVar

from framework.pretrained.families.bert import Bert, present_name
from framework.pretrained.families.text_config import EncoderConfig
from framework.pretrained.files import ModelFiles
from framework.pretrained.settings import Activation, Count, Fraction, activation
from framework.pretrained.tensors import KEY_BIAS, Tensors

_BLOCK = {
    "attention.q_lin": "attention.query",
    "attention.k_lin": "attention.key",
    "attention.v_lin": "attention.value",
    "attention.out_lin": "attention.output",
    "sa_layer_norm": "attention_norm",
    "ffn.lin1": "hidden",
    "ffn.lin2": "output",
    "output_layer_norm": "output_norm",
}


class DistilBertConfig(EncoderConfig, kw_only=True):
    aliases: ClassVar[Mapping[str, str]] = {
        "hidden_size": "dim",
        "num_attention_heads": "n_heads",
        "num_hidden_layers": "n_layers",
    }

    vocab_size: Count = 30522
    dim: Count = 768
    n_layers: Count = 6
    n_heads: Count = 12
    hidden_dim: Count = 3072
    max_position_embeddings: Count = 512
    activation: Activation = "gelu"
    dropout: Fraction = 0.1
    attention_dropout: Fraction = 0.1
    seq_classif_dropout: Fraction = 0.2

    def model(self, files: ModelFiles, **options: Any) -> Bert:
        model = Bert(
            self.vocab_size,
            width=self.dim,
            blocks=self.n_layers,
            heads=self.n_heads,
            context_length=self.max_position_embeddings,
            segments=0,
            hidden=self.hidden_dim,
            activation=activation(self.activation),
            dropout=self.dropout,
            attention_dropout=self.attention_dropout,
            **options,
        )
        dropout = self.seq_classif_dropout if self.head(files) == "sequence" else self.dropout
        self.add_head(model, files, "relu", dropout)
        return self.finished(model, files)

    def fill(self, model: Bert, tensors: Tensors) -> None:
        tensors.rename(lambda name: present_name(name.removeprefix("distilbert.")))
        tensors.leave(r".*\.k_lin\.bias", KEY_BIAS)
        tensors.give(model.tokens, "embeddings.word_embeddings")
        tensors.give(model.positions, "embeddings.position_embeddings")
        tensors.give(model.norm, "embeddings.LayerNorm")
        self.fill_blocks(model.blocks, tensors, "transformer.layer", _BLOCK)
        self.fill_head(model, tensors, "pre_classifier")
