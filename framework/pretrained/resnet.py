"""Residual networks (He et al., 2016), and how timm names and stores them."""

import re
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pytensor.tensor as T

from framework._support.arguments import count
from framework.engine.types import Tensor
from framework.initializers import he_normal
from framework.layers import (
    AveragePool2D,
    BatchNorm,
    Conv2D,
    Dense,
    Dropout,
    GlobalAveragePool,
    Layer,
    MaxPool2D,
    Residual,
)
from framework.layers.dense import Init
from framework.model import Model
from framework.pretrained.images import ImagePreparation
from framework.pretrained.settings import Settings
from framework.pretrained.tensors import Tensors

_HE = he_normal()
_NAME = re.compile(
    r"(?P<wide>wide_)?(?P<se>se)?resne(?P<next>x)?t(?P<depth>\d+)(?P<stem>[cdst])?"
    r"(?(wide)_2)(?(next)_(?P<groups>\d+)x(?P<group_width>\d+)d)"
)
# By the number in the name: the blocks of each stage, and whether they are bottlenecks.
_DEPTHS = {
    "10": ((1, 1, 1, 1), False),
    "14": ((1, 1, 1, 1), True),
    "18": ((2, 2, 2, 2), False),
    "26": ((2, 2, 2, 2), True),
    "34": ((3, 4, 6, 3), False),
    "50": ((3, 4, 6, 3), True),
    "101": ((3, 4, 23, 3), True),
    "152": ((3, 8, 36, 3), True),
    "200": ((3, 24, 36, 3), True),
    "269": ((3, 30, 48, 8), True),
}
# By the letter after the number: timm's stem_type, stem_width and avg_down.
_STEMS = {
    None: ("", 64, False),
    "c": ("deep", 32, False),
    "d": ("deep", 32, True),
    "s": ("deep", 64, False),
    "t": ("deep_tiered", 32, True),
}


class _SqueezeExcite(Layer):
    """Scales each channel by a gate that follows from the means of all of them (Hu et al., 2018)."""

    def __init__(self, channels: int, W: Init) -> None:
        self.squeeze = Conv2D(max(8, (channels // 16 + 4) // 8 * 8), 1, "relu", W=W)
        self.excite = Conv2D(channels, 1, "sigmoid", W=W)

    def forward(self, x: Tensor) -> Tensor:
        return x * self.excite(self.squeeze(x.mean(axis=(1, 2), keepdims=True)))


class ResNet(Model):
    """An image classifier. Its parts are `stem`, `stages` and `head`; `preparation` says what input it expects.

    Args:
        classes: The number of logits. With 0 there is no head, and the model gives its features.
        blocks: The number of blocks in each stage. Each stage after the first halves the height and the width.
        channels: Each stage's channels. A bottleneck block gives four times as many.
        bottleneck: Whether a block has three convolutions (1x1, 3x3, 1x1) in place of two of 3x3.
        groups: The groups of a bottleneck's 3x3 convolution.
        group_width: The channels of each of those groups, in a stage of 64 channels.
        stem: The filters of the first convolutions: one of 7x7, or several of 3x3.
        average_shortcut: Whether a shortcut halves by average pooling, and not by a stride.
        squeeze_excite: Whether each block gates its channels.
        dropout: The probability of dropping a feature before the head.
        preparation: An `ImagePreparation`, kept as an attribute.
        W: The initial weights: a number or an initializer.
        seed: As for `Model`.

    >>> model = ResNet(1000, blocks=(1, 1), channels=(4, 8), stem=(4,)).new_head(3)
    >>> model.build(np.zeros((1, 16, 16, 3))).head.W.type.shape
    (8, 3)
    """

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
        average_shortcut: bool = False,
        squeeze_excite: bool = False,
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
        self.preparation = preparation
        self.stem: list[Layer] = []
        for index, filters in enumerate(stem):
            self.stem += _unit(filters, 7 if len(stem) == 1 else 3, W, stride=1 if index else 2)
        self.stem.append(MaxPool2D(3, stride=2, padding=1))
        self.stages: list[list[Residual]] = [[] for _ in blocks]
        inputs = stem[-1]
        for index, (stage, size, width) in enumerate(zip(self.stages, blocks, channels, strict=True)):
            outputs, inner = 4 * width if bottleneck else width, width * group_width // 64 * groups
            for position in range(count(size, "ResNet: each of blocks")):
                stride = 2 if index and not position else 1
                body = _unit(inner, 1, W) if bottleneck else []
                body += _unit(inner, 3, W, stride=stride, groups=groups)
                # With a gain of 0, a new block starts out passing on its input.
                body += _unit(outputs, 1 if bottleneck else 3, W, activation=None, gamma=0.0)
                body += [_SqueezeExcite(outputs, W)] if squeeze_excite else []
                keeps_shape = stride == 1 and inputs == outputs
                shortcut = [] if keeps_shape else _shortcut(outputs, stride, average_shortcut, W)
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
        if not x.dtype.startswith("float"):
            raise TypeError(f"ResNet takes normalised images, not {x.dtype}. Pass model.preparation.normalize(pixels).")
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
        features = self.dropout(self.features(x))
        return features if self.head is None else self.head(features)

    def new_head(self, classes: int) -> Self:
        """Put an untrained, unfrozen dense layer in the place of `head`.

        Args:
            classes: The number of logits. With 0 there is no head, and the model gives its features.
        """
        self.head = Dense(classes).unfreeze() if count(classes, "new_head: classes", least=0) else None
        self.schema = None
        if self.head is not None:
            self.trace(T.tensor(dtype=self.dtype, shape=(None, self._features)), method="_logits")
        return self

    def _logits(self, features: Tensor) -> Tensor:
        assert self.head is not None
        return self.head(features)


def _unit(
    filters: int, size: int, W: Init, *, stride: int = 1, groups: int = 1, activation: Any = "relu", gamma: float = 1.0
) -> list[Layer]:
    convolution = Conv2D(filters, size, stride=stride, padding=size // 2, groups=groups, bias=False, W=W)
    return [convolution, BatchNorm(activation, gamma=gamma)]


def _shortcut(filters: int, stride: int, by_average: bool, W: Init) -> list[Layer]:
    if by_average and stride > 1:
        return [AveragePool2D(stride, partial=True), *_unit(filters, 1, W, activation=None)]
    return _unit(filters, 1, W, stride=stride, activation=None)


def is_known(architecture: str) -> bool:
    name = _NAME.fullmatch(architecture)
    return name is not None and name["depth"] in _DEPTHS


def built(settings: Settings, **options: Any) -> ResNet:
    name = _NAME.fullmatch(settings.values["architecture"])
    assert name is not None
    settings.choice("global_pool", "avg", ["avg"])
    given, tested = settings.part("model_args"), settings.part("pretrained_cfg")
    shape_of_net = ("layers", "channels", "cardinality", "base_width", "stem_type", "stem_width", "avg_down")
    given.allow_only(*shape_of_net, "in_chans", "num_classes", "drop_rate")
    (blocks, bottleneck), (stem_type, width, average_shortcut) = _DEPTHS[name["depth"]], _STEMS[name["stem"]]
    width = given.count("stem_width", width)
    stems = {"": [64], "deep": [width, width, 2 * width], "deep_tiered": [width // 4 * 3, width, 2 * width]}
    preparation = _preparation(tested)
    model = ResNet(
        settings.count("num_classes", given.count("num_classes", tested.count("num_classes", 1000, 0), 0), 0),
        blocks=given.counts("layers", blocks),
        channels=given.counts("channels", (64, 128, 256, 512)),
        bottleneck=bottleneck,
        groups=given.count("cardinality", int(name["groups"] or 1)),
        group_width=given.count("base_width", int(name["group_width"] or (128 if name["wide"] else 64))),
        stem=stems[given.choice("stem_type", stem_type, list(stems))],
        average_shortcut=given.flag("avg_down", average_shortcut),
        squeeze_excite=bool(name["se"]),
        dropout=given.fraction("drop_rate", 0.0),
        preparation=preparation,
        **options,
    )
    return model.build(np.zeros((1, *preparation.size, given.count("in_chans", len(preparation.mean))), "float32"))


def _preparation(tested: Settings) -> ImagePreparation:
    channels, height, width = tested.counts("input_size", (3, 224, 224))
    tested.choice("crop_mode", "center", ["center"])
    return ImagePreparation(
        (height, width),
        tuple(tested.numbers("mean", (0.485, 0.456, 0.406), channels)),
        tuple(tested.numbers("std", (0.229, 0.224, 0.225), channels)),
        tested.positive("crop_pct", 0.875),
        tested.choice("interpolation", "bilinear", ["nearest", "bilinear", "bicubic", "lanczos"]),
    )


def fill(model: ResNet, tensors: Tensors) -> None:
    tensors.leave(r".*\.num_batches_tracked", "it is a count of steps, and no weight")
    is_deep = len(model.stem) > 3
    stem = ["conv1.0", "conv1.1", "conv1.3", "conv1.4", "conv1.6", "bn1"] if is_deep else ["conv1", "bn1"]
    for layer, module in zip(model.stem[:-1], stem, strict=True):
        tensors.give(layer, module)
    for number, stage in enumerate(model.stages, 1):
        for position, block in enumerate(stage):
            _fill_block(block, tensors, f"layer{number}.{position}")
    if model.head is not None:
        tensors.give(model.head, "fc")


def _fill_block(block: Any, tensors: Tensors, module: str) -> None:
    for index, layer in enumerate(block.body):
        if isinstance(layer, _SqueezeExcite):
            tensors.give(layer.squeeze, f"{module}.se.fc1")
            tensors.give(layer.excite, f"{module}.se.fc2")
        else:
            tensors.give(layer, f"{module}.{'bn' if index % 2 else 'conv'}{index // 2 + 1}")
    # Where shortcuts average, timm keeps the first place for the pooling, even in a stage that needs none.
    first = 1 if len(block.shortcut) > 2 or f"{module}.downsample.2.weight" in tensors else 0
    for index, layer in enumerate(block.shortcut[-2:], first):
        tensors.give(layer, f"{module}.downsample.{index}")
