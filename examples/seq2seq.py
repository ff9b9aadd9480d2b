"""A sequence-to-sequence model with attention, which rewrites dates letter by letter.

It reads a date in any of several formats, and a second input says in which style to write it.
"""

import argparse
import datetime
from pathlib import Path

import numpy as np
import pytensor.tensor as T
from matplotlib.figure import Figure

from framework import Dataset, Model, Trainer
from framework.costs import cross_entropy
from framework.layers import GRU, Bidirectional, Cell, Dense, Embedding, MultiHeadAttention, Recurrent
from framework.metrics import accuracy
from framework.optimizers import Adam
from framework.schedules import cosine

FORMATS = ["%A, {day} %B %Y", "%b {day}, %Y", "{day}.{month}.%Y", "{month}/{day}/%Y", "%Y %B {day}", "%a %d %b %Y"]
STYLES = ["%Y-%m-%d", "{day} %B %Y", "%b {day}, %Y"]
LETTERS = "$ ,-./0123456789abcdefghijklmnopqrstuvwxyz"  # "$" ends a text
LONGEST, UNITS = 18, 96


class Decoder(Cell):
    """`read` scores whole known texts at once, for training. As a cell, it feeds on its own best guess."""

    def __init__(self):
        super().__init__()
        self.embed = Embedding(len(LETTERS) + len(STYLES), 32)
        self.gru = GRU(UNITS, return_sequences=True, return_state=True)
        self.attend, self.hidden, self.out = MultiHeadAttention(1), Dense(UNITS, "tanh"), Dense(len(LETTERS))

    def read(self, previous, h, memory, memory_mask):
        queries, h = self.gru(self.embed(previous), initial_state=h)
        found, weights = self.attend(queries, memory_mask, memory=memory, return_weights=True)
        return self.out(self.hidden(T.concatenate([queries, found], axis=-1))), h, weights[:, 0]

    def forward(self, _, state, memory, memory_mask):
        previous, h = state
        logits, h, _ = self.read(previous[:, None], h, memory, memory_mask)
        letter = logits[:, 0].argmax(axis=-1)
        return letter, (letter, h)


class Rewriter(Model):
    def __init__(self):
        super().__init__(seed=0)
        self.embed = Embedding(len(LETTERS), 32)
        self.encoder = Bidirectional(GRU(UNITS // 2, return_sequences=True, return_state=True))
        self.decoder = Decoder()
        self.greedy = Recurrent(self.decoder, return_sequences=True)

    def encode(self, x, x_mask):
        memory, *final = self.encoder(self.embed(x), x_mask)
        return memory, T.concatenate(final, axis=-1)

    def read(self, x, x_mask, style, y):
        memory, h = self.encode(x, x_mask)
        previous = T.concatenate([len(LETTERS) + style[:, None], y[:, :-1]], axis=1)  # the style starts the text
        return self.decoder.read(previous, h, memory, x_mask)

    def forward(self, x, x_mask, style, y):
        return self.read(x, x_mask, style, y)[0]

    def rewrite(self, x, x_mask, style):
        memory, h = self.encode(x, x_mask)
        steps = T.zeros((x.shape[0], LONGEST))
        return self.greedy(steps, initial_state=(len(LETTERS) + style, h), context=(memory, x_mask))


def spell(day, pattern):
    return day.strftime(pattern).format(day=day.day, month=day.month).lower()


def padded(texts, length=None):
    """Letter numbers, and their mask."""
    length = length or max(map(len, texts))
    numbers = np.array([[LETTERS.index(letter) for letter in text.ljust(length, "$")] for text in texts])
    return numbers, np.array([np.arange(length) < len(text) for text in texts])


def text_of(numbers):
    return "".join(LETTERS[number] for number in numbers).split("$")[0]


def examples(days, rng):
    style = rng.integers(len(STYLES), size=len(days))
    x, x_mask = padded([spell(day, FORMATS[rng.integers(len(FORMATS))]) for day in days])
    y, mask = padded([spell(day, STYLES[s]) + "$" for day, s in zip(days, style, strict=True)], LONGEST)
    return Dataset({"x": x, "x_mask": x_mask, "style": style, "y": y, "mask": mask})


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="a few steps on a few dates")
parser.add_argument("--out", type=Path, default=Path("out"), help="the folder for pictures")
args = parser.parse_args()

rng = np.random.default_rng(0)
offsets = rng.permutation(200 * 365)[: 640 if args.quick else 40_000]  # no day is in both sets
days = [datetime.date(1900, 1, 1) + datetime.timedelta(int(offset)) for offset in offsets]
train, test = examples(days[len(days) // 5 :], rng), examples(days[: len(days) // 5], rng)

model, epochs = Rewriter(), 6
optimizer = Adam(cosine(5e-3, epochs * train.batches(64)), clip_norm=1.0)
trainer = Trainer(
    model, train, cost=cross_entropy, metrics=[accuracy], optimizer=optimizer, batch_size=64, epochs=epochs
)
print(f"Training accuracy of each next letter: {trainer.run()['train_accuracy'][-1]:.3f}")

written = model.predict(test, method="rewrite")
right = [text_of(guess) == text_of(truth) for guess, truth in zip(written, test["y"], strict=True)]
print(f"Unseen dates rewritten without a mistake: {sum(right)} of {len(right)}")

text = "thursday, 9 november 1989"
x, x_mask = padded([text] * len(STYLES))
style = np.arange(len(STYLES))
written = model.predict(x, x_mask, style, method="rewrite")
weights = model.predict(x, x_mask, style, written, method="read")[2]

figure = Figure(figsize=(12, 3.6), layout="constrained")
for axes, letters, attention in zip(figure.subplots(1, len(STYLES)), map(text_of, written), weights, strict=True):
    print(f"{text} -> {letters}")
    axes.imshow(attention[: max(len(letters), 1)], cmap="gray_r", vmin=0, vmax=1)
    axes.set_xticks(range(len(text)), list(text))
    axes.set_yticks(range(len(letters)), list(letters))
figure.suptitle("Where the decoder looks as it writes each letter")
args.out.mkdir(parents=True, exist_ok=True)
figure.savefig(args.out / "seq2seq_attention.png")
