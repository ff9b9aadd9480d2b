"""Llama (Touvron et al., 2023) and Qwen, which differs in its biases and norms, and how transformers stores them."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any, Literal

import pytensor.tensor as T

from framework._support.arguments import count
from framework.initializers import normal
from framework.layers import (
    Cache,
    Dense,
    Embedding,
    GatedMLP,
    Layer,
    MultiHeadAttention,
    RMSNorm,
    RotaryPositions,
    tied,
)
from framework.pretrained.decoder import Decoder
from framework.pretrained.families.rotary_scaling import RotaryConfig
from framework.pretrained.families.text_config import DecoderConfig
from framework.pretrained.files import ModelFiles
from framework.pretrained.settings import Activation, Count, Fraction, Index, Positive, activation
from framework.pretrained.tensors import Tensors
from framework.typing import ActivationLike, Init, Tensor

_NORMAL = normal(std=0.02)
_BLOCK = {
    "input_layernorm": "attention_norm",
    "self_attn.q_proj": "attention.query",
    "self_attn.k_proj": "attention.key",
    "self_attn.v_proj": "attention.value",
    "self_attn.o_proj": "attention.output",
    "post_attention_layernorm": "mlp_norm",
    "mlp.gate_proj": "mlp.gate",
    "mlp.up_proj": "mlp.up",
    "mlp.down_proj": "mlp.down",
}
_HEAD_NORMS = {"self_attn.q_norm": "attention.query_norm", "self_attn.k_norm": "attention.key_norm"}


class _Block(Layer):
    def __init__(self, attention: MultiHeadAttention, mlp: GatedMLP, eps: float) -> None:
        self.attention_norm, self.attention = RMSNorm(eps=eps), attention
        self.mlp_norm, self.mlp = RMSNorm(eps=eps), mlp

    def forward(self, x: Tensor, mask: Tensor | None = None, *, cache: Cache | None = None) -> Tensor:
        x = x + self.attention(self.attention_norm(x), mask, cache=cache)
        return x + self.mlp(self.mlp_norm(x))


class Llama(Decoder):
    """A causal language model with rotary positions and gated MLPs. Its parts are `tokens`, `blocks`, `norm`, `head`.

    Args:
        vocabulary: The number of different tokens.
        width: The size of each step's vector.
        blocks: The number of blocks, each with the layers `attention` and `mlp`.
        heads: The number of attention heads.
        key_heads: The number of heads of the keys and values. By default, as many.
        head_size: The width of each head. By default, width / heads.
        context_length: The most tokens that a text may have.
        hidden: The units of each block's MLP. By default, 4 · width.
        activation: That of its gate.
        rotary: A `RotaryPositions`, of which each block gets a copy. By default, one with the base 10,000.
        attention_bias: The `bias` of each `MultiHeadAttention`.
        mlp_bias: Whether the MLPs have biases.
        head_norms: Whether each head's queries and keys are normalised.
        attention_dropout: The probability of dropping an attention weight.
        eps: That of the norms.
        tie_head: Whether the head's weights are those of `tokens`.
        W: The initial weights: a number or an initializer.
        seed: As for `Model`.

    >>> Llama(50, width=16, blocks=1, heads=4, key_heads=2)(T.lmatrix()).type.shape
    (None, None, 50)
    """

    def __init__(
        self,
        vocabulary: int,
        *,
        width: int,
        blocks: int,
        heads: int,
        key_heads: int | None = None,
        head_size: int | None = None,
        context_length: int = 2048,
        hidden: int | None = None,
        activation: ActivationLike = "silu",
        rotary: RotaryPositions | None = None,
        attention_bias: bool | Sequence[str] = False,
        mlp_bias: bool = False,
        head_norms: bool = False,
        attention_dropout: float = 0.0,
        eps: float = 1e-6,
        tie_head: bool = True,
        W: Init = _NORMAL,
        seed: int | None = None,
    ) -> None:
        super().__init__(seed)
        self.context_length = count(context_length, "Llama: context_length")
        self.tokens = Embedding(vocabulary, width, W=W)
        self.blocks = []
        for _ in range(count(blocks, "Llama: blocks")):
            attention = MultiHeadAttention(
                heads,
                head_size,
                causal=True,
                dropout=attention_dropout,
                bias=attention_bias,
                key_heads=key_heads,
                rotary=RotaryPositions() if rotary is None else deepcopy(rotary),
                query_norm=RMSNorm(eps=eps) if head_norms else None,
                key_norm=RMSNorm(eps=eps) if head_norms else None,
                W=W,
            )
            mlp = GatedMLP(4 * width if hidden is None else hidden, activation, bias=mlp_bias, W=W)
            self.blocks.append(_Block(attention, mlp, eps))
        self.norm = RMSNorm(eps=eps)
        self.head = Dense(vocabulary, bias=False, W=tied(self.tokens, transpose=True) if tie_head else W)

    def features(self, x: Tensor, mask: Tensor | None = None, *, cache: Cache | None = None) -> Tensor:
        """The last hidden states, as (batch, time, width).

        Args:
            x: (batch, time) tokens.
            mask: (batch, time), with 0 for padding, which may lie on either side.
            cache: Holds the earlier pieces of the text.
        """
        if cache is None:  # `generate` checks the length before it starts
            why = " (its max_position_embeddings, or a shorter sliding_window or original length of longrope scaling)"
            x = self._within_context(x, x.shape[1] if mask is None else T.neq(mask, 0).sum(axis=1), why)
        h = self.tokens(x, mask)
        for block in self.blocks:
            h = block(h, mask, cache=cache)
        return self.norm(h)


class LlamaConfig(DecoderConfig, kw_only=True):
    vocab_size: Count = 32000
    hidden_size: Count = 4096
    intermediate_size: Count = 11008
    num_hidden_layers: Count = 32
    num_attention_heads: Count = 32
    num_key_value_heads: Count | None = None
    head_dim: Count | None = None
    hidden_act: Activation = "silu"
    max_position_embeddings: Count = 2048
    rms_norm_eps: Positive = 1e-6
    attention_bias: bool = False
    mlp_bias: bool = False
    attention_dropout: Fraction | None = None
    eos_token_id: int | list[int] | None = 2
    rope_theta: Positive = 10_000.0
    rope_scaling: dict[str, Any] | None = None
    rope_parameters: dict[str, Any] | None = None
    original_max_position_embeddings: Count | None = None
    partial_rotary_factor: Positive | None = None

    def variant(self) -> dict[str, Any]:
        """The arguments of `Llama` in which the members of the family differ."""
        return {"attention_bias": self.attention_bias, "mlp_bias": self.mlp_bias}

    def context_length(self) -> int:
        return self.max_position_embeddings

    def model(self, files: ModelFiles, **options: Any) -> Llama:
        rotary = self._rotary(files)
        model = Llama(
            self.vocab_size,
            width=self.hidden_size,
            blocks=self.num_hidden_layers,
            heads=self.num_attention_heads,
            key_heads=self.num_key_value_heads,
            head_size=self.head_dim,
            context_length=min(self.context_length(), rotary.context_length()),
            hidden=self.intermediate_size,
            activation=activation(self.hidden_act),
            rotary=rotary.layer(self.head_dim or self.hidden_size // self.num_attention_heads),
            attention_dropout=self.attention_dropout or 0.0,
            eps=self.rms_norm_eps,
            tie_head=self.tie_word_embeddings,
            **self.variant(),
            **options,
        )
        return self.finished_decoder(model, files)

    def _rotary(self, files: ModelFiles) -> RotaryConfig:
        """transformers has kept these settings in several places over time."""
        values = {"rope_theta": self.rope_theta, "partial_rotary_factor": self.partial_rotary_factor or 1}
        values |= self.rope_scaling or self.rope_parameters or {}
        values["max_position_embeddings"] = self.max_position_embeddings
        if self.original_max_position_embeddings is not None:
            values["original_max_position_embeddings"] = self.original_max_position_embeddings
        key = "rope_scaling" if self.rope_scaling else "rope_parameters"
        return RotaryConfig.checked(values, f"{files.title('config.json')}, with its {key},")

    def fill(self, model: Llama, tensors: Tensors) -> None:
        tensors.rename(lambda name: name.removeprefix("model."))
        tensors.leave(r".*rotary_emb\.inv_freq", "it follows from the configuration, and is no weight")
        self.fill_head(model, tensors, "embed_tokens")
        tensors.give(model.tokens, "embed_tokens")
        tensors.give(model.norm, "norm")
        modules = _BLOCK | _HEAD_NORMS if self.variant().get("head_norms") else _BLOCK
        self.fill_blocks(model.blocks, tensors, "layers", modules)


class Qwen2Config(LlamaConfig, kw_only=True):
    vocab_size: Count = 151936
    intermediate_size: Count = 22016
    num_key_value_heads: Count | None = 32
    max_position_embeddings: Count = 32768
    eos_token_id: int | list[int] | None = None
    use_sliding_window: bool = False
    sliding_window: Count | None = 4096
    max_window_layers: Index = 28
    layer_types: list[Literal["full_attention", "sliding_attention"]] | None = None

    def variant(self) -> dict[str, Any]:
        return {"attention_bias": ("query", "key", "value")}

    def context_length(self) -> int:
        """A text that fits in the sliding window is read as if there were none."""
        slides = self.max_window_layers < self.num_hidden_layers
        if self.layer_types is not None:
            slides = "sliding_attention" in self.layer_types
        if slides and self.use_sliding_window and self.sliding_window is not None:
            return min(self.sliding_window, self.max_position_embeddings)
        return self.max_position_embeddings


class Qwen3Config(Qwen2Config, kw_only=True):
    head_dim: Count | None = 128

    def variant(self) -> dict[str, Any]:
        return {"attention_bias": self.attention_bias, "head_norms": True}
