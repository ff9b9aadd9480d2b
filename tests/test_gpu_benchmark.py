"""`make bench-gpu`, as far as a CPU can run it."""

import re
from importlib.util import find_spec
from pathlib import Path

from tests.effort import thorough

SCRIPT = Path(__file__).parent.parent / "benchmarks" / "gpu.py"


def printed(child):
    output = child.communicate(timeout=600)[0]
    assert child.returncode == 0, output
    return output


def test_with_no_gpu_it_says_so_and_gives_no_figure(start):
    output = printed(start(SCRIPT, JAX_PLATFORMS="cpu"))
    assert "no GPU" in output and not re.search(r"\d", output)


@thorough
def test_on_the_cpu_it_runs_tests_and_times_a_workload(start):
    variants = ["ours", "eager"] if find_spec("torch") else ["ours"]
    options = [
        "--device",
        "cpu",
        "--tests",
        "tests/engine/test_internals.py",
        "--only",
        "tiny",
        "--variants",
        *variants,
    ]
    output = printed(start(SCRIPT, *options, PYTEST_XDIST_AUTO_NUM_WORKERS="0"))
    assert " passed" in output and re.search(r"^\| tiny \| [\d,]+ \|.* 3x \|$", output, re.MULTILINE)
