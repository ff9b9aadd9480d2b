"""How the transformers library configures and stores its ResNets."""

from typing import Annotated, Any, ClassVar, Literal

import msgspec

from framework.pretrained.families.image_config import ImageConfig
from framework.pretrained.families.resnet import ResNet, with_weights
from framework.pretrained.files import ModelFiles
from framework.pretrained.settings import Count, unsupported
from framework.pretrained.tensors import Tensors

_UNIT = ("convolution", "normalization")


class ResNetConfig(ImageConfig, kw_only=True):
    processor: ClassVar[str] = "ConvNext"

    embedding_size: Count = 64
    hidden_sizes: Annotated[tuple[Count, ...], msgspec.Meta(min_length=1)] = (256, 512, 1024, 2048)
    depths: tuple[Count, ...] = (3, 4, 6, 3)
    layer_type: Literal["basic", "bottleneck"] = "bottleneck"
    hidden_act: Literal["relu"] = "relu"
    downsample_in_first_stage: bool = False
    downsample_in_bottleneck: bool = False

    def model(self, files: ModelFiles, **options: Any) -> ResNet:
        widening = 4 if self.layer_type == "bottleneck" else 1
        if any(size % widening for size in self.hidden_sizes):
            raise unsupported(files.title("config.json"), "hidden_sizes", self.hidden_sizes, "Each must divide by 4.")
        preparation = self.preparation(files)
        model = ResNet(
            self.logits(files),
            blocks=self.depths,
            channels=[size // widening for size in self.hidden_sizes],
            bottleneck=self.layer_type == "bottleneck",
            stem=(self.embedding_size,),
            halve_first_stage=self.downsample_in_first_stage,
            early_stride=self.downsample_in_bottleneck,
            preparation=preparation,
            **options,
        )
        return self.finished(model, files, (224, 224) if preparation is None else preparation.size)

    def fill(self, model: ResNet, tensors: Tensors) -> None:
        tensors.rename(lambda name: name.removeprefix("resnet."))
        tensors.leave(r".*\.num_batches_tracked", "it is a count of steps, and no weight")
        for layer, part in zip(with_weights(model.stem), _UNIT, strict=True):
            tensors.give(layer, f"embedder.embedder.{part}")
        for number, stage in enumerate(model.stages):
            for position, block in enumerate(stage):
                module = f"encoder.stages.{number}.layers.{position}"
                for index, layer in enumerate(with_weights(block.body)):
                    tensors.give(layer, f"{module}.layer.{index // 2}.{_UNIT[index % 2]}")
                for layer, part in zip(with_weights(block.shortcut), _UNIT, strict=False):
                    tensors.give(layer, f"{module}.shortcut.{part}")
        if model.head is not None:
            tensors.give(model.head, "classifier.1")
