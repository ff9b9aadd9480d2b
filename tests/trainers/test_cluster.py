"""Whatever goes wrong in one process, all end, say why, and can resume."""

import json
import re
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from framework.engine.cluster import group


@pytest.fixture
def cluster(start, tmp_path):
    """The exit code and the output of each process."""

    def cluster(case, count):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            address = f"127.0.0.1:{probe.getsockname()[1]}"
        script = Path(__file__).with_name("cluster.py")
        children = [start(script, case, address, count, rank, cwd=tmp_path) for rank in range(count)]
        outputs = [child.communicate(timeout=400)[0] for child in children]
        return [child.returncode for child in children], outputs

    return cluster


def printed(output):
    found = re.search(r'^(\{"|\[\[).*', output, re.MULTILINE)
    assert found, output
    return json.loads(found.group())


def test_differences_and_errors_reach_every_process(cluster):
    codes, outputs = cluster("caught", 2)
    first, second = map(printed, outputs)
    for name in ("exception, resumed", "sigterm, resumed"):
        assert first[name] == second[name] == first["whole"], name
    assert first["halting stream"] == second["halting stream"] == first["in order"]
    assert outputs[0].count("Resuming from") == outputs[0].count("step 12, after") == 2
    for name, words in {
        "stores": "the number of rows in the store is [72, 72] in process 0 and [6, 6] in process 1",
        "windows": "the same mem_size= in every process",
        "rows": "the number of rows of the training data is 72 in process 0 and 71 in process 1",
        "values": "their data: the checksum of the training data is",
        "batch_size": "batch_size is 6 in process 0 and 12 in process 1",
        "rate": "learning_rate is 0.05 in process 0 and 1.05 in process 1",
        "checkpoint": "whether checkpoint= is given is False",
        "graph": "the graph of the cost",
        "seed": "the checksum of layers.1.W",
        "edit": "the checksum of rate_scale",
        "stream": "out of step: process 0 is about to train",
        "sigterm": "SystemExit: 143",
        "exception": "RuntimeError: the log server is gone",
    }.items():
        assert words in first[name] and words in second[name], name
    assert first["exception"].startswith("ProcessError: Process 1 failed with")
    assert codes[0] == 1 and "Process 1 has reached the end of its script" in outputs[0]


def test_a_death_ends_the_others_in_a_run_and_outside_one(cluster):
    codes, outputs = cluster("killed", 3)
    assert codes == [1, 1, -signal.SIGKILL] and all("Process 2 has died" in output for output in outputs[:2])

    codes, outputs = cluster("resumed", 3)
    resumed, whole = printed(outputs[0])
    assert resumed == whole and "step 12, after" in outputs[0]
    assert codes[2] == -signal.SIGTERM and all(codes) and "Process 2 has died" in outputs[0] + outputs[1]


def test_only_the_runs_own_processes_can_join():
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as pool:
        accepted = pool.submit(group.accept, listener, 2, "right")
        stranger, member = (group.connect(listener.getsockname(), 1, word)[0] for word in ("wrong", "right"))
        link = accepted.result()[1]
        link.send("welcome")
        assert (stranger.receive(), member.receive()) == (None, ["welcome"])
        for one in (link, stranger, member):
            one.close()
