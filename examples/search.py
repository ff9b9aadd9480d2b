"""Search by meaning: find passages by MiniLM's embeddings, and order the nearest by a cross-encoder."""

import argparse

import made_up
import numpy as np

from framework.pretrained import load

# Each passage, under a question that it answers.
ANSWERS = {
    "Why does bread rise?": "Yeast turns the sugars in dough into gas, which makes bread light.",
    "What causes the tides?": "The Moon's gravity pulls on the oceans, so tides come twice a day.",
    "How do bees tell others where food is?": "By a dance, bees show the way to flowers and how far they are.",
    "Why is the sky blue?": "Air scatters short waves of sunlight most, which gives the sky its blue.",
    "How can I keep iron from rusting?": "A coat of zinc or paint protects iron from water and from rusting.",
    "Where do swallows spend the winter?": "In autumn, swallows fly to Africa, and they return after winter.",
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="a tiny untrained encoder, which only matches words")
args = parser.parse_args()

questions, passages = list(ANSWERS), list(ANSWERS.values())
if args.quick:
    encoder, reranker = made_up.text_encoder(questions + passages, width=128), None
else:
    encoder, reranker = load("sentence-transformers/all-MiniLM-L6-v2"), load("cross-encoder/ms-marco-MiniLM-L6-v2")

index = encoder.encode(passages)
index /= np.linalg.norm(index, axis=1, keepdims=True)  # Some models' embeddings are of length 1 already.

right = 0
for question, vector in zip(questions, encoder.encode(questions), strict=True):
    nearest = [passages[row] for row in np.argsort(-index @ vector)[:3]]
    # A cross-encoder reads the question and a passage together. That is better, and too slow for a whole index.
    best = nearest[reranker.predict([(question, passage) for passage in nearest]).argmax() if reranker else 0]
    print(f"{question}\n    {best}")
    right += best == ANSWERS[question]
print(f"Share of right passages: {right / len(questions):.2f}")
