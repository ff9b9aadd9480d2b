"""Rows whose field "x" is text, which waits for a model's tokenizer."""

from collections.abc import Mapping, Sequence

import numpy as np

from framework._support.texts import Text
from framework.datasets.sources.columns import Column, Columns
from framework.datasets.sources.source import Batch, Field, Source, common_length

NOT_NUMBERS = (
    "Field 'x' holds text, not numbers. Convert it to numbers, or give the dataset to a model that has a `tokenize` "
    "method, as those of framework.pretrained do."
)


class Texts(Source):
    """Strings or pairs of them, beside other fields."""

    def __init__(self, texts: Sequence[Text], others: Mapping[str, Column]) -> None:
        self.texts = np.array(texts, object)
        self.others = Columns(others)
        self.size = common_length({"x": len(texts)} | dict.fromkeys(others, self.others.size))
        self.fields = {"x": Field("object", self.texts.shape[1:])} | self.others.fields

    def read(self, rows: np.ndarray) -> Batch:
        return {"x": self.texts[rows]} | self.others.read(rows)
