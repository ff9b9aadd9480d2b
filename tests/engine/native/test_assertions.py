"""Each handler refuses arrays whose shapes disagree, where it would read or write past the end of one."""

import re
from pathlib import Path

import jax
import numpy as np
import pytest

from framework.engine.native import library
from framework.engine.native.contraction import run
from tests.engine.native import paths

pytestmark = paths.needs_kernels

X, WIDER, ROW, NONE = (4, 8), (4, 9), (8,), (0,)
HEADS, STATE, UNITS, GATES = (1, 4, 1, 8), (1, 2, 8), (3, 2, 8), (3, 2, 24)
NUMBERS, NO_KEY = np.zeros(5, "int32"), np.zeros(0, "uint64")
ATTENTION = [HEADS, HEADS, (1, 3, 1, 8), NONE, NONE, ()]
GRIDS = [number for grid in [*[run(1)] * 5, run(33), run(33), run(1)] for number in grid.encoded()]
PLAIN = {"padding": [], "clear": 0, "overlapping": 0, "shortcut": [], "rounds": 0}
# For each handler: its arguments, its results and its attributes, of which one is wrong.
CASES = {
    **{name: ([X, (9,), NONE], [X], {}) for name in ("gelu", "gelu_tanh", "silu")},
    **{f"{name}_gradient": ([X, X, ROW, WIDER], [X, WIDER], {}) for name in ("gelu", "gelu_tanh", "silu")},
    "attend": ([*ATTENTION, NO_KEY, ()], [HEADS], {}),
    "attend_few": (ATTENTION, [HEADS], {}),
    "attend_gradient": ([*ATTENTION, NO_KEY, (), HEADS], ATTENTION[:3], {}),
    "column_sums": ([WIDER], [ROW], {}),
    "moments": ([X], [ROW], {}),
    "affine": ([X, (2, 8)], [X], {"rectified": 0}),
    "affine_coefficient_gradients": ([X, WIDER, (3, 9)], [(2, 9)], {"rectified": 0}),
    "affine_input_gradient": ([X, X, (4, 8)], [X], {"rectified": 0}),
    "contract": ([X, WIDER], [(1,)], {"products": GRIDS, **PLAIN}),
    "copy_all": ([WIDER], [X], {}),
    "copy_rows": ([X, NUMBERS], [X], {}),
    "stayed_finite": ([X, WIDER], [()], {}),
    "maximum": ([(1, 4, 8)], [(1, 3, 8)], {"geometry": [2, 2, 0]}),
    "to_maxima": ([(1, 4, 8), (1, 2, 8)], [(1, 3, 8)], {"geometry": [2, 2, 0]}),
    "recur": ([GATES, (3, 2), STATE, (8, 24), (32,)], [UNITS, STATE, UNITS, UNITS, UNITS], {"reverse": 0}),
    "recur_gradient": ([(3, 2), STATE, X, GATES, *[UNITS] * 3], [GATES, GATES, STATE, (32,)], {"reverse": 0}),
    "normalize_rows": ([WIDER, (3,), ROW, ROW], [WIDER], {"centred": 1}),
    "normalize_rows_gradient": ([X, X, (3,), ROW], [X, ROW], {"centred": 1}),
    "take_rows": ([X, NUMBERS], [X], {}),
    "put_rows": ([X, NUMBERS, X], [X], {"adds": 0}),
    "tasks": ([X], [X], {"description": [0, 1, 0, 0, 7, 4, 9, 0, 1, 0, 0, 0]}),
    "int8_product": ([(4, 64), ROW, np.zeros((1, 15, 64, 4), "uint8"), (1, 1, 64), (2, 64)], [X], {}),
    "bfloat16_product": ([(4, 64), ROW, np.zeros((1, 31, 64, 2), "uint16")], [X], {}),
    "thin_product": ([WIDER, (8, 8)], [X], {}),
    "thin_product_transposed": ([WIDER, (8, 8)], [X], {}),
}


def test_every_handler_has_a_case():
    sources = "".join(path.read_text("utf-8") for path in Path(library.__file__).with_name("kernels").glob("*.cc"))
    assert set(re.findall(r"FRAMEWORK_HANDLER\(\s*(\w+)", sources)) == set(CASES)


@pytest.mark.parametrize("handler", CASES)
def test_shapes_that_disagree_are_refused(handler):
    arguments, shapes, attributes = CASES[handler]
    arrays = [np.ones(x, "float32") if isinstance(x, tuple) else x for x in arguments]
    with jax.enable_x64(True), pytest.raises(RuntimeError, match=r"A native kernel failed .* expects "):
        np.asarray(library.call(handler, shapes, *arrays, **attributes)[0])
