"""Classify text with MiniLM and low-rank adapters: which of Python's packages is a docstring from?"""

import argparse
import ast
import sysconfig
from pathlib import Path

import numpy as np

from framework import Dataset, Model, Trainer
from framework.adapters import add_adapters, save_adapters
from framework.costs import cross_entropy
from framework.layers import Dense, GlobalAveragePool
from framework.metrics import accuracy
from framework.optimizers import AdamW
from framework.pretrained import Bert, load
from framework.schedules import cosine

NAME = "sentence-transformers/all-MiniLM-L6-v2"
PACKAGES = ["asyncio", "email", "importlib", "logging", "unittest"]


class Classifier(Model):
    def __init__(self, encoder, classes):
        super().__init__(seed=0)
        self.encoder, self.pool, self.head = encoder, GlobalAveragePool(), Dense(classes)

    def forward(self, x, mask):
        return self.head(self.pool(self.encoder(x, mask), mask))


def docstrings(package):
    """The first paragraph of each function's docstring."""
    paths = sorted(Path(sysconfig.get_path("stdlib"), package).glob("*.py"))
    nodes = [node for path in paths for node in ast.walk(ast.parse(path.read_bytes()))]
    texts = [ast.get_docstring(node) for node in nodes if isinstance(node, ast.FunctionDef)]
    return sorted({text.split("\n\n")[0] for text in texts if text})


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="a tiny untrained encoder on made-up tokens")
parser.add_argument("--out", type=Path, default=Path("out"), help="the folder for the adapters")
args = parser.parse_args()

if args.quick:
    labels = np.arange(320) % len(PACKAGES)
    tokens = [[label] * (2 + row % 3) + [5 + row % 7] for row, label in enumerate(labels)]
    encoder, epochs = Bert(12, width=16, blocks=1, heads=2, dropout=0, attention_dropout=0), 20
else:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_pretrained(NAME)
    tokenizer.no_padding()
    examples = [(text, label) for label, package in enumerate(PACKAGES) for text in docstrings(package)]
    tokens, labels = [tokenizer.encode(text).ids for text, _ in examples], [label for _, label in examples]
    encoder, epochs = load(NAME), 3
train, test = Dataset.from_sequences(tokens, labels, length=24, truncate="end").split(0.3)

model = Classifier(encoder, len(PACKAGES)).build(train)
add_adapters(model, "query|value", rank=8).unfreeze("head")
steps = epochs * train.batches(32)
optimizer = AdamW(cosine(2e-3, steps, warmup=steps // 10), rate_factors={"head": 5})
trainer = Trainer(
    model, train, cost=cross_entropy, metrics=[accuracy], optimizer=optimizer, batch_size=32, epochs=epochs
)
trainer.run()
print(f"{len(train)} texts to learn from; {model.summary().splitlines()[-1]}")
print(f"Test accuracy: {trainer.evaluate(test)['accuracy']:.4f}")

args.out.mkdir(parents=True, exist_ok=True)
save_adapters(model, args.out / "text_adapters.safetensors")
