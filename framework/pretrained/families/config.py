"""What the settings of all families have in common."""

from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import Annotated, Any, ClassVar, Literal

import msgspec

from framework.layers import Layer
from framework.pretrained.files import ModelFiles
from framework.pretrained.published import Problem, Published
from framework.pretrained.settings import Empty, Index, Off, Record, unsupported
from framework.pretrained.tensors import Tensors

Head = Literal["none", "sequence", "token", "answer", "language", "image"]


class Config(Record, kw_only=True):
    """A family's config.json. A subclass adds its own fields, and writes `model` and `fill`."""

    heads: ClassVar[Mapping[str, Head]] = {}
    """The head, by how the name of the class in `architectures` ends. The first is for a file that names none."""

    architectures: list[str] | None = None
    id2label: dict[int, str | int] | None = None
    num_labels: Index | None = None
    problem_type: Problem | None = None
    transformers_weights: Annotated[str, msgspec.Meta(pattern=r"^[^/\\]+$")] | None = None
    auto_map: Empty = None
    quantization_config: Empty = None
    pruned_heads: Empty = None
    per_layer_config: Empty = None
    add_cross_attention: Off = None

    def model(self, files: ModelFiles, **options: Any) -> Any:
        """The built model, with all that it needs from the files but its weights. `options` are `seed` and `W`."""
        raise NotImplementedError

    def fill(self, model: Any, tensors: Tensors) -> None:
        """Hand each tensor to its layer, or say why it is left."""
        raise NotImplementedError

    def fill_blocks(self, blocks: Sequence[Layer], tensors: Tensors, prefix: str, modules: Mapping[str, str]) -> None:
        """`modules` gives the path of a layer in a block for each module in the file's numbered blocks."""
        for index, block in enumerate(blocks):
            for module, path in modules.items():
                tensors.give(attrgetter(path)(block), f"{prefix}.{index}.{module}")

    def head(self, files: ModelFiles) -> Head:
        if not self.architectures:
            return next(iter(self.heads.values()))
        for ending, head in self.heads.items():
            if self.architectures[0].endswith(ending):
                return head
        advice = f"The name can end in: {', '.join(self.heads)}."
        raise unsupported(files.title("config.json"), "architectures", self.architectures, advice)

    @property
    def classes(self) -> int:
        if self.num_labels is not None:
            return self.num_labels
        return 2 if self.id2label is None else len(self.id2label)

    def label(self, model: Published, files: ModelFiles) -> None:
        """Tell a classifier what its outputs stand for."""
        model.problem = self.problem_type
        if self.id2label is None or self.classes < 2:  # one logit is a score, or stands for two classes
            return
        if sorted(self.id2label) != list(range(self.classes)):
            advice = f"It must name each of the classes 0 to {self.classes - 1}."
            raise unsupported(files.title("config.json"), "id2label", self.id2label, advice)
        model.schema = {"classes": [str(self.id2label[number]) for number in range(self.classes)]}
