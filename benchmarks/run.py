"""Time the workloads beside PyTorch and Keras, and print the tables of docs/performance.md.

The libraries run in turn, each measurement in a process of its own. A figure is the median of the rounds.
"""

import argparse
import importlib.metadata
import json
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

SIDES = ("plain", "onednn", "torch", "keras")
USES_ONEDNN = ("cnn", "lstm", "residual", "strided", "gru")
# Without these, glibc returns large blocks to the system at each step, which slows PyTorch most.
ENVIRONMENT = {"MALLOC_MMAP_THRESHOLD_": str(2**30), "MALLOC_TRIM_THRESHOLD_": str(2**30), "KERAS_BACKEND": "jax"}


def measure(options: argparse.Namespace, side: str, *arguments: str, **environment: str) -> dict[str, float]:
    script = Path(__file__).with_name(f"side_{'framework' if side in ('plain', 'onednn') else side}.py")
    environment |= {"FRAMEWORK_ONEDNN": str(int(side == "onednn")), "BENCHMARK_STARTED": str(time.time())}
    command = [options.torch_python if side == "torch" else sys.executable, str(script), *arguments]
    done = subprocess.run(command, env=os.environ | ENVIRONMENT | environment, stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def steps(options: argparse.Namespace) -> dict[str, dict[str, dict[str, float]]]:
    results: dict[str, dict[str, dict[str, float]]] = {}
    for name in options.only:
        variants = [(side, "1") for side in options.sides if side != "onednn" or name in USES_ONEDNN]
        variants += [("keras", "32")] if "keras" in options.sides else []
        rounds = defaultdict(list)
        for _ in range(options.rounds):
            for side, together in variants:
                rounds[side, together].append(measure(options, side, name, "--steps-per-execution", together))
        results[name] = {}
        for (side, _), taken in rounds.items():  # of Keras's two settings, the faster counts
            median = {key: statistics.median(one[key] for one in taken) for key in taken[0]}
            results[name][side] = min(median, results[name].get(side, median), key=lambda one: one["seconds"])
        print(name, {side: round(one["seconds"] * 1e6) for side, one in results[name].items()}, file=sys.stderr)
    return results


def matrix_rate() -> float:
    """The GFLOP/s of NumPy's float32 matrix product, which sets the floor of a step."""
    matrix = np.ones((2048, 2048), "float32")
    return 2 * 2048**3 / median_seconds(lambda: matrix @ matrix, 1.0) / 1e9


def print_steps(results: dict[str, dict[str, dict[str, float]]], rate: float) -> None:
    def cells(name: str, sides: tuple[str, ...], show: object) -> str:
        return " / ".join(show(results[name][side]) for side in sides if side in results[name])  # type: ignore[operator]

    print(f"\nMicroseconds a step. Pairs are plain / oneDNN. The floor is {rate:.0f} GFLOP/s.\n")
    print("| Workload | Plain | oneDNN | PyTorch | Keras | Over PyTorch | Over Keras | Share of floor | Peak MB |")
    print("| --- |" + " ---: |" * 8)
    for name, sides in results.items():
        row = [cells(name, (side,), lambda one: f"{one['seconds'] * 1e6:,.0f}") for side in SIDES]
        for peer in (sides.get("torch"), sides.get("keras")):
            row.append(
                cells(name, SIDES[:2], lambda one, p=peer: f"{p['seconds'] / one['seconds']:.2f}x") if peer else ""
            )
        row.append(
            cells(name, SIDES[:2], lambda one, work=WORKLOADS[name].gflop: f"{work / rate / one['seconds']:.0%}")
        )
        print(f"| {name} | {' | '.join(row)} | {cells(name, SIDES, lambda one: str(round(one['peak_mb'])))} |")


def print_latencies(options: argparse.Namespace) -> None:
    seconds = defaultdict(list)
    for _ in range(options.rounds):
        with tempfile.TemporaryDirectory() as empty:
            for title, side in (("plain", "plain"), ("plain, cached", "plain"), ("keras", "keras"), ("torch", "torch")):
                taken = measure(options, side, "tiny", "--measure", "start", XDG_CACHE_HOME=empty)
                seconds[f"Seconds from a new process to the first step of tiny, {title}"].append(taken["seconds"])
        for name in ("tiny", "small", "mlp"):
            for side in ("plain", "torch"):
                taken = measure(options, side, name, "--measure", "predict")
                seconds[f"Microseconds to predict one row of {name}, {side}"].append(taken["seconds"] * 1e6)
        for scale in ("1", "10"):
            taken = measure(options, "plain", "small", "--scale", scale)
            seconds[f"Microseconds a step of small, with {scale} times the rows"].append(taken["seconds"] * 1e6)
    print("\n| Measure | Median |\n| --- | ---: |")
    for title, values in seconds.items():
        print(f"| {title} | {statistics.median(values):.3g} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="*", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--sides", nargs="+", choices=SIDES, default=SIDES)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--latencies", action="store_true", help="also time start-up and prediction")
    parser.add_argument("--torch-python", default=sys.executable, help="if PyTorch is in another environment")
    parser.add_argument("--json", type=Path, help="also write the figures here, for chart.py")
    options = parser.parse_args()
    if "onednn" in options.sides and not any(importlib.metadata.distributions(name="onednn-cpu-gomp")):
        options.sides = [side for side in options.sides if side != "onednn"]
        print("The onednn extra is not installed, so its column stays empty.", file=sys.stderr)
    print(*(f"{name} {importlib.metadata.version(name)}" for name in ("pytensor", "jax")), sep=", ")
    if options.only:
        results = steps(options)
        print_steps(results, matrix_rate())
        if options.json:
            options.json.write_text(json.dumps(results, indent=1))
    if options.latencies:
        print_latencies(options)


if __name__ == "__main__":
    main()
