"""Test error and seconds of the default estimators on real tables, beside RealMLP-TD and two of scikit-learn's.

Each fit is a new process with an empty cache, so imports and compiling count. Results are kept in a file, and only
those that it lacks are measured.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import geometric_mean

from public_tables import REPORTED, TABLES

SIDES = {"framework": "Ours", "realmlp": "RealMLP-TD", "boosting": "Boosting", "mlp": "scikit-learn's MLP"}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--tables", nargs="*", choices=TABLES, default=list(REPORTED))
parser.add_argument("--sides", nargs="*", choices=SIDES, default=list(SIDES))
parser.add_argument("--cores", nargs="*", type=int, default=[0], help="the numbers of the cores to run on")
parser.add_argument("--clock", choices=["cpu", "wall"], default="cpu", help="which seconds to print")
parser.add_argument("--results", type=Path, default=Path("build/tables.jsonl"))
options = parser.parse_args()
os.sched_setaffinity(0, options.cores)


def measure(side, table):
    command = [sys.executable, str(Path(__file__).with_name("table_job.py")), side, table, str(len(options.cores))]
    with tempfile.TemporaryDirectory() as cache:
        before, started = os.times(), time.perf_counter()
        printed = subprocess.check_output(command, env=os.environ | {"XDG_CACHE_HOME": cache}, text=True)
        after, wall = os.times(), time.perf_counter() - started
    cpu = after.children_user + after.children_system - before.children_user - before.children_system
    return {"side": side, "table": table, "error": float(printed.split()[-1]), "cpu": cpu, "wall": wall}


def result(side, table):
    for line in options.results.read_text().splitlines():
        kept = json.loads(line)
        if (kept["side"], kept["table"]) == (side, table):
            return kept
    measured = measure(side, table)
    with options.results.open("a") as file:
        print(json.dumps(measured), file=file)
    return measured


def print_row(title, errors, seconds):
    print(f"| {title} |", *(f"{error:.3f} |" for error in errors), *(f"{taken:.1f} |" for taken in seconds), flush=True)


options.results.parent.mkdir(exist_ok=True)
options.results.touch()
titles = [SIDES[side] for side in options.sides]
print("| Table |", *(f"{title} |" for title in titles), *(f"{title}, s |" for title in titles))
print("| --- |" + " ---: |" * 2 * len(titles))
errors, seconds = [], []
for table in options.tables:
    row = [result(side, table) for side in options.sides]
    errors.append([cell["error"] for cell in row])
    seconds.append([cell[options.clock] for cell in row])
    print_row(table, errors[-1], seconds[-1])
print_row("Geometric mean; sum", map(geometric_mean, zip(*errors, strict=True)), map(sum, zip(*seconds, strict=True)))
