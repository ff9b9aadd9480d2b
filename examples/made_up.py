"""Data and models for `--quick`, which downloads nothing and takes a few seconds."""

import re

import numpy as np

from framework import Dataset, Trainer
from framework.costs import cross_entropy
from framework.optimizers import Adam
from framework.pretrained import Bert, Llama, Tokenizer


def made_up_images(size=600):
    """A training and a test set like Fashion-MNIST's. Each image is a speckled bar, whose width gives its class."""
    rng = np.random.default_rng(0)

    def bars(count):
        labels = np.arange(count) % 10
        in_bar = np.arange(28) < 5 + 2 * labels[:, None]
        speckles = rng.integers(200, 256, (count, 28, 28, 1), dtype="uint8")
        return Dataset(speckles * in_bar[:, None, :, None], labels)

    return bars(size), bars(100)


def _vocabulary(texts):
    words = {word for text in texts for word in re.findall(r"\w+|\S", text.lower())}
    return ["[UNK]", "[CLS]", "[SEP]", *sorted(words)]


def text_encoder(texts, width):
    """An untrained encoder that has a token for each word of the texts."""
    words = _vocabulary(texts)
    model = Bert(len(words), width=width, blocks=1, heads=2, dropout=0, attention_dropout=0)
    model.tokenizer = Tokenizer({"vocab.txt": "\n".join(words)})
    return model.build(model.tokenize(texts))


def chat_model(questions, answers):
    """A language model that has learned one conversation by heart."""
    words = _vocabulary(questions + answers)
    template = "{% for message in messages %}{{ message.content }} [SEP] {% endfor %}"
    model = Llama(len(words), width=16, blocks=1, heads=2)
    model.tokenizer = Tokenizer({"vocab.txt": "\n".join(words), "chat_template.jinja": template})
    model.generation_config = {"eos_token_id": words.index("[SEP]")}
    talk = " ".join(f"{question} [SEP] {answer} [SEP]" for question, answer in zip(questions, answers, strict=True))
    tokens = np.array([model.tokenizer.encode(talk, special=False)])
    data = Dataset(tokens[:, :-1], tokens[:, 1:])
    Trainer(model, data, cost=cross_entropy, optimizer=Adam(0.01), epochs=300, progress=False).run()
    return model
