"""Classify text with MiniLM and low-rank adapters: which of Python's packages is a docstring from?"""

import argparse
import ast
import sysconfig
from pathlib import Path

import made_up

from framework import Dataset, Trainer
from framework.adapters import add_adapters, save_adapters
from framework.costs import cross_entropy
from framework.metrics import accuracy
from framework.optimizers import AdamW
from framework.pretrained import load
from framework.schedules import cosine

NAME = "sentence-transformers/all-MiniLM-L6-v2"
PACKAGES = ["asyncio", "email", "importlib", "logging", "unittest"]


def docstrings(package):
    """The first paragraph of each function's docstring."""
    paths = sorted(Path(sysconfig.get_path("stdlib"), package).glob("*.py"))
    nodes = [node for path in paths for node in ast.walk(ast.parse(path.read_bytes()))]
    texts = [ast.get_docstring(node) for node in nodes if isinstance(node, ast.FunctionDef)]
    return sorted({text.split("\n\n")[0] for text in texts if text})


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="a tiny untrained encoder on made-up texts")
parser.add_argument("--out", type=Path, default=Path("out"), help="the folder for the adapters")
args = parser.parse_args()

if args.quick:
    examples = [(f"{package} " * 3 + str(number), package) for package in PACKAGES for number in range(64)]
else:
    examples = [(text, package) for package in PACKAGES for text in docstrings(package)]
texts, labels = zip(*examples, strict=True)
train, test = Dataset(texts, labels).split(0.3)

model, epochs = (made_up.text_encoder(texts, width=16), 20) if args.quick else (load(NAME), 3)
model.new_head(PACKAGES)
add_adapters(model, "query|value", rank=8).unfreeze("head")
steps = epochs * train.batches(32)
optimizer = AdamW(cosine(2e-3, steps, warmup=steps // 10), rate_factors={"head": 5})
trainer = Trainer(
    model, train, cost=cross_entropy, metrics=[accuracy], optimizer=optimizer, batch_size=32, epochs=epochs
)
trainer.run()
print(f"{len(train)} texts to learn from; {model.summary().splitlines()[-1]}")
print(f"Test accuracy: {trainer.evaluate(test)['accuracy']:.4f}")
print("A docstring on event loops is from:", *model.predict_labels(["Wait until the event loop has run the task."]))

args.out.mkdir(parents=True, exist_ok=True)
save_adapters(model, args.out / "text_adapters.safetensors")
