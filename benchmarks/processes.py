"""The cost of a second process: the dense workloads in one process, then shared by two on this machine's loopback."""

import json
import socket
import subprocess
import sys
import time

import numpy as np
from side_framework import prepare
from workloads import DENSE, WORKLOADS, data

import framework


def milliseconds(name: str) -> float:
    """The median of a fixed number of epochs, since all processes must run as many."""
    fields = data(name, 0.3)
    epoch, times = prepare(name, fields, None)[0], []
    for _ in range(5):
        start = time.perf_counter()
        epoch()
        times.append(time.perf_counter() - start)
    return float(np.median(times[2:])) * 1e3 * WORKLOADS[name].batch / len(fields["y"])


def launch(count: int) -> list[float]:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        command = [sys.executable, __file__, f"127.0.0.1:{probe.getsockname()[1]}", str(count)]
    children = [subprocess.Popen([*command, str(rank)], stdout=subprocess.PIPE) for rank in range(count)]
    outputs = [child.communicate()[0] for child in children]
    return json.loads(next(line for line in outputs[0].splitlines() if line.endswith(b"]")))


if len(sys.argv) > 1:
    framework.distribute(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
    print(json.dumps([milliseconds(name) for name in DENSE]))
else:
    print("| Workload | One process, ms a step | Two processes |\n| --- | ---: | ---: |")
    for row in zip(DENSE, launch(1), launch(2), strict=True):
        print("| {} | {:.2f} | {:.2f} |".format(*row))
