"""Time generating and fine-tuning beside PyTorch, and measure the memory that loading takes.

The libraries run in turn, each measurement in a process of its own. A figure is the median of the rounds. The models
are downloaded from the Hugging Face hub.
"""

import argparse
import importlib
import os
import statistics
import subprocess
import sys

from pretrained_work import GENERATING, MODELS, TUNING
from run import ENVIRONMENT
from workloads import median_seconds

SIDES = ("framework", "torch")


def measure(side: str, name: str) -> float:
    library = importlib.import_module(f"pretrained_{side}")
    if name in MODELS:
        return library.memory_of_loading(MODELS[name])
    if name in GENERATING:
        work = GENERATING[name]
        return work.rows * work.steps / median_seconds(library.generating(work), 1.0)
    return TUNING[name].steps / median_seconds(library.tuning(TUNING[name]), 1.0)


def in_new_process(side: str, name: str) -> float:
    # Memory is measured with the allocator as users have it.
    environment = os.environ | ({} if name in MODELS else ENVIRONMENT)
    output = subprocess.check_output([sys.executable, __file__, "--side", side, "--only", name], env=environment)
    return float(output.splitlines()[-1])


def main() -> None:
    names = [*GENERATING, *TUNING, *MODELS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--side", choices=SIDES, help="measure only this library, once, in this process")
    options = parser.parse_args()
    for name in options.only:
        if options.side:
            print(measure(options.side, name))
        elif name in MODELS:
            print(f"{name}: loading peaks at {in_new_process('framework', name):.2f} times the weights", flush=True)
        else:
            rounds = [[in_new_process(side, name) for side in SIDES] for _ in range(options.rounds)]
            ours, theirs = map(statistics.median, zip(*rounds, strict=True))
            unit = "tokens" if name in GENERATING else "steps"
            print(f"{name}: {ours:.2f} {unit} a second, PyTorch {theirs:.2f}: {ours / theirs:.2f}x", flush=True)


if __name__ == "__main__":
    main()
