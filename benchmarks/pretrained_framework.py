"""This library's side of pretrained.py. It trains through `Trainer.run()`, with its guards on."""

import resource
from collections.abc import Callable
from typing import Any

import huggingface_hub
import numpy as np
import psutil
from pretrained_work import CLASSES, MODELS, PROMPT, RATE, Encoding, Generating, Tuning

from framework import Dataset, Model, Trainer
from framework.costs import cross_entropy
from framework.layers import Dense, GlobalAveragePool
from framework.optimizers import AdamW
from framework.pretrained import load


class TextClassifier(Model):
    def __init__(self, encoder: Model) -> None:
        super().__init__(seed=0)
        self.encoder, self.pool, self.head = encoder, GlobalAveragePool(), Dense(CLASSES)

    def forward(self, x: Any, mask: Any) -> Any:
        return self.head(self.pool(self.encoder(x, mask), mask))


def generating(work: Generating) -> Callable[[], Any]:
    model, tokens = load(MODELS[work.model], precision=work.precision), work.tokens()
    return lambda: model.generate(tokens, work.steps, temperature=1 if work.top_k else 0, top_k=work.top_k, end=[])


def first_token() -> None:
    load(MODELS["smollm2"]).generate(PROMPT, 1, temperature=0)


def encoding(work: Encoding) -> Callable[[], Any]:
    model, tokens = load(MODELS["minilm"], precision=work.precision), work.tokens()
    return lambda: model.predict(tokens, mask=np.ones_like(tokens))


def tuning(work: Tuning) -> Callable[[], Any]:
    loaded = load(MODELS[work.model])
    model = loaded.new_head(CLASSES) if work.model == "resnet18" else TextClassifier(loaded)
    trainer = Trainer(
        model, Dataset(work.fields()), cost=cross_entropy, optimizer=AdamW(RATE), batch_size=work.batch, progress=False
    )

    def epoch() -> None:
        trainer.epochs = trainer.epoch + 1
        trainer.run()

    return epoch


def memory_of_loading(name: str, precision: str) -> float:
    """How far the process's peak lies above its size after the imports, over the size of the weights."""
    huggingface_hub.hf_hub_download(name, "config.json")  # which imports its HTTP client
    before = psutil.Process().memory_info().rss
    model = load(name, precision=precision)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return (peak - before) / sum(one.get_value(borrow=True).nbytes for one in model.named_variables().values())
