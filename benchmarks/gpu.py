"""On a GPU: the engine's tests, then the step workloads beside PyTorch, eager and compiled with CUDA graphs.

It ends within `--minutes`, and names the workloads that it had no time for. With no GPU it prints no figure.
"""

import argparse
import math
import os
import subprocess
import sys
import time
from pathlib import Path

from run import measure
from workloads import WORKLOADS

ROOT = Path(__file__).parent.parent
TARGETS = {"tiny": 3, "small": 3, "resnet": 1, "gpt": 1}  # over PyTorch's best
VARIANTS = {"ours": ["framework"], "eager": ["torch"], "compiled": ["torch", "--compile"]}
# Otherwise each of JAX's processes takes most of the card's memory.
SHARING = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}


def backend() -> str:
    """Asked in another process, so that this one holds none of the card."""
    command = [sys.executable, "-c", "import jax; print(jax.default_backend())"]
    return subprocess.check_output(command, env=os.environ | SHARING, text=True).strip()


def tests_pass(paths: list[str], seconds: float) -> bool:
    command = [sys.executable, "-m", "pytest", "-q", "-n", "auto", "--ignore", "tests/engine/native", *paths]
    try:
        return subprocess.run(command, cwd=ROOT, env=os.environ | SHARING, timeout=seconds).returncode == 0
    except subprocess.TimeoutExpired:
        print(f"The tests did not end within {seconds:.0f} s.")
        return False


def row(options: argparse.Namespace, name: str, deadline: float) -> str:
    seconds = dict.fromkeys(VARIANTS, math.nan)
    for variant in options.variants:
        side, *flags = VARIANTS[variant]
        arguments = [name, "--device", options.device, *flags]
        seconds[variant] = measure(options, side, *arguments, timeout=deadline - time.monotonic())["seconds"]
    best = min((seconds[variant] for variant in options.variants if variant != "ours"), default=math.nan)
    cells = [*(f"{taken * 1e6:,.0f}" for taken in seconds.values()), f"{best / seconds['ours']:.2f}x"]
    return f"| {name} | {' | '.join(cells)} | {f'{TARGETS[name]}x' if name in TARGETS else ''} |"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="cpu only tries this script")
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=list(TARGETS | WORKLOADS))
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    parser.add_argument("--tests", nargs="+", default=["tests/engine"])
    parser.add_argument("--minutes", type=float, default=9.5)
    parser.set_defaults(torch_python=sys.executable)
    options = parser.parse_args()
    deadline = time.monotonic() + 60 * options.minutes
    if options.device == "cuda" and backend() != "gpu":
        print("JAX finds no GPU here, so nothing was measured. docs/devices.md says what to install.")
        return 0

    have_passed = tests_pass(options.tests, 0.4 * 60 * options.minutes)
    print(f"\nMicroseconds a step, on the device {options.device}.\n")
    print("| Workload | This library | PyTorch | PyTorch, compiled | Over the faster | Target |")
    print("| --- |" + " ---: |" * 5)
    for done, name in enumerate(options.only):
        try:
            print(row(options, name, deadline), flush=True)
        except subprocess.TimeoutExpired:
            print(f"\nThere was no time for: --only {' '.join(options.only[done:])}")
            break
    return 0 if have_passed else 1


if __name__ == "__main__":
    sys.exit(main())
