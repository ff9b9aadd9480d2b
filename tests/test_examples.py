import re
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parent.parent / "examples"


@pytest.mark.parametrize(
    "path", sorted(set(EXAMPLES.glob("*.py")) - {EXAMPLES / "digits.py"}), ids=lambda path: path.stem
)
def test_each_example_runs_briefly(path, run_script):
    output = run_script(path, "--quick")
    assert re.search(r"\d", output) and not re.search(r"\bnan\b", output), output


def test_the_demo_reaches_its_accuracy(run_script):
    assert float(re.search(r"Held-out accuracy: ([\d.]+)", run_script(EXAMPLES / "digits.py"))[1]) >= 0.96
