"""Test error and seconds of the default estimators on real tables, beside CatBoost and scikit-learn's boosting.

Each library fits and predicts the tables in turn in one process, which starts with an empty cache, so compiling counts.
Results are kept in a file, and only those that it lacks are measured.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import geometric_mean

from public_tables import REPORTED, TABLES

SIDES = {"framework": "Ours", "catboost": "CatBoost", "boosting": "Boosting"}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--tables", nargs="*", choices=TABLES, default=list(REPORTED))
parser.add_argument("--sides", nargs="*", choices=SIDES, default=list(SIDES))
parser.add_argument("--cores", nargs="*", type=int, default=[0], help="the numbers of the cores to run on")
parser.add_argument("--clock", choices=["cpu", "wall"], default="cpu", help="which seconds to print")
parser.add_argument("--results", type=Path, default=Path("build/tables.jsonl"))
options = parser.parse_args()
os.sched_setaffinity(0, options.cores)


def kept_results(side):
    results = map(json.loads, options.results.read_text().splitlines())
    return {result["table"]: result for result in results if result["side"] == side}


def measure(side):
    """The results of each table, in order."""
    if lacking := [table for table in options.tables if table not in kept_results(side)]:
        command = [sys.executable, str(Path(__file__).with_name("table_job.py")), side, *lacking]
        with tempfile.TemporaryDirectory() as cache, options.results.open("a") as file:
            subprocess.run(command, env=os.environ | {"XDG_CACHE_HOME": cache}, stdout=file, check=True)
    return [kept_results(side)[table] for table in options.tables]


def print_row(title, errors, seconds):
    print(f"| {title} |", *(f"{error:.3f} |" for error in errors), *(f"{taken:.1f} |" for taken in seconds), flush=True)


options.results.parent.mkdir(exist_ok=True)
options.results.touch()
titles = [SIDES[side] for side in options.sides]
print("| Table |", *(f"{title} |" for title in titles), *(f"{title}, s |" for title in titles))
print("| --- |" + " ---: |" * 2 * len(titles))
errors, seconds = [], []
for table, *row in zip(options.tables, *map(measure, options.sides), strict=True):
    errors.append([cell["error"] for cell in row])
    seconds.append([cell[options.clock] for cell in row])
    print_row(table, errors[-1], seconds[-1])
print_row("Geometric mean; sum", map(geometric_mean, zip(*errors, strict=True)), map(sum, zip(*seconds, strict=True)))
