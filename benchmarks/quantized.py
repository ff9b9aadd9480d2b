"""What fewer bits cost: a language model's perplexity, and the cosine of an encoder's embeddings, beside float32's.

The text is the prose of Python's language reference, which comes with Python.
"""

import argparse
import re
from pydoc_data.topics import topics

import numpy as np
from scipy.special import log_softmax
from tokenizers import Tokenizer

from framework.pretrained import load

WRITERS = ["distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"]
ENCODERS = ["sentence-transformers/all-MiniLM-L6-v2", "intfloat/e5-small-v2"]
PRECISIONS = ["bfloat16", "int8"]


def paragraphs() -> list[str]:
    found = [" ".join(part.split()) for topic in topics.values() for part in topic.split("\n\n")]
    return list(dict.fromkeys(part for part in found if re.fullmatch(r"[A-Z][\w ,.;()-]{60,500}\.", part)))


def perplexity(name: str, precision: str) -> float:
    """Of 8 runs of 256 tokens."""
    tokens = Tokenizer.from_pretrained(name).encode("\n\n".join(paragraphs())).ids
    model, costs = load(name, precision=precision), []
    for row in np.reshape(tokens[: 8 * 256], (8, 256)):
        chances = log_softmax(model.predict(row[None])[0, :-1], axis=1)
        costs.append(-chances[np.arange(255), row[1:]].mean())
    return float(np.exp(np.mean(costs)))


def embeddings(name: str, precision: str) -> np.ndarray:
    """Of 64 paragraphs, and of their first four words."""
    texts = paragraphs()[:64]
    vectors = load(name, precision=precision).encode(texts + [" ".join(text.split()[:4]) for text in texts])
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--writers", nargs="*", default=WRITERS)
    parser.add_argument("--encoders", nargs="*", default=ENCODERS)
    parser.add_argument("--precisions", nargs="+", choices=PRECISIONS, default=PRECISIONS)
    options = parser.parse_args()
    for name in options.writers:
        exact = perplexity(name, "float32")
        for precision in options.precisions:
            change = perplexity(name, precision) / exact - 1
            print(f"{name} in {precision}: the perplexity of {exact:.2f} changes by {change:+.2%}", flush=True)
    for name in options.encoders:
        vectors = embeddings(name, "float32")
        for precision in options.precisions:
            cosines = (vectors * embeddings(name, precision)).sum(axis=1)
            print(f"{name} in {precision}: cosines of {cosines.mean():.5f}, at worst {cosines.min():.5f}", flush=True)


if __name__ == "__main__":
    main()
