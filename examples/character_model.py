"""Train a small transformer on the characters of a text, and sample from it."""

import argparse
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np

from framework import Dataset, Sequential, Trainer, generate
from framework.costs import cross_entropy
from framework.layers import Dense, Embedding, LayerNorm, MultiHeadAttention, PositionEmbedding, Residual
from framework.optimizers import AdamW
from framework.schedules import cosine

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("text", nargs="?", type=Path, help="a UTF-8 file; by default, the help pages that come with Python")
parser.add_argument("--quick", action="store_true", help="a tiny model that learns one sentence")
args = parser.parse_args()

if args.quick:
    text, context, width, blocks, epochs = "the fox jumps over the dog. " * 306, 16, 32, 1, 12
else:
    text = args.text.read_text("utf-8") if args.text else " ".join(" ".join(dict.fromkeys(topics.values())).split())
    context, width, blocks, epochs = 96, 64, 2, 4
alphabet, tokens = np.unique(list(text), return_inverse=True)
windows = tokens[: len(tokens) // (context + 1) * (context + 1)].reshape(-1, context + 1)
train, valid = Dataset(windows[:, :-1], windows[:, 1:]).split(0.05)

model = Sequential([Embedding(len(alphabet), width), PositionEmbedding(context)], seed=0)
for _ in range(blocks):
    model.add(Residual([LayerNorm(), MultiHeadAttention(4, causal=True)]))
    model.add(Residual([LayerNorm(), Dense(4 * width, "gelu"), Dense(width)]))
model.add(LayerNorm()).add(Dense(len(alphabet)))

steps = epochs * train.batches(8)
optimizer = AdamW(cosine(6e-3, steps, warmup=steps // 20), clip_norm=1.0)
history = Trainer(model, train, valid=valid, cost=cross_entropy, optimizer=optimizer, batch_size=8, epochs=epochs).run()
print(f"Bits a character: {history['valid_cost'][-1] / np.log(2):.3f}")

prompts = [window[:length] for window, length in zip(windows[::7], (4, 8, 12), strict=False)]
for sample in generate(model, prompts, context - 12, temperature=0.7, top_p=0.95, seed=0):
    print(repr("".join(alphabet[sample])))
