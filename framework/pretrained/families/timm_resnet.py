"""How timm names, configures and stores its ResNets."""

import re
from typing import Any, Literal

import numpy as np

from framework.pretrained.families.config import Config
from framework.pretrained.families.resnet import ChannelAttention, ResNet, SqueezeExcite, with_weights
from framework.pretrained.files import ModelFiles
from framework.pretrained.images import ImagePreparation
from framework.pretrained.settings import Count, Fraction, Index, Positive, Record, unsupported
from framework.pretrained.tensors import Tensors

_NAME = re.compile(
    r"(?P<wide>wide_)?(?P<gate>se|eca)?resne(?P<next>x)?t(?P<variant>aa|blur|rs)?(?P<depth>\d+)(?P<stem>[cdst])?"
    r"(?(wide)_2)(?(next)_(?P<groups>\d+)x(?P<group_width>\d+)d)(?P<group_norm>_gn)?"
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
    "270": ((4, 29, 53, 4), True),
    "350": ((4, 36, 72, 4), True),
    "420": ((4, 44, 87, 4), True),
}
# By the letter after the number: timm's stem_type, stem_width and avg_down.
_STEMS = {
    None: ("", 64, False),
    "c": ("deep", 32, False),
    "d": ("deep", 32, True),
    "s": ("deep", 64, False),
    "t": ("deep_tiered", 32, True),
}
# By the letters before the number: further arguments of ResNet.
_VARIANTS: dict[str | None, dict[str, Any]] = {
    None: {},
    "aa": {"antialias": "average"},
    "blur": {"antialias": "blur"},
    "rs": {"gate": "se", "squeeze": 0.25, "stem_pool": False},
}


def is_known(architecture: str) -> bool:
    name = _NAME.fullmatch(architecture)
    return name is not None and name["depth"] in _DEPTHS


class _Tested(Record, kw_only=True):
    """`pretrained_cfg`: how the weights were tested."""

    num_classes: Index = 1000
    input_size: tuple[Count, Count, Count] = (3, 224, 224)
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[Positive, ...] = (0.229, 0.224, 0.225)
    crop_pct: Positive = 0.875
    crop_mode: Literal["center"] = "center"
    interpolation: Literal["nearest", "bilinear", "bicubic", "lanczos"] = "bilinear"


class _Arguments(Record, kw_only=True):
    """`model_args`: what is otherwise than the name says."""

    layers: tuple[Count, Count, Count, Count] | None = None
    channels: tuple[Count, Count, Count, Count] = (64, 128, 256, 512)
    cardinality: Count | None = None
    base_width: Count | None = None
    stem_type: Literal["", "deep", "deep_tiered"] | None = None
    stem_width: Count | None = None
    avg_down: bool | None = None
    in_chans: Count | None = None
    num_classes: Index | None = None
    drop_rate: Fraction = 0.0


class TimmConfig(Config, kw_only=True):
    architecture: str = ""
    num_classes: Index | None = None
    global_pool: Literal["avg"] = "avg"
    model_args: dict[str, Any] | None = None
    pretrained_cfg: dict[str, Any] | None = None

    def model(self, files: ModelFiles, **options: Any) -> ResNet:
        source = files.title("config.json")
        known = _Arguments.__struct_fields__
        for key, value in (self.model_args or {}).items():
            if key not in known:
                raise unsupported(f"{source}, under model_args,", key, value, f"It can set: {', '.join(known)}.")
        given = _Arguments.of(self.model_args or {}, f"{source}, under model_args,")
        # In timm's older files, these settings lie at the top.
        tested = _Tested.of(self.pretrained_cfg or files.json("config.json"), source)
        channels, height, width = tested.input_size
        if not len(tested.mean) == len(tested.std) == channels:
            raise ValueError(f"{source} needs a mean and a std for each of its {channels} channels.")
        preparation = ImagePreparation((height, width), tested.mean, tested.std, tested.crop_pct, tested.interpolation)
        classes = next(n for n in (self.num_classes, given.num_classes, tested.num_classes) if n is not None)
        model = ResNet(classes, **self._shape(given), preparation=preparation, **options)
        return model.build(np.zeros((1, height, width, given.in_chans or channels), "float32"))

    def _shape(self, given: _Arguments) -> dict[str, Any]:
        """What the name says of the network, unless the configuration says otherwise."""
        name = _NAME.fullmatch(self.architecture)
        assert name is not None
        blocks, bottleneck = _DEPTHS[name["depth"]]
        stem_type, width, average_shortcut = _STEMS["d" if name["variant"] == "rs" else name["stem"]]
        width = given.stem_width or width
        stems = {"": [64], "deep": [width, width, 2 * width], "deep_tiered": [width // 4 * 3, width, 2 * width]}
        return {
            "blocks": given.layers or blocks,
            "channels": given.channels,
            "bottleneck": bottleneck,
            "groups": given.cardinality or int(name["groups"] or 1),
            "group_width": given.base_width or int(name["group_width"] or (128 if name["wide"] else 64)),
            "stem": stems[stem_type if given.stem_type is None else given.stem_type],
            "average_shortcut": average_shortcut if given.avg_down is None else given.avg_down,
            "gate": name["gate"],
            "norm_groups": 32 if name["group_norm"] else None,
            "dropout": given.drop_rate,
            **_VARIANTS[name["variant"]],
        }

    def fill(self, model: ResNet, tensors: Tensors) -> None:
        tensors.leave(r".*\.num_batches_tracked", "it is a count of steps, and no weight")
        is_deep = model.stem[0].kernel_size == (3, 3)  # type: ignore[attr-defined]
        stem = ["conv1.0", "conv1.1", "conv1.3", "conv1.4", "conv1.6", "bn1"] if is_deep else ["conv1", "bn1"]
        for layer, module in zip(with_weights(model.stem), [*stem, "maxpool.0", "maxpool.1"], strict=False):
            tensors.give(layer, module)
        for number, stage in enumerate(model.stages, 1):
            for position, block in enumerate(stage):
                _fill_block(block, tensors, f"layer{number}.{position}")
        if model.head is not None:
            tensors.give(model.head, "fc")


def _fill_block(block: Any, tensors: Tensors, module: str) -> None:
    for index, layer in enumerate(with_weights(block.body)):
        if isinstance(layer, SqueezeExcite):
            tensors.give(layer.squeeze, f"{module}.se.fc1")
            tensors.give(layer.excite, f"{module}.se.fc2")
        elif isinstance(layer, ChannelAttention):
            tensors.give(layer.mix, f"{module}.se.conv")
        else:
            tensors.give(layer, f"{module}.{'bn' if index % 2 else 'conv'}{index // 2 + 1}")
    # Where shortcuts average, timm keeps the first place for the pooling, even in a stage that needs none.
    first = 1 if len(block.shortcut) > 2 or f"{module}.downsample.2.weight" in tensors else 0
    for index, layer in enumerate(with_weights(block.shortcut), first):
        tensors.give(layer, f"{module}.downsample.{index}")
