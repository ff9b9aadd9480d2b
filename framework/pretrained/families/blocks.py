"""The transformer block that GPT-2 and ViT share."""

from framework.layers import Cache, Dense, Dropout, Layer, LayerNorm, MultiHeadAttention
from framework.typing import Tensor


class PreNormBlock(Layer):
    """Attention and then two dense layers, each of which reads a normalised copy and adds to the input."""

    def __init__(self, attention: MultiHeadAttention, hidden: Dense, output: Dense, dropout: float, eps: float) -> None:
        self.attention_norm, self.attention = LayerNorm(eps=eps), attention
        self.hidden_norm, self.hidden, self.output = LayerNorm(eps=eps), hidden, output
        self.dropout = Dropout(dropout)

    def forward(self, x: Tensor, mask: Tensor | None = None, *, cache: Cache | None = None) -> Tensor:
        x = x + self.dropout(self.attention(self.attention_norm(x), mask, cache=cache))
        return x + self.dropout(self.output(self.hidden(self.hidden_norm(x))))
