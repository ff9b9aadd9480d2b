"""Time whole jobs, imports and compiling included, beside PyTorch and scikit-learn. job.py defines them.

The libraries run in turn, each job in a new process. A figure is the median of the rounds.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from job import JOBS

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--only", nargs="*", choices=JOBS, default=list(JOBS))
parser.add_argument("--rounds", type=int, default=3)
options = parser.parse_args()
SIDES = {"Empty cache": "framework", "Warm cache": "framework", "PyTorch": "torch", "scikit-learn": "sklearn"}

print(f"| Job | {' | '.join(SIDES)} | Over the faster peer | Accuracies |\n| --- |" + " ---: |" * 6)
for job in options.only:
    seconds, accuracies = defaultdict(list), {}
    for _ in range(options.rounds):
        with tempfile.TemporaryDirectory() as cache:
            for title, side in SIDES.items():
                if (job, side) != ("calls", "sklearn"):  # it has no step of its own to call
                    command = [sys.executable, str(Path(__file__).with_name("job.py")), side, job]
                    started = time.perf_counter()
                    accuracies[side] = float(
                        subprocess.check_output(command, env=os.environ | {"XDG_CACHE_HOME": cache})
                    )
                    seconds[title].append(time.perf_counter() - started)
    medians = {title: statistics.median(taken) for title, taken in seconds.items()}
    empty, warm, *peers = medians.values()
    cells = [f"{medians[title]:.1f}" if title in medians else "" for title in SIDES]
    reached = " / ".join(f"{accuracy:.3f}" for accuracy in accuracies.values())
    print(
        f"| {job} | {' | '.join(cells)} | {min(peers) / empty:.2f}x / {min(peers) / warm:.2f}x | {reached} |",
        flush=True,
    )
