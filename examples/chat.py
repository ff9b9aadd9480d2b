"""Talk with SmolLM2, and print each reply as it is written."""

import argparse

import made_up
import numpy as np

from framework.pretrained import load

QUESTIONS = ["What is the capital of France?", "Name a river that flows through it."]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("questions", nargs="*", default=QUESTIONS, help="what to ask, in turn")
parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a name on the hub, or a folder")
parser.add_argument("--quick", action="store_true", help="a tiny model that has learned two answers by heart")
args = parser.parse_args()

model = made_up.chat_model(QUESTIONS, ["Paris", "The Seine"]) if args.quick else load(args.model)

messages, scores = [], []
for question in args.questions:
    print(f"> {question}")
    messages.append({"role": "user", "content": question})
    reply = ""
    for piece, score in model.chat(messages, 80, stream=True, scores=True):
        print(piece, end="", flush=True)
        reply += piece
        scores.append(score)
    messages.append({"role": "assistant", "content": reply})
    print("\n")
print(f"Perplexity of the replies: {np.exp(-np.mean(scores)):.2f}")
