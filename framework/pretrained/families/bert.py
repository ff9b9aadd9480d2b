"""The BERT encoder (Devlin et al., 2019), and how the transformers library stores it."""

import re
from typing import Any, Literal

import pytensor.tensor as T

from framework._support.arguments import count
from framework.initializers import normal
from framework.layers import Dense, Dropout, Embedding, Layer, LayerNorm, MultiHeadAttention, PositionEmbedding
from framework.pretrained.families.text_config import EncoderConfig
from framework.pretrained.files import ModelFiles
from framework.pretrained.settings import Activation, Count, Fraction, Positive, activation
from framework.pretrained.tensors import KEY_BIAS, Tensors
from framework.pretrained.text import TextModel
from framework.typing import ActivationLike, Init, Tensor

_NORMAL = normal(std=0.02)
_BLOCK = {
    "attention.self.query": "attention.query",
    "attention.self.key": "attention.key",
    "attention.self.value": "attention.value",
    "attention.output.dense": "attention.output",
    "attention.output.LayerNorm": "attention_norm",
    "intermediate.dense": "hidden",
    "output.dense": "output",
    "output.LayerNorm": "output_norm",
}


class _Block(Layer):
    def __init__(self, attention: MultiHeadAttention, hidden: Dense, output: Dense, dropout: float, eps: float) -> None:
        self.attention, self.attention_norm = attention, LayerNorm(eps=eps)
        self.hidden, self.output, self.output_norm = hidden, output, LayerNorm(eps=eps)
        self.dropout = Dropout(dropout)

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        # With a memory, padded steps attend like any others, as they do in the original.
        x = self.attention_norm(x + self.dropout(self.attention(x, mask, memory=x)))
        return self.output_norm(x + self.dropout(self.output(self.hidden(x))))


class Bert(TextModel):
    """A transformer encoder. Its parts are `tokens`, `positions`, `segments`, `norm`, `blocks` and any `head`.

    Args:
        vocabulary: The number of different tokens.
        width: The size of each step's vector.
        blocks: The number of blocks, each with the layers `attention`, `hidden` and `output`.
        heads: The number of attention heads.
        context_length: The most tokens that a text may have.
        segments: The number of different segments, such as the two sentences of a pair. It may be 0.
        padding: As in RoBERTa: a token that takes up no place. Its own place is its number, and the others' follow.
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

    padding: int | None = None

    def __init__(
        self,
        vocabulary: int,
        *,
        width: int,
        blocks: int,
        heads: int,
        context_length: int = 512,
        segments: int = 2,
        padding: int | None = None,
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
        self.positions: Any
        if padding is None:
            self.positions = PositionEmbedding(context_length, W=W)
        else:
            self.padding = count(padding, "Bert: padding", least=0)
            self.positions = Embedding(padding + 1 + count(context_length, "Bert: context_length"), width, W=W)
        self.segments = Embedding(segments, width, W=W) if count(segments, "Bert: segments", least=0) else None
        self.norm, self.dropout = LayerNorm(eps=eps), Dropout(dropout)
        self.blocks = []
        for _ in range(count(blocks, "Bert: blocks")):
            attention = MultiHeadAttention(heads, dropout=attention_dropout, W=W)
            inner = Dense(4 * width if hidden is None else hidden, activation, W=W)
            self.blocks.append(_Block(attention, inner, Dense(width, W=W), dropout, eps))

    @property
    def context_length(self) -> int:  # type: ignore[override]
        """The most tokens that a text may have."""
        return self.positions.context_length if self.padding is None else self.positions.vocabulary - self.padding - 1

    @property
    def _has_segments(self) -> bool:
        return self.segments is not None and self.segments.vocabulary > 1

    def features(self, x: Tensor, mask: Tensor | None = None, segments: Tensor | None = None) -> Tensor:
        """The last hidden states, as (batch, time, width).

        Args:
            x: (batch, time) tokens. Padding must be a token too.
            mask: (batch, time), with 0 for padding, which no step then sees. Its own states are not 0.
            segments: (batch, time), with the segment of each token. By default all are in segment 0.
        """
        h = self.tokens(x)
        if h.ndim != 3:
            raise ValueError(f"Bert takes tokens as (batch, time), not with {h.ndim - 1} axes. For one text, pass [x].")
        if self.segments is not None:
            h += self.segments(T.zeros((1, 1), "int64") if segments is None else segments)
        elif segments is not None:
            raise ValueError("This Bert has no segments. Leave that input out.")
        h = self.positions(h) if self.padding is None else h + self.positions(self._places(x, mask))
        h = self.dropout(self.norm(h))
        for block in self.blocks:
            h = block(h, mask)
        return h

    def _places(self, x: Tensor, mask: Tensor | None) -> Tensor:
        has_place = T.neq(x, self.padding)
        counts = T.cumsum(has_place.astype("int64"), axis=1) * has_place
        counts = self._within_context(counts, counts if mask is None else counts * T.neq(mask, 0))
        return self.padding + T.minimum(counts, self.context_length)  # Only what is masked can be past the context.

    def forward(self, x: Tensor, mask: Tensor | None = None, segments: Tensor | None = None) -> Tensor:
        """The head's logits, for the text or for each token. Without a head, the last hidden states.

        Args:
            x: (batch, time) tokens.
            mask: As for `features`.
            segments: As for `features`.
        """
        return self._output(self.features(x, mask, segments), mask, x)


class BertConfig(EncoderConfig, kw_only=True):
    vocab_size: Count = 30522
    hidden_size: Count = 768
    num_hidden_layers: Count = 12
    num_attention_heads: Count = 12
    intermediate_size: Count = 3072
    max_position_embeddings: Count = 512
    type_vocab_size: Count = 2
    hidden_act: Activation = "gelu"
    hidden_dropout_prob: Fraction = 0.1
    attention_probs_dropout_prob: Fraction = 0.1
    classifier_dropout: Fraction | None = None
    layer_norm_eps: Positive = 1e-12
    position_embedding_type: Literal["absolute", None] = None

    def places(self) -> dict[str, Any]:
        """The arguments of `Bert` that say how it counts places."""
        return {"context_length": self.max_position_embeddings}

    def model(self, files: ModelFiles, **options: Any) -> Bert:
        model = Bert(
            self.vocab_size,
            width=self.hidden_size,
            blocks=self.num_hidden_layers,
            heads=self.num_attention_heads,
            segments=self.type_vocab_size,
            hidden=self.intermediate_size,
            activation=activation(self.hidden_act),
            dropout=self.hidden_dropout_prob,
            attention_dropout=self.attention_probs_dropout_prob,
            eps=self.layer_norm_eps,
            **self.places(),
            **options,
        )
        dropout = self.hidden_dropout_prob if self.classifier_dropout is None else self.classifier_dropout
        self.add_head(model, files, "tanh", dropout)
        return self.finished(model, files)

    def fill(self, model: Bert, tensors: Tensors) -> None:
        tensors.rename(lambda name: present_name(name.removeprefix("bert.")))
        self.fill_body(model, tensors)
        self.fill_head(model, tensors, "pooler.dense")

    def fill_body(self, model: Bert, tensors: Tensors) -> None:
        assert model.segments is not None
        tensors.leave(r".*\.key\.bias", KEY_BIAS)
        tensors.give(model.tokens, "embeddings.word_embeddings")
        tensors.give(model.positions, "embeddings.position_embeddings")
        tensors.give(model.segments, "embeddings.token_type_embeddings")
        tensors.give(model.norm, "embeddings.LayerNorm")
        self.fill_blocks(model.blocks, tensors, "encoder.layer", _BLOCK)


def present_name(name: str) -> str:
    """The first checkpoints kept TensorFlow's names for the params of a layer norm."""
    return re.sub(r"\.beta$", ".bias", re.sub(r"\.gamma$", ".weight", name))
