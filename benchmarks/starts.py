"""Time a new process to the end of its first step, with an empty and a warm cache, beside JAX written by hand."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--only", nargs="*", choices=["resnet", "gpt"], default=["resnet", "gpt"])
parser.add_argument("--blocks", type=int, default=4, help="of gpt")
parser.add_argument("--rounds", type=int, default=3)
options = parser.parse_args()
SIDES = {"Empty cache": "framework", "Warm cache": "framework", "JAX by hand": "jax"}


def seconds(side: str, workload: str, cache: str) -> float:
    script = Path(__file__).with_name(f"side_{side}.py")
    command = [sys.executable, str(script), workload, "--measure", "start"]
    environment = {"XDG_CACHE_HOME": cache, "BENCHMARK_BLOCKS": str(options.blocks)}
    environment["BENCHMARK_STARTED"] = str(time.time())
    return json.loads(subprocess.check_output(command, env=os.environ | environment))["seconds"]


print(f"| Workload | {' | '.join(SIDES)} | Empty over JAX | Warm over empty |\n| --- |" + " ---: |" * 5)
for workload in options.only:
    taken = defaultdict(list)
    for _ in range(options.rounds):
        with tempfile.TemporaryDirectory() as cache:
            for title, side in SIDES.items():
                taken[title].append(seconds(side, workload, cache))
    empty, warm, by_hand = map(statistics.median, taken.values())
    cells = f"{empty:.1f} | {warm:.1f} | {by_hand:.1f} | {empty / by_hand:.2f} | {warm / empty:.2f}"
    print(f"| {workload} | {cells} |", flush=True)
