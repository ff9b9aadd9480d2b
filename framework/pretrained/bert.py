"""The BERT encoder (Devlin et al., 2019), and how the transformers library stores it."""

import re
from typing import Any

import numpy as np
import pytensor.tensor as T

from framework._support.arguments import count
from framework.initializers import normal
from framework.layers import (
    Dense,
    Dropout,
    Embedding,
    Layer,
    LayerNorm,
    MultiHeadAttention,
    PositionEmbedding,
)
from framework.model import Model
from framework.pretrained.settings import Settings
from framework.pretrained.tensors import KEY_BIAS, Tensors
from framework.typing import ActivationLike, Init, Tensor

_NORMAL = normal(std=0.02)


class _Block(Layer):
    def __init__(self, attention: MultiHeadAttention, hidden: Dense, output: Dense, dropout: float, eps: float) -> None:
        self.attention, self.attention_norm = attention, LayerNorm(eps=eps)
        self.hidden, self.output, self.output_norm = hidden, output, LayerNorm(eps=eps)
        self.dropout = Dropout(dropout)

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        # With a memory, padded steps attend like any others, as they do in the original.
        x = self.attention_norm(x + self.dropout(self.attention(x, mask, memory=x)))
        return self.output_norm(x + self.dropout(self.output(self.hidden(x))))


class Bert(Model):
    """A transformer encoder. Its parts are `tokens`, `positions`, `segments`, `norm` and `blocks`.

    Args:
        vocabulary: The number of different tokens.
        width: The size of each step's vector.
        blocks: The number of blocks, each with the layers `attention`, `hidden` and `output`.
        heads: The number of attention heads.
        context_length: The most tokens that a text may have.
        segments: The number of different segments, such as the two sentences of a pair.
        hidden: The units of each block's hidden layer. By default, 4 · width.
        activation: That of the hidden layers.
        dropout: The probability of dropping an entry of the first vectors, and of what a block adds.
        attention_dropout: That of dropping an attention weight.
        eps: That of the layer norms.
        W: The initial weights: a number or an initializer.
        seed: As for `Model`.

    >>> Bert(50, width=16, blocks=1, heads=2)(T.lmatrix()).type.shape
    (None, None, 16)
    """

    def __init__(
        self,
        vocabulary: int,
        *,
        width: int,
        blocks: int,
        heads: int,
        context_length: int = 512,
        segments: int = 2,
        hidden: int | None = None,
        activation: ActivationLike = "gelu",
        dropout: float = 0.1,
        attention_dropout: float = 0.1,
        eps: float = 1e-12,
        W: Init = _NORMAL,
        seed: int | None = None,
    ) -> None:
        super().__init__(seed)
        self.tokens = Embedding(vocabulary, width, W=W)
        self.positions = PositionEmbedding(context_length, W=W)
        self.segments = Embedding(segments, width, W=W)
        self.norm, self.dropout = LayerNorm(eps=eps), Dropout(dropout)
        self.blocks = []
        for _ in range(count(blocks, "Bert: blocks")):
            attention = MultiHeadAttention(heads, dropout=attention_dropout, W=W)
            inner = Dense(4 * width if hidden is None else hidden, activation, W=W)
            self.blocks.append(_Block(attention, inner, Dense(width, W=W), dropout, eps))

    def forward(self, x: Tensor, mask: Tensor | None = None, segments: Tensor | None = None) -> Tensor:
        """The last hidden states, as (batch, time, width).

        Args:
            x: (batch, time) tokens. Padding must be a token too.
            mask: (batch, time), with 0 for padding, which no step then sees. Its own states are not 0.
            segments: (batch, time), with the segment of each token. By default all are in segment 0.
        """
        h = self.tokens(x) + self.segments(T.zeros((1, 1), "int64") if segments is None else segments)
        h = self.dropout(self.norm(self.positions(h)))
        for block in self.blocks:
            h = block(h, mask)
        return h


def built(settings: Settings, **options: Any) -> Bert:
    settings.refuse("is_decoder", "add_cross_attention")
    settings.choice("position_embedding_type", "absolute", ["absolute", None])
    model = Bert(
        settings.count("vocab_size", 30522),
        width=settings.count("hidden_size", 768),
        blocks=settings.count("num_hidden_layers", 12),
        heads=settings.count("num_attention_heads", 12),
        context_length=settings.count("max_position_embeddings", 512),
        segments=settings.count("type_vocab_size", 2),
        hidden=settings.count("intermediate_size", 3072),
        activation=settings.activation("hidden_act", "gelu"),
        dropout=settings.fraction("hidden_dropout_prob", 0.1),
        attention_dropout=settings.fraction("attention_probs_dropout_prob", 0.1),
        eps=settings.positive("layer_norm_eps", 1e-12),
        **options,
    )
    return model.build(np.zeros((1, 2), "int64"))


def fill(model: Bert, tensors: Tensors) -> None:
    tensors.rename(_present_name)
    tensors.leave(r"embeddings\.(position|token_type)_ids", "it is a list of places, and no weight")
    tensors.leave(r"(pooler|cls)\..*", "it belongs to a head for pretraining, which the hidden states do not need")
    tensors.leave(r".*\.key\.bias", KEY_BIAS)
    tensors.leave_task_head(r"(classifier|qa_outputs)\..*", "hidden states")
    tensors.give(model.tokens, "embeddings.word_embeddings")
    tensors.give(model.positions, "embeddings.position_embeddings")
    tensors.give(model.segments, "embeddings.token_type_embeddings")
    tensors.give(model.norm, "embeddings.LayerNorm")
    for index, block in enumerate(model.blocks):
        modules = {
            "attention.self.query": block.attention.query,
            "attention.self.key": block.attention.key,
            "attention.self.value": block.attention.value,
            "attention.output.dense": block.attention.output,
            "attention.output.LayerNorm": block.attention_norm,
            "intermediate.dense": block.hidden,
            "output.dense": block.output,
            "output.LayerNorm": block.output_norm,
        }
        for module, layer in modules.items():
            tensors.give(layer, f"encoder.layer.{index}.{module}")


def _present_name(name: str) -> str:
    """The first checkpoints kept TensorFlow's names for the params of a layer norm."""
    return re.sub(r"\.beta$", ".bias", re.sub(r"\.gamma$", ".weight", name.removeprefix("bert.")))
