"""How timm names, configures and stores its ResNets."""

import re
from typing import Any

import numpy as np

from framework.layers import Layer
from framework.pretrained.images import ImagePreparation
from framework.pretrained.resnet import ChannelAttention, ResNet, SqueezeExcite
from framework.pretrained.settings import Settings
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


def built(settings: Settings, **options: Any) -> ResNet:
    settings.choice("global_pool", "avg", ["avg"])
    given, tested = settings.part("model_args"), settings.part("pretrained_cfg")
    shape_of_net = ("layers", "channels", "cardinality", "base_width", "stem_type", "stem_width", "avg_down")
    given.allow_only(*shape_of_net, "in_chans", "num_classes", "drop_rate")
    classes = tested.count("num_classes", 1000, least=0)
    for source in (given, settings):  # the later one counts
        classes = source.count("num_classes", classes, least=0)
    preparation = _preparation(tested)
    model = ResNet(classes, **_arguments(settings.values["architecture"], given), preparation=preparation, **options)
    return model.build(np.zeros((1, *preparation.size, given.count("in_chans", len(preparation.mean))), "float32"))


def _arguments(architecture: str, given: Settings) -> dict[str, Any]:
    """What the name says of the network, unless the configuration says otherwise."""
    name = _NAME.fullmatch(architecture)
    assert name is not None
    blocks, bottleneck = _DEPTHS[name["depth"]]
    stem_type, width, average_shortcut = _STEMS["d" if name["variant"] == "rs" else name["stem"]]
    width = given.count("stem_width", width)
    stems = {"": [64], "deep": [width, width, 2 * width], "deep_tiered": [width // 4 * 3, width, 2 * width]}
    return {
        "blocks": given.counts("layers", blocks),
        "channels": given.counts("channels", (64, 128, 256, 512)),
        "bottleneck": bottleneck,
        "groups": given.count("cardinality", int(name["groups"] or 1)),
        "group_width": given.count("base_width", int(name["group_width"] or (128 if name["wide"] else 64))),
        "stem": stems[given.choice("stem_type", stem_type, list(stems))],
        "average_shortcut": given.flag("avg_down", average_shortcut),
        "gate": name["gate"],
        "norm_groups": 32 if name["group_norm"] else None,
        "dropout": given.fraction("drop_rate", 0.0),
        **_VARIANTS[name["variant"]],
    }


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
    is_deep = model.stem[0].kernel_size == (3, 3)  # type: ignore[attr-defined]
    stem = ["conv1.0", "conv1.1", "conv1.3", "conv1.4", "conv1.6", "bn1"] if is_deep else ["conv1", "bn1"]
    for layer, module in zip(_with_weights(model.stem), [*stem, "maxpool.0", "maxpool.1"], strict=False):
        tensors.give(layer, module)
    for number, stage in enumerate(model.stages, 1):
        for position, block in enumerate(stage):
            _fill_block(block, tensors, f"layer{number}.{position}")
    if model.head is not None:
        tensors.give(model.head, "fc")


def _fill_block(block: Any, tensors: Tensors, module: str) -> None:
    for index, layer in enumerate(_with_weights(block.body)):
        if isinstance(layer, SqueezeExcite):
            tensors.give(layer.squeeze, f"{module}.se.fc1")
            tensors.give(layer.excite, f"{module}.se.fc2")
        elif isinstance(layer, ChannelAttention):
            tensors.give(layer.mix, f"{module}.se.conv")
        else:
            tensors.give(layer, f"{module}.{'bn' if index % 2 else 'conv'}{index // 2 + 1}")
    # Where shortcuts average, timm keeps the first place for the pooling, even in a stage that needs none.
    first = 1 if len(block.shortcut) > 2 or f"{module}.downsample.2.weight" in tensors else 0
    for index, layer in enumerate(_with_weights(block.shortcut), first):
        tensors.give(layer, f"{module}.downsample.{index}")


def _with_weights(layers: list[Layer]) -> list[Layer]:
    return [layer for layer in layers if layer.params]
