"""The cost of a second process: one process on one core, then two on a core each, over this machine's loopback."""

import argparse
import json
import os
import socket
import statistics
import subprocess
import sys
import time

from workloads import WORKLOADS, data


def milliseconds(name: str) -> float:
    """The median of a fixed number of epochs, since all processes must run as many."""
    from side_framework import prepare  # after the process is pinned, since the library counts its cores

    fields = data(name, 0.5)
    epoch, times = prepare(name, fields, argparse.Namespace(rows_only=False))[0], []
    for _ in range(5):
        start = time.perf_counter()
        epoch()
        times.append(time.perf_counter() - start)
    return statistics.median(times[2:]) * 1e3 * WORKLOADS[name].batch / len(fields["y"])


def work(names: list[str], address: str, count: int, rank: int) -> None:
    os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[rank]])
    import framework

    framework.distribute(address, count, rank)
    print(json.dumps([milliseconds(name) for name in names]))


def launch(names: list[str], count: int) -> list[float]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    command = [sys.executable, __file__, "--only", *names, "--as-process", address, str(count)]
    children = [subprocess.Popen([*command, str(rank)], stdout=subprocess.PIPE) for rank in range(count)]
    outputs = [child.communicate()[0] for child in children]
    return json.loads(outputs[0].splitlines()[-1])


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=["tiny", "small", "mlp", "resnet", "gpt"])
parser.add_argument("--as-process", nargs=3, help=argparse.SUPPRESS)
options = parser.parse_args()
if options.as_process:
    work(options.only, options.as_process[0], *map(int, options.as_process[1:]))
else:
    print("| Workload | One process, ms a step | Two processes | Ratio |\n| --- | ---: | ---: | ---: |")
    for name, one, two in zip(options.only, launch(options.only, 1), launch(options.only, 2), strict=True):
        print(f"| {name} | {one:.2f} | {two:.2f} | {one / two:.2f}x |")
