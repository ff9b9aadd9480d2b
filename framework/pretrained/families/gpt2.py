"""GPT-2 (Radford et al., 2019), and how the transformers library stores it."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from framework._support.arguments import count
from framework.initializers import normal
from framework.layers import Cache, Dense, Dropout, Embedding, LayerNorm, MultiHeadAttention, PositionEmbedding, tied
from framework.pretrained.decoder import Decoder
from framework.pretrained.families.blocks import PreNormBlock
from framework.pretrained.families.text_config import DecoderConfig
from framework.pretrained.files import ModelFiles
from framework.pretrained.settings import Activation, Count, Fraction, Positive, activation
from framework.pretrained.tensors import KEY_BIAS, Tensors
from framework.typing import ActivationLike, Init, Tensor

_NORMAL = normal(std=0.02)


class GPT2(Decoder):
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
            self.blocks.append(PreNormBlock(attention, inner, Dense(width, W=W), dropout, eps))
        self.norm = LayerNorm(eps=eps)
        self.head = Dense(vocabulary, bias=False, W=tied(self.tokens, transpose=True) if tie_head else W)

    @property
    def context_length(self) -> int:  # type: ignore[override]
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


class GPT2Config(DecoderConfig, kw_only=True):
    aliases: ClassVar[Mapping[str, str]] = {
        "hidden_size": "n_embd",
        "max_position_embeddings": "n_positions",
        "num_attention_heads": "n_head",
        "num_hidden_layers": "n_layer",
    }

    vocab_size: Count = 50257
    n_embd: Count = 768
    n_layer: Count = 12
    n_head: Count = 12
    n_positions: Count = 1024
    n_inner: Count | None = None
    activation_function: Activation = "gelu_new"
    resid_pdrop: Fraction = 0.1
    attn_pdrop: Fraction = 0.1
    embd_pdrop: Fraction = 0.1
    layer_norm_epsilon: Positive = 1e-5
    scale_attn_weights: bool = True
    scale_attn_by_inverse_layer_idx: bool = False
    tie_word_embeddings: bool = True
    eos_token_id: int | list[int] | None = 50256

    def model(self, files: ModelFiles, **options: Any) -> GPT2:
        scale = 1 / math.sqrt(self.n_embd / self.n_head) if self.scale_attn_weights else 1.0
        depths = range(1, self.n_layer + 1)
        model = GPT2(
            self.vocab_size,
            width=self.n_embd,
            blocks=self.n_layer,
            heads=self.n_head,
            context_length=self.n_positions,
            hidden=self.n_inner,
            activation=activation(self.activation_function),
            dropout=self.resid_pdrop,
            attention_dropout=self.attn_pdrop,
            embedding_dropout=self.embd_pdrop,
            eps=self.layer_norm_epsilon,
            scales=[scale / depth if self.scale_attn_by_inverse_layer_idx else scale for depth in depths],
            tie_head=self.tie_word_embeddings,
            **options,
        )
        return self.finished_decoder(model, files)

    def fill(self, model: GPT2, tensors: Tensors) -> None:
        tensors.rename(lambda name: name.removeprefix("transformer."))
        tensors.leave(r"h\.\d+\.attn\.(masked_)?bias", "it is the causal mask, and no weight")
        self.fill_head(model, tensors, "wte")
        tensors.give(model.tokens, "wte")
        tensors.give(model.positions, "wpe")
        tensors.give(model.norm, "ln_f")
        self.fill_blocks(model.blocks, tensors, "h", {"ln_1": "attention_norm", "ln_2": "hidden_norm"})
        for index, block in enumerate(model.blocks):
            _fill_projections(block.attention, tensors, f"h.{index}.attn.c_attn")
            # These matrices are stored as (inputs, outputs), like ours.
            dense = {"attn.c_proj": block.attention.output, "mlp.c_fc": block.hidden, "mlp.c_proj": block.output}
            for part, layer in dense.items():
                module = f"h.{index}.{part}"
                tensors.give_arrays(layer, module, W=tensors.take(f"{module}.weight"), b=tensors.take(f"{module}.bias"))


def _fill_projections(attention: MultiHeadAttention, tensors: Tensors, module: str) -> None:
    query, key, value = np.array_split(tensors.take(f"{module}.weight"), 3, axis=-1)
    query_bias, _, value_bias = np.array_split(tensors.look(f"{module}.bias"), 3)
    tensors.give_arrays(attention.query, module, W=query, b=query_bias)
    tensors.give_arrays(attention.key, module, W=key)
    tensors.give_arrays(attention.value, module, W=value, b=value_bias)
    tensors.leave(rf"{module}\.bias", f"only its middle third: {KEY_BIAS}")
