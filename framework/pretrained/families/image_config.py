"""What the settings of the transformers library's image models have in common, and their preprocessor_config.json."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

import numpy as np

from framework.pretrained.families.config import Config, Head
from framework.pretrained.files import ModelFiles
from framework.pretrained.images import ImagePreparation
from framework.pretrained.published import Published
from framework.pretrained.settings import Count, Off, Positive, Record, Size, height_and_width, unsupported

_FILE = "preprocessor_config.json"
_FILTERS = ("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming")  # by Pillow's numbers
_UNCROPPED = 384  # From this size on, ConvNeXt's processor stretches the whole image.


class _Processor(Record, kw_only=True):
    size: Size | None = None
    resample: Literal[0, 1, 2, 3, 4, 5] | None = None
    crop_pct: Positive | None = None
    do_resize: Literal[True] = True
    do_rescale: bool = True
    rescale_factor: Positive = 1 / 255
    do_normalize: bool = True
    image_mean: float | list[float] = 0.5
    image_std: float | list[float] = 0.5
    do_center_crop: Off = None
    do_pad: Off = None


class ImageConfig(Config, kw_only=True):
    heads: ClassVar[Mapping[str, Head]] = {"ForImageClassification": "image", "Model": "none"}
    processor: ClassVar[str]
    """The family's usual one: "ViT" or "ConvNext"."""

    num_channels: Count = 3

    def logits(self, files: ModelFiles) -> int:
        return self.classes if self.head(files) == "image" else 0

    def finished(self, model: Published, files: ModelFiles, size: tuple[int, int]) -> Any:
        if model.head is not None:
            self.label(model, files)
        return model.build(np.zeros((1, *size, self.num_channels), "float32"))

    def preparation(self, files: ModelFiles) -> ImagePreparation | None:
        if not files.has(_FILE):
            return None
        values, source = files.json(_FILE), files.title(_FILE)
        key = "image_processor_type" if "image_processor_type" in values else "feature_extractor_type"
        kind = str(values.get(key, self.processor)).removesuffix("Fast").removesuffix("Pil")
        kind = kind.removesuffix("ImageProcessor").removesuffix("FeatureExtractor")
        if kind not in ("ViT", "ConvNext"):
            raise unsupported(source, key, values[key], "It can be ViTImageProcessor or ConvNextImageProcessor.")
        if isinstance(size := values.get("size"), dict):
            keys = ["height", "width"] if kind == "ViT" else ["shortest_edge"]
            if {key for key in size if size[key] is not None} != set(keys):
                raise unsupported(source, "size", size, f"It must have {' and '.join(keys)}.")
            values["size"] = [size[keys[0]], size[keys[-1]]]
        processor = _Processor.of(values, source)

        size = height_and_width(processor.size or (224 if kind == "ViT" else _UNCROPPED))
        is_cropped = kind == "ConvNext" and size[0] < _UNCROPPED
        usual_filter = "bilinear" if kind == "ViT" else "bicubic"
        # Our mean and std are for pixels from 0 to 1.
        unit = 255 * processor.rescale_factor if processor.do_rescale else 255
        mean, std = (processor.image_mean, processor.image_std) if processor.do_normalize else (0, 1)
        if {np.size(mean), np.size(std)} - {1, self.num_channels}:
            raise ValueError(f"{source} needs an image_mean and an image_std for {self.num_channels} channels.")
        return ImagePreparation(
            size,
            mean=tuple((np.broadcast_to(mean, self.num_channels) / unit).tolist()),
            std=tuple((np.broadcast_to(std, self.num_channels) / unit).tolist()),
            crop=(processor.crop_pct or 0.875) if is_cropped else 1.0,
            interpolation=usual_filter if processor.resample is None else _FILTERS[processor.resample],
            fit="crop_floor" if is_cropped else "stretch",
        )
