import re
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parent.parent / "examples"


@pytest.mark.parametrize(
    "path", sorted(set(EXAMPLES.glob("*.py")) - {EXAMPLES / "digits.py"}), ids=lambda path: path.stem
)
def test_each_example_runs_briefly(path, start, tmp_path):
    child = start(*["-m", "framework.compat"] * path.stem.startswith("theano_"), path, "--quick", cwd=tmp_path)
    output = child.communicate(timeout=600)[0]
    assert child.returncode == 0, output
    assert not re.search(r"\bnan\b|Warning", output), output


def test_the_demo_reaches_its_accuracy(start):
    output = start(EXAMPLES / "digits.py").communicate(timeout=600)[0]
    assert float(output.rpartition("Held-out accuracy:")[2]) >= 0.96
