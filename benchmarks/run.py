"""Time the workloads beside PyTorch and Keras, and print the tables of docs/performance.md.

The libraries run in turn, each measurement in a process of its own. A figure is the median of the rounds.
"""

import argparse
import importlib.metadata
import itertools
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
from workloads import WORKLOADS, median_seconds

SIDES = ("framework", "torch", "keras")
ROWS_ONLY = "embed, rows only"
PREDICTED_ROWS = ("1", "33", "1000")
# Without these, glibc returns large blocks to the system at each step, which slows PyTorch most.
ENVIRONMENT = {"MALLOC_MMAP_THRESHOLD_": str(2**30), "MALLOC_TRIM_THRESHOLD_": str(2**30), "KERAS_BACKEND": "jax"}

Results = dict[str, dict[str, dict[str, float]]]  # by workload, side and measure


def measure(
    options: argparse.Namespace, side: str, *arguments: str, timeout: float | None = None, **environment: str
) -> dict[str, float]:
    script = Path(__file__).with_name(f"side_{side}.py")
    environment["BENCHMARK_STARTED"] = str(time.time())
    command = [options.torch_python if side == "torch" else sys.executable, str(script), *arguments]
    output = subprocess.check_output(command, env=os.environ | ENVIRONMENT | environment, timeout=timeout)
    return json.loads(output.splitlines()[-1])


def steps(options: argparse.Namespace) -> Results:
    results: Results = defaultdict(dict)
    for name in options.only:
        variants = [(name, side) for side in options.sides]
        variants += [(name, "keras", "--steps-per-execution", "32")] if "keras" in options.sides else []
        variants += [(ROWS_ONLY, "framework", "--rows-only")] if name == "embed" else []
        rounds = defaultdict(list)
        for _ in range(options.rounds):
            for title, side, *flags in variants:
                rounds[title, side, *flags].append(measure(options, side, name, *flags))
        for (title, side, *_), taken in rounds.items():  # of Keras's two settings, the faster counts
            median = {key: statistics.median(one[key] for one in taken) for key in taken[0]}
            results[title][side] = min(median, results[title].get(side, median), key=lambda one: one["seconds"])
        print(name, {side: round(one["seconds"] * 1e6) for side, one in results[name].items()}, file=sys.stderr)
    if ROWS_ONLY in results:  # the peers update the whole table
        results[ROWS_ONLY] = results["embed"] | results[ROWS_ONLY]
    return results


def matrix_rate() -> float:
    """The GFLOP/s of NumPy's float32 matrix product, which sets the floor of a step."""
    matrix = np.ones((2048, 2048), "float32")
    return 2 * 2048**3 / median_seconds(lambda: matrix @ matrix, 1.0) / 1e9


def print_steps(results: Results, rate: float) -> None:
    print(f"\nMicroseconds a step. The floor is {rate:.0f} GFLOP/s.\n")
    print("| Workload | This library | PyTorch | Keras | Over PyTorch | Over Keras | Share of floor | Peak MB |")
    print("| --- |" + " ---: |" * 7)
    for title, sides in results.items():
        ours, torch, keras = (sides[side]["seconds"] if side in sides else math.nan for side in SIDES)
        floor = WORKLOADS[title.split(",")[0]].gflop / rate
        cells = [f"{seconds * 1e6:,.0f}" for seconds in (ours, torch, keras)]
        cells += [f"{torch / ours:.2f}x", f"{keras / ours:.2f}x", f"{floor / ours:.0%}"]
        cells.append(" / ".join(f"{one['peak_mb']:.0f}" for one in sides.values()))
        print(f"| {title} | {' | '.join(cells)} |")


def print_predictions(options: argparse.Namespace) -> None:
    print("\nMicroseconds to predict, here and in PyTorch.\n")
    print(f"| Workload | {' | '.join(f'{rows} rows' for rows in PREDICTED_ROWS)} |")
    print("| --- |" + " ---: |" * len(PREDICTED_ROWS))
    for name in options.predict:
        seconds = defaultdict(list)
        for _, side in itertools.product(range(options.rounds), SIDES[:2]):
            for rows, taken in measure(options, side, name, "--measure", "predict", "--rows", *PREDICTED_ROWS).items():
                seconds[rows, side].append(taken)
        pairs = [[statistics.median(seconds[rows, side]) * 1e6 for side in SIDES[:2]] for rows in PREDICTED_ROWS]
        print(f"| {name} | {' | '.join(f'{ours:,.0f} / {torch:,.0f}' for ours, torch in pairs)} |", flush=True)


def print_latencies(options: argparse.Namespace) -> None:
    seconds = defaultdict(list)
    for _ in range(options.rounds):
        with tempfile.TemporaryDirectory() as empty:
            for title, side in [*zip(SIDES, SIDES, strict=True), ("framework, cached", "framework")]:
                taken = measure(options, side, "tiny", "--measure", "start", XDG_CACHE_HOME=empty)
                seconds[f"Seconds from a new process to the first step of tiny, {title}"].append(taken["seconds"])
        for scale in ("1", "10"):
            taken = measure(options, "framework", "small", "--scale", scale)
            seconds[f"Microseconds a step of small, with {scale} times the rows"].append(taken["seconds"] * 1e6)
    print("\n| Measure | Median |\n| --- | ---: |")
    for title, values in seconds.items():
        print(f"| {title} | {statistics.median(values):.3g} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="*", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--sides", nargs="+", choices=SIDES, default=SIDES)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--predict", nargs="*", choices=WORKLOADS, default=[], help="also time their predictions")
    parser.add_argument("--latencies", action="store_true", help="also time start-up")
    parser.add_argument("--torch-python", default=sys.executable, help="if PyTorch is in another environment")
    parser.add_argument("--json", type=Path, help="also write the figures here, for chart.py")
    options = parser.parse_args()
    print(*(f"{name} {importlib.metadata.version(name)}" for name in ("pytensor", "jax")), sep=", ")
    if options.only:
        results = steps(options)
        print_steps(results, matrix_rate())
        if options.json:
            options.json.write_text(json.dumps(results, indent=1))
    if options.predict:
        print_predictions(options)
    if options.latencies:
        print_latencies(options)


if __name__ == "__main__":
    main()
