from pathlib import Path

import pytest

COMPARE = Path(__file__).parent / "reference" / "compare.py"


@pytest.mark.parametrize(("name", "count"), [("cases", 19), ("surface", 21), ("programs", 6), ("idioms", 4)])
def test_results_equal_those_recorded_from_theano(python, name, count):
    assert python("-m", "framework.compat", COMPARE, name).strip() == f"{count} passed, 0 failed"
