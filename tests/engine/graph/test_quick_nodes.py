import pytensor.tensor as T
import pytest
from pytensor.graph import utils
from pytensor.tensor.elemwise import DimShuffle

from framework.engine.graph import quick_nodes

pytestmark = pytest.mark.skipif(utils.simple_extract_stack is not quick_nodes._extract_stack, reason="a later PyTensor")


def test_a_variable_has_the_lines_that_pytensor_would_note(monkeypatch):
    traces = []
    for extract in (quick_nodes._extract_stack, quick_nodes._extract_stack, quick_nodes._plain_extract_stack):
        monkeypatch.setattr(utils, "simple_extract_stack", extract)
        traces.append(T.vector().sum().tag.trace)
    assert traces[0] == traces[1] == traces[2] and "T.vector().sum()" in traces[0][0][-1][3]


def test_a_dimshuffle_is_the_one_that_pytensor_would_make(monkeypatch):
    quick = DimShuffle(input_ndim=2, new_order=(1, "x", 0))
    monkeypatch.delattr(DimShuffle, "load_c_code")
    assert vars(quick) == vars(DimShuffle(input_ndim=2, new_order=(1, "x", 0)))
