"""Residual networks (He et al., 2016), and their common variants."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import pytensor.tensor as T

from framework._support.arguments import count, positive
from framework.initializers import he_normal
from framework.layers import (
    AveragePool2D,
    BatchNorm,
    Conv1D,
    Conv2D,
    Dense,
    Dropout,
    GlobalAveragePool,
    GroupNorm,
    Layer,
    MaxPool2D,
    Residual,
)
from framework.pretrained.images import ImagePreparation, require_normalised
from framework.pretrained.published import Published
from framework.typing import Init, Tensor

_HE = he_normal()


class SqueezeExcite(Layer):
    """Scales each channel by a gate that follows from the means of all of them (Hu et al., 2018)."""

    def __init__(self, channels: int, ratio: float, W: Init) -> None:
        self.squeeze = Conv2D(max(8, int(channels * ratio + 4) // 8 * 8), 1, "relu", W=W)
        self.excite = Conv2D(channels, 1, "sigmoid", W=W)

    def forward(self, x: Tensor) -> Tensor:
        return x * self.excite(self.squeeze(x.mean(axis=(1, 2), keepdims=True)))


class ChannelAttention(Layer):
    """Scales each channel by a gate that follows from the means of its neighbours (Wang et al., 2020)."""

    def __init__(self, channels: int, W: Init) -> None:
        reach = max(1, int(math.log2(channels) + 1) // 4)
        self.mix = Conv1D(1, 2 * reach + 1, "sigmoid", padding=reach, bias=False, W=W)

    def forward(self, x: Tensor) -> Tensor:
        return x * self.mix(x.mean(axis=(1, 2))[:, :, None])[:, None, None, :, 0]


class BlurPool(Layer):
    """Halves the height and the width after a [1, 2, 1] filter, with mirrored edges (Zhang, 2019)."""

    def forward(self, x: Tensor) -> Tensor:
        for _ in range(2):
            x = T.concatenate([x[:, 1:2], x, x[:, -2:-1]], axis=1)
            x = ((x[:, :-2:2] + 2 * x[:, 1:-1:2] + x[:, 2::2]) / 4).swapaxes(1, 2)
        return x


@dataclass(frozen=True)
class _Parts:
    """Makes the short runs of layers that a network repeats."""

    W: Init
    norm_groups: int | None
    antialias: str | None

    def unit(self, filters: int, size: int, stride: int = 1, groups: int = 1) -> list[Layer]:
        return [self._convolution(filters, size, stride, groups), self._norm("relu", 1.0)]

    def last_unit(self, filters: int, size: int) -> list[Layer]:
        """With a gain of 0, a new block starts out passing on its input."""
        return [self._convolution(filters, size), self._norm(None, 0.0)]

    def strided_unit(self, filters: int, stride: int, groups: int) -> list[Layer]:
        if stride == 1 or self.antialias is None:
            return self.unit(filters, 3, stride, groups)
        return [*self.unit(filters, 3, 1, groups), BlurPool() if self.antialias == "blur" else AveragePool2D(2)]

    def stem_pool(self) -> list[Layer]:
        if self.antialias == "blur":
            return [MaxPool2D(3, stride=1, padding=1), BlurPool()]
        return [AveragePool2D(2) if self.antialias else MaxPool2D(3, stride=2, padding=1)]

    def shortcut(self, filters: int, stride: int, by_average: bool) -> list[Layer]:
        if by_average and stride > 1:
            return [AveragePool2D(stride, partial=True), *self.shortcut(filters, 1, by_average)]
        return [self._convolution(filters, 1, stride), self._norm(None, 1.0)]

    def _convolution(self, filters: int, size: int, stride: int = 1, groups: int = 1) -> Layer:
        return Conv2D(filters, size, stride=stride, padding=size // 2, groups=groups, bias=False, W=self.W)

    def _norm(self, activation: str | None, gamma: float) -> Layer:
        if self.norm_groups is None:
            return BatchNorm(activation, gamma=gamma)
        return GroupNorm(self.norm_groups, activation, gamma=gamma)


class ResNet(Published):
    """An image classifier. Its parts are `stem`, `stages` and `head`; `preparation` says what input it expects.

    Args:
        classes: The number of logits. With 0 there is no head, and the model gives its features.
        blocks: The number of blocks in each stage. Each stage after the first halves the height and the width.
        channels: Each stage's channels. A bottleneck block gives four times as many.
        bottleneck: Whether a block has three convolutions (1x1, 3x3, 1x1) in place of two of 3x3.
        groups: The groups of a bottleneck's 3x3 convolution.
        group_width: The channels of each of those groups, in a stage of 64 channels.
        stem: The filters of the first convolutions: one of 7x7, or several of 3x3.
        stem_pool: Whether the stem ends by pooling. If not, it ends in a 3x3 convolution with a stride.
        halve_first_stage: Whether the first stage halves the height and the width too.
        early_stride: Whether a bottleneck halves in its first convolution, and not in its second.
        average_shortcut: Whether a shortcut halves by average pooling, and not by a stride.
        antialias: "average" or "blur": the filter by which the stem's pooling and the blocks halve.
        gate: How each block scales its channels: "se" (squeeze and excite) or "eca" (efficient channel attention).
        squeeze: The share of the channels that an "se" gate squeezes them to.
        norm_groups: The groups of a `GroupNorm`, to use in the place of each `BatchNorm`.
        dropout: The probability of dropping a feature before the head.
        preparation: An `ImagePreparation`, kept as an attribute.
        W: The initial weights: a number or an initializer.
        seed: As for `Model`.

    >>> import numpy as np
    >>> model = ResNet(1000, blocks=(1, 1), channels=(4, 8), stem=(4,)).new_head(3)
    >>> model.build(np.zeros((1, 16, 16, 3))).head.W.type.shape
    (8, 3)
    """

    delicate_params = None

    def __init__(
        self,
        classes: int,
        *,
        blocks: Sequence[int] = (2, 2, 2, 2),
        channels: Sequence[int] = (64, 128, 256, 512),
        bottleneck: bool = False,
        groups: int = 1,
        group_width: int = 64,
        stem: Sequence[int] = (64,),
        stem_pool: bool = True,
        halve_first_stage: bool = False,
        early_stride: bool = False,
        average_shortcut: bool = False,
        antialias: Literal["average", "blur"] | None = None,
        gate: Literal["se", "eca"] | None = None,
        squeeze: float = 1 / 16,
        norm_groups: int | None = None,
        dropout: float = 0.0,
        preparation: ImagePreparation | None = None,
        W: Init = _HE,
        seed: int | None = None,
    ) -> None:
        super().__init__(seed)
        if len(blocks) != len(channels) or not stem:
            raise ValueError(f"ResNet needs a stem, and channels for each stage: {stem=}, {blocks=}, {channels=}.")
        if not bottleneck and (groups, group_width) != (1, 64):
            raise ValueError("ResNet: groups and group_width act on bottleneck blocks. Give bottleneck=True.")
        if antialias not in ("average", "blur", None):
            raise ValueError(f"ResNet: antialias is 'average', 'blur' or None, not {antialias!r}.")
        if gate not in ("se", "eca", None):
            raise ValueError(f"ResNet: gate is 'se', 'eca' or None, not {gate!r}.")
        self.preparation, parts = preparation, _Parts(W, norm_groups, antialias)
        self.stem: list[Layer] = []
        for index, filters in enumerate(stem):
            self.stem += parts.unit(filters, 7 if len(stem) == 1 else 3, stride=1 if index else 2)
        self.stem += parts.stem_pool() if stem_pool else parts.strided_unit(stem[-1], 2, 1)
        self.stages: list[list[Residual]] = [[] for _ in blocks]
        inputs = stem[-1]
        for index, (stage, size, width) in enumerate(zip(self.stages, blocks, channels, strict=True)):
            outputs, inner = 4 * width if bottleneck else width, width * group_width // 64 * groups
            for position in range(count(size, "ResNet: each of blocks")):
                stride = 2 if (index or halve_first_stage) and not position else 1
                first_stride = stride if bottleneck and early_stride else 1
                body = parts.unit(inner, 1, first_stride) if bottleneck else []
                body += parts.strided_unit(inner, stride // first_stride, groups)
                body += parts.last_unit(outputs, 1 if bottleneck else 3)
                if gate == "se":
                    body.append(SqueezeExcite(outputs, positive(squeeze, "ResNet: squeeze"), W))
                elif gate == "eca":
                    body.append(ChannelAttention(outputs, W))
                keeps_shape = stride == 1 and inputs == outputs
                shortcut = [] if keeps_shape else parts.shortcut(outputs, stride, average_shortcut)
                stage.append(Residual(body, shortcut=shortcut, activation="relu"))
                inputs = outputs
        self.pool, self.dropout = GlobalAveragePool(), Dropout(dropout)
        self.head = Dense(classes, W=W) if count(classes, "ResNet: classes", least=0) else None
        self._features = inputs

    def feature_maps(self, x: Tensor) -> Tensor:
        """The last stage's output, as (batch, height, width, features).

        Args:
            x: Normalised images, as (batch, height, width, channels).
        """
        require_normalised(x, "ResNet")
        for layer in [*self.stem, *(block for stage in self.stages for block in stage)]:
            x = layer(x)
        return x

    def features(self, x: Tensor) -> Tensor:
        """What the head takes, as (batch, features). For arrays, use `predict(images, method="features")`.

        Args:
            x: Normalised images, as (batch, height, width, channels).
        """
        return self.pool(self.feature_maps(x))

    def forward(self, x: Tensor) -> Tensor:
        """The logits, as (batch, classes).

        Args:
            x: Normalised images, as (batch, height, width, channels).
        """
        return self._logits(self.dropout(self.features(x)))


def with_weights(layers: Any) -> list[Layer]:
    """Those of a stem, a body or a shortcut that have params."""
    return [layer for layer in layers if layer.params]
