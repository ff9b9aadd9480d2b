"""GPT-2 (Radford et al., 2019), and how the transformers library stores it."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from framework import generate
from framework._support.arguments import count
from framework.initializers import normal
from framework.layers import (
    Cache,
    Dense,
    Dropout,
    Embedding,
    Layer,
    LayerNorm,
    MultiHeadAttention,
    PositionEmbedding,
    tied,
)
from framework.model import Model
from framework.pretrained.settings import Settings
from framework.pretrained.tensors import KEY_BIAS, Tensors
from framework.typing import ActivationLike, Init, Tensor

_NORMAL = normal(std=0.02)


class _Block(Layer):
    def __init__(self, attention: MultiHeadAttention, hidden: Dense, output: Dense, dropout: float, eps: float) -> None:
        self.attention_norm, self.attention = LayerNorm(eps=eps), attention
        self.hidden_norm, self.hidden, self.output = LayerNorm(eps=eps), hidden, output
        self.dropout = Dropout(dropout)

    def forward(self, x: Tensor, mask: Tensor | None = None, *, cache: Cache | None = None) -> Tensor:
        x = x + self.dropout(self.attention(self.attention_norm(x), mask, cache=cache))
        return x + self.dropout(self.output(self.hidden(self.hidden_norm(x))))


class GPT2(Model):
    """A causal transformer language model. Its parts are `tokens`, `positions`, `blocks`, `norm` and `head`.

    Args:
        vocabulary: The number of different tokens.
        width: The size of each step's vector.
        blocks: The number of blocks, each with the layers `attention`, `hidden` and `output`.
        heads: The number of attention heads.
        context_length: The most tokens that a text may have.
        hidden: The units of each block's hidden layer. By default, 4 · width.
        activation: That of the hidden layers.
        dropout: The probability of dropping an entry of what a block adds.
        attention_dropout: That of dropping an attention weight.
        embedding_dropout: That of dropping an entry of the first vectors.
        eps: That of the layer norms.
        scales: Each block's factor on its attention scores. By default, 1 / √(width / heads).
        tie_head: Whether the head's weights are those of `tokens`.
        W: The initial weights: a number or an initializer.
        seed: As for `Model`.

    >>> GPT2(50, width=16, blocks=1, heads=2).build(np.zeros((1, 4), int)).summary().splitlines()[-1]
    '20,480 trained, 0 frozen, 0 state'
    """

    def __init__(
        self,
        vocabulary: int,
        *,
        width: int,
        blocks: int,
        heads: int,
        context_length: int = 1024,
        hidden: int | None = None,
        activation: ActivationLike = "gelu_tanh",
        dropout: float = 0.1,
        attention_dropout: float = 0.1,
        embedding_dropout: float = 0.1,
        eps: float = 1e-5,
        scales: Sequence[float] | None = None,
        tie_head: bool = True,
        W: Init = _NORMAL,
        seed: int | None = None,
    ) -> None:
        super().__init__(seed)
        if scales is not None and len(scales) != blocks:
            raise ValueError(f"GPT2: scales needs a number for each of the {blocks} blocks, not {len(scales)}.")
        self.tokens = Embedding(vocabulary, width, W=W)
        self.positions = PositionEmbedding(context_length, W=W)
        self.dropout = Dropout(embedding_dropout)
        self.blocks = []
        for index in range(count(blocks, "GPT2: blocks")):
            scale = None if scales is None else scales[index]
            attention = MultiHeadAttention(heads, causal=True, dropout=attention_dropout, scale=scale, W=W)
            inner = Dense(4 * width if hidden is None else hidden, activation, W=W)
            self.blocks.append(_Block(attention, inner, Dense(width, W=W), dropout, eps))
        self.norm = LayerNorm(eps=eps)
        self.head = Dense(vocabulary, bias=False, W=tied(self.tokens, transpose=True) if tie_head else W)

    @property
    def context_length(self) -> int:
        """The most tokens that a text may have."""
        return self.positions.context_length

    def features(self, x: Tensor, mask: Tensor | None = None, *, cache: Cache | None = None) -> Tensor:
        """The last hidden states, as (batch, time, width).

        Args:
            x: (batch, time) tokens.
            mask: (batch, time), with 0 for padding, which may lie on either side.
            cache: Holds the earlier pieces of the text.
        """
        h = self.dropout(self.positions(self.tokens(x, mask), mask, cache=cache))
        for block in self.blocks:
            h = block(h, mask, cache=cache)
        return self.norm(h)

    def forward(self, x: Tensor, mask: Tensor | None = None, *, cache: Cache | None = None) -> Tensor:
        """The logits of the token after each step, as (batch, time, vocabulary).

        Args:
            x: (batch, time) tokens.
            mask: (batch, time), with 0 for padding, which may lie on either side.
            cache: Holds the earlier pieces of the text.
        """
        return self.head(self.features(x, mask, cache=cache))

    def generate(
        self, tokens: Any, steps: int, temperature: float = 1.0, top_k: int | None = None, **options: Any
    ) -> Any:
        """Each prompt and its continuation: `framework.generate` with this model.

        Args:
            tokens: One prompt, or a batch of them, whose lengths may differ.
            steps: How many tokens to add to each.
            temperature: The logits are divided by it. 0 takes the likeliest token.
            top_k: Draw only among this many of the likeliest tokens.
            **options: `top_p`, `end`, `seed`, `mask` and the rest of `framework.generate`.
        """
        return generate(self, tokens, steps, temperature=temperature, top_k=top_k, **options)


def built(settings: Settings, **options: Any) -> GPT2:
    settings.refuse("add_cross_attention")
    width, blocks, heads = settings.count("n_embd", 768), settings.count("n_layer", 12), settings.count("n_head", 12)
    scale = 1 / math.sqrt(width / heads) if settings.flag("scale_attn_weights", True) else 1.0
    by_depth = settings.flag("scale_attn_by_inverse_layer_idx", False)
    model = GPT2(
        settings.count("vocab_size", 50257),
        width=width,
        blocks=blocks,
        heads=heads,
        context_length=settings.count("n_positions", 1024),
        hidden=None if settings.values.get("n_inner") is None else settings.count("n_inner", 0),
        activation=settings.activation("activation_function", "gelu_new"),
        dropout=settings.fraction("resid_pdrop", 0.1),
        attention_dropout=settings.fraction("attn_pdrop", 0.1),
        embedding_dropout=settings.fraction("embd_pdrop", 0.1),
        eps=settings.positive("layer_norm_epsilon", 1e-5),
        scales=[scale / depth if by_depth else scale for depth in range(1, blocks + 1)],
        tie_head=settings.flag("tie_word_embeddings", True),
        **options,
    )
    return model.build(np.zeros((1, 2), "int64"))


def fill(model: GPT2, tensors: Tensors) -> None:
    tensors.rename(lambda name: name.removeprefix("transformer."))
    tensors.leave(r"h\.\d+\.attn\.(masked_)?bias", "it is the causal mask, and no weight")
    tensors.leave_task_head(r"(score|classifier|qa_outputs|multiple_choice_head)\..*", "the next token's logits")
    if "head.W" in model.named_params():
        tensors.give(model.head, "lm_head")
    elif "lm_head.weight" in tensors:
        _leave_tied_head(tensors)
    tensors.give(model.tokens, "wte")
    tensors.give(model.positions, "wpe")
    tensors.give(model.norm, "ln_f")
    for index, block in enumerate(model.blocks):
        tensors.give(block.attention_norm, f"h.{index}.ln_1")
        tensors.give(block.hidden_norm, f"h.{index}.ln_2")
        _fill_projections(block.attention, tensors, f"h.{index}.attn.c_attn")
        # These matrices are stored as (inputs, outputs), like ours.
        dense = {"attn.c_proj": block.attention.output, "mlp.c_fc": block.hidden, "mlp.c_proj": block.output}
        for part, layer in dense.items():
            module = f"h.{index}.{part}"
            tensors.give_arrays(layer, module, W=tensors.take(f"{module}.weight"), b=tensors.take(f"{module}.bias"))


def _leave_tied_head(tensors: Tensors) -> None:
    if "wte.weight" not in tensors:  # of two names for one tensor, a safetensors file keeps either
        tensors.rename(lambda name: name.replace("lm_head.", "wte."))
    elif not np.array_equal(tensors.look("lm_head.weight"), tensors.look("wte.weight")):
        raise ValueError("lm_head.weight differs from wte.weight. Set tie_word_embeddings to false in config.json.")
    tensors.leave(r"lm_head\.weight", "it is a copy of the tokens' table")


def _fill_projections(attention: MultiHeadAttention, tensors: Tensors, module: str) -> None:
    query, key, value = np.array_split(tensors.take(f"{module}.weight"), 3, axis=-1)
    query_bias, _, value_bias = np.array_split(tensors.look(f"{module}.bias"), 3)
    tensors.give_arrays(attention.query, module, W=query, b=query_bias)
    tensors.give_arrays(attention.key, module, W=key)
    tensors.give_arrays(attention.value, module, W=value, b=value_bias)
    tensors.leave(rf"{module}\.bias", f"only its middle third: {KEY_BIAS}")
