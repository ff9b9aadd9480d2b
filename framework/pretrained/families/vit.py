"""The vision transformer (Dosovitskiy et al., 2021), and how the transformers library stores it."""

from typing import Any, ClassVar

import pytensor.tensor as T

from framework._support.arguments import count
from framework.initializers import normal
from framework.layers import Conv2D, Dense, Dropout, Layer, LayerNorm, MultiHeadAttention, PositionEmbedding
from framework.pretrained.families.blocks import PreNormBlock
from framework.pretrained.families.image_config import ImageConfig
from framework.pretrained.files import ModelFiles
from framework.pretrained.images import ImagePreparation, require_normalised
from framework.pretrained.published import Published
from framework.pretrained.settings import Activation, Count, Fraction, Off, Positive, Size, activation, height_and_width
from framework.pretrained.tensors import KEY_BIAS, Tensors
from framework.typing import ActivationLike, Init, Tensor

_NORMAL = normal(std=0.02)
_BLOCK = {
    "layernorm_before": "attention_norm",
    "attention.attention.query": "attention.query",
    "attention.attention.key": "attention.key",
    "attention.attention.value": "attention.value",
    "attention.output.dense": "attention.output",
    "layernorm_after": "hidden_norm",
    "intermediate.dense": "hidden",
    "output.dense": "output",
}


class _ClassToken(Layer):
    """Puts a learned vector before the first step."""

    def build(self, x: Tensor) -> None:
        self.vector = self.add_param(x.type.shape[-1:])

    def forward(self, x: Tensor) -> Tensor:
        return T.concatenate([T.zeros_like(x[:, :1]) + self.vector, x], axis=1)


class ViT(Published):
    """An image classifier. Its parts are `patches`, `class_token`, `positions`, `blocks`, `norm` and `head`.

    Args:
        classes: The number of logits. With 0 there is no head, and the model gives its features.
        size: The images' (height, width).
        patch: The patches' (height, width).
        width: The size of each patch's vector.
        blocks: The number of blocks, each with the layers `attention`, `hidden` and `output`.
        heads: The number of attention heads.
        hidden: The units of each block's hidden layer. By default, 4 · width.
        activation: That of the hidden layers.
        query_bias: Whether the queries and the values have biases.
        dropout: The probability of dropping an entry of the first vectors, and of what a block adds.
        attention_dropout: That of dropping an attention weight.
        eps: That of the layer norms.
        preparation: An `ImagePreparation`, kept as an attribute.
        W: The initial weights: a number or an initializer.
        seed: As for `Model`.

    >>> ViT(3, size=(8, 8), patch=(4, 4), width=8, blocks=1, heads=2)(T.ftensor4(shape=(None, 8, 8, 3))).type.shape
    (None, 3)
    """

    def __init__(
        self,
        classes: int,
        *,
        size: tuple[int, int] = (224, 224),
        patch: tuple[int, int] = (16, 16),
        width: int,
        blocks: int,
        heads: int,
        hidden: int | None = None,
        activation: ActivationLike = "gelu",
        query_bias: bool = True,
        dropout: float = 0.0,
        attention_dropout: float = 0.0,
        eps: float = 1e-12,
        preparation: ImagePreparation | None = None,
        W: Init = _NORMAL,
        seed: int | None = None,
    ) -> None:
        super().__init__(seed)
        self.size = tuple(size)
        self.preparation = preparation
        self.patches = Conv2D(width, patch, stride=patch, padding=0, W=W)
        self.class_token = _ClassToken()
        self.positions = PositionEmbedding(1 + (size[0] // patch[0]) * (size[1] // patch[1]), W=W)
        self.dropout = Dropout(dropout)
        self.blocks = []
        for _ in range(count(blocks, "ViT: blocks")):
            attention = MultiHeadAttention(heads, dropout=attention_dropout, bias=query_bias or ("output",), W=W)
            inner = Dense(4 * width if hidden is None else hidden, activation, W=W)
            self.blocks.append(PreNormBlock(attention, inner, Dense(width, W=W), dropout, eps))
        self.norm = LayerNorm(eps=eps)
        self.head = Dense(classes, W=W) if count(classes, "ViT: classes", least=0) else None
        self._features = width

    def hidden_states(self, x: Tensor) -> Tensor:
        """The last states of the class token and then of each patch, row by row, as (batch, 1 + patches, width).

        Args:
            x: Normalised images, as (batch, height, width, channels).
        """
        require_normalised(x, "ViT")
        if x.ndim != 4 or any(
            given not in (None, own) for given, own in zip(x.type.shape[1:], self.size, strict=False)
        ):
            raise ValueError(f"ViT takes images of {self.size} with the channels last, not the shape {x.type.shape}.")
        maps = self.patches(T.specify_shape(x, (None, *self.size, None)))
        h = maps.reshape((x.shape[0], self.positions.context_length - 1, self._features))
        h = self.dropout(self.positions(self.class_token(h)))
        for block in self.blocks:
            h = block(h)
        return self.norm(h)

    def features(self, x: Tensor) -> Tensor:
        """What the head takes: the class token's last state, as (batch, width).

        Args:
            x: Normalised images, as (batch, height, width, channels).
        """
        return self.hidden_states(x)[:, 0]

    def forward(self, x: Tensor) -> Tensor:
        """The logits, as (batch, classes).

        Args:
            x: Normalised images, as (batch, height, width, channels).
        """
        return self._logits(self.features(x))


class ViTConfig(ImageConfig, kw_only=True):
    processor: ClassVar[str] = "ViT"

    image_size: Size = 224
    patch_size: Size = 16
    hidden_size: Count = 768
    num_hidden_layers: Count = 12
    num_attention_heads: Count = 12
    intermediate_size: Count = 3072
    hidden_act: Activation = "gelu"
    qkv_bias: bool = True
    hidden_dropout_prob: Fraction = 0.0
    attention_probs_dropout_prob: Fraction = 0.0
    layer_norm_eps: Positive = 1e-12
    is_causal: Off = None

    def model(self, files: ModelFiles, **options: Any) -> ViT:
        model = ViT(
            self.logits(files),
            size=height_and_width(self.image_size),
            patch=height_and_width(self.patch_size),
            width=self.hidden_size,
            blocks=self.num_hidden_layers,
            heads=self.num_attention_heads,
            hidden=self.intermediate_size,
            activation=activation(self.hidden_act),
            query_bias=self.qkv_bias,
            dropout=self.hidden_dropout_prob,
            attention_dropout=self.attention_probs_dropout_prob,
            eps=self.layer_norm_eps,
            preparation=self.preparation(files),
            **options,
        )
        return self.finished(model, files, height_and_width(self.image_size))

    def fill(self, model: ViT, tensors: Tensors) -> None:
        tensors.rename(lambda name: name.removeprefix("vit."))
        tensors.leave(r"pooler\..*|embeddings\.mask_token", "it belongs to a head for pretraining")
        tensors.leave(r".*\.key\.bias", KEY_BIAS)
        tensors.give(model.patches, "embeddings.patch_embeddings.projection")
        token, places = "embeddings.cls_token", "embeddings.position_embeddings"
        tensors.give_arrays(model.class_token, token, vector=tensors.take(token).ravel())
        tensors.give_arrays(model.positions, places, W=tensors.take(places)[0])
        self.fill_blocks(model.blocks, tensors, "encoder.layer", _BLOCK)
        tensors.give(model.norm, "layernorm")
        if model.head is not None:
            tensors.give(model.head, "classifier")
