"""How the transformers library stores RoBERTa (Liu et al., 2019) and XLM-R: a BERT that counts places otherwise."""

from typing import Any

from framework.pretrained.families.bert import Bert, BertConfig
from framework.pretrained.settings import Count, Index
from framework.pretrained.tensors import Tensors


class RobertaConfig(BertConfig, kw_only=True):
    vocab_size: Count = 50265
    pad_token_id: Index = 1

    def places(self) -> dict[str, Any]:
        return {"context_length": self.max_position_embeddings - self.pad_token_id - 1, "padding": self.pad_token_id}

    def fill(self, model: Bert, tensors: Tensors) -> None:
        tensors.rename(lambda name: name.removeprefix("roberta."))
        self.fill_body(model, tensors)
        self.fill_head(
            model, tensors, "classifier.dense", "classifier" if model.pool is None else "classifier.out_proj"
        )


class XLMRobertaConfig(RobertaConfig, kw_only=True):
    vocab_size: Count = 30522
