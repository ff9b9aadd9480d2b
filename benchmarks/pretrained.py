"""Time pretrained models beside PyTorch, CTranslate2 and ONNX Runtime, and measure the memory that loading takes.

The libraries run in turn, each measurement in a process of its own. A figure is the median of the rounds. The models
are downloaded from the Hugging Face hub.
"""

import argparse
import importlib
import os
import statistics
import subprocess
import sys
import time

from pretrained_work import ENCODING, GENERATING, LOADING, TUNING, WRITING
from run import ENVIRONMENT
from workloads import median_seconds

SIDES = ("framework", "torch", "runtimes")
FIRST_TOKEN = "first-token"
NAMES = [*WRITING, *ENCODING, FIRST_TOKEN, *GENERATING, *TUNING, *LOADING]


def measure(side: str, name: str) -> float:
    """Tokens, rows or steps a second; or for loading, its peak over the size of the weights."""
    start = time.perf_counter()
    library = importlib.import_module(f"pretrained_{side}")
    if name == FIRST_TOKEN:
        library.first_token()
        return 1 / (time.perf_counter() - start)
    if name in LOADING:
        return library.memory_of_loading(*LOADING[name])
    if name in ENCODING:
        return ENCODING[name].rows / median_seconds(library.encoding(ENCODING[name]), 1.0)
    if name in TUNING:
        return TUNING[name].steps / median_seconds(library.tuning(TUNING[name]), 1.0)
    work = (WRITING | GENERATING)[name]
    return work.rows * work.steps / median_seconds(library.generating(work), 1.0)


def in_new_process(side: str, name: str) -> float:
    # Memory is measured with the allocator as users have it.
    environment = os.environ | ({} if name in LOADING else ENVIRONMENT)
    output = subprocess.check_output([sys.executable, __file__, "--side", side, "--only", name], env=environment)
    return float(output.splitlines()[-1])


def compared(name: str, rounds: int) -> str:
    peer = "runtimes" if name in WRITING | ENCODING else "torch"
    if name == FIRST_TOKEN:
        in_new_process("framework", name)  # which fills the cache of programs
    results = [[in_new_process(side, name) for side in ("framework", peer)] for _ in range(rounds)]
    ours, theirs = map(statistics.median, zip(*results, strict=True))
    if name == FIRST_TOKEN:
        return f"{1 / ours:.2f} seconds, the peer {1 / theirs:.2f}: {ours / theirs:.2f}x"
    unit = "rows" if name in ENCODING else "steps" if name in TUNING else "tokens"
    return f"{ours:.2f} {unit} a second, the peer {theirs:.2f}: {ours / theirs:.2f}x"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=NAMES, default=NAMES)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--side", choices=SIDES, help="measure only this library, once, in this process")
    options = parser.parse_args()
    for name in options.only:
        if options.side:
            print(measure(options.side, name))
        elif name in LOADING:
            print(f"{name}: peaks at {in_new_process('framework', name):.2f} times the weights", flush=True)
        else:
            print(f"{name}: {compared(name, options.rounds)}", flush=True)


if __name__ == "__main__":
    main()
