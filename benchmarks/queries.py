"""Time 300 single queries of 5 to 60 tokens to all-MiniLM-L6-v2, from the first, beside ONNX Runtime.

Each side runs in a new process with an empty cache of programs. A figure is the median of the rounds.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import numpy as np

ROUNDS = 3


def framework_encoder() -> Callable[[np.ndarray], Any]:
    from framework.pretrained import load

    model = load("sentence-transformers/all-MiniLM-L6-v2")
    return lambda tokens: model.predict(tokens, np.ones_like(tokens))


def onnxruntime_encoder() -> Callable[[np.ndarray], Any]:
    import huggingface_hub
    import onnxruntime

    session = onnxruntime.InferenceSession(
        huggingface_hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    )
    return lambda tokens: session.run(
        None, {"input_ids": tokens, "attention_mask": np.ones_like(tokens), "token_type_ids": np.zeros_like(tokens)}
    )[0]


SIDES = {"framework": framework_encoder, "onnxruntime": onnxruntime_encoder}


def measure(side: str) -> None:
    """Print the seconds, and the mean size of the results, on which the sides must agree."""
    rng = np.random.default_rng(0)
    queries = [rng.integers(1000, 30000, size=(1, length)) for length in rng.integers(5, 61, size=300)]
    encode = SIDES[side]()
    started = time.perf_counter()
    results = list(map(encode, queries))
    print(time.perf_counter() - started, np.mean([np.abs(result).mean() for result in results]))


def compare() -> None:
    from huggingface_hub.constants import HF_HOME

    taken: dict[str, list[list[float]]] = {side: [] for side in SIDES}
    for side in [*SIDES] * ROUNDS:
        with tempfile.TemporaryDirectory() as empty:
            environment = os.environ | {"XDG_CACHE_HOME": empty, "HF_HOME": HF_HOME}
            output = subprocess.check_output([sys.executable, __file__, side], env=environment)
        taken[side].append(list(map(float, output.split())))
    print("| Side | Seconds | Mean size of a result |\n| --- | ---: | ---: |")
    for side, rounds in taken.items():
        print(f"| {side} | {statistics.median(seconds for seconds, _ in rounds):.2f} | {rounds[0][1]:.5f} |")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        measure(sys.argv[1])
    else:
        compare()
