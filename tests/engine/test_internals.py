"""Each private name of JAX or PyTensor still does what the engine needs of it."""

import re
from pathlib import Path

import jax
import numpy as np
import pytensor
import pytensor.tensor as T
import pytest

from framework.engine import internals


def test_an_axis_that_may_not_broadcast_is_refused():
    x, y = T.vector(), T.vector()
    internals.check_elemwise_broadcast((x + y).owner, [np.ones(3), np.ones(3)])
    with pytest.raises(ValueError, match="broadcast"):
        internals.check_elemwise_broadcast((x + y).owner, [np.ones(3), np.ones(1)])
    internals.check_alloc_broadcast(T.alloc(x, T.lscalar()).owner, np.ones(3), (3,))
    with pytest.raises(ValueError, match="broadcast"):
        internals.check_alloc_broadcast(T.alloc(x, T.lscalar()).owner, np.ones(1), (3,))


def test_the_core_node_has_no_batch_axes():
    node = internals.core_node((T.tensor4() @ T.tensor4()).owner)
    assert [variable.ndim for variable in (*node.inputs, *node.outputs)] == [2, 2, 2]


def test_the_function_of_a_wrapped_op_is_known():
    assert internals.wrapped_function(pytensor.wrap_py([T.dvector], [T.dvector])(np.sort)) is np.sort


def test_the_order_in_which_variables_were_made_is_known():
    first, second = T.vector(), T.vector()
    assert internals.is_made_after(second, first) and internals.is_made_after(first + 1, second)
    assert not internals.is_made_after(first, second)


def test_the_body_of_a_scan_is_known():
    seen = [internals.is_building_scan()]
    pytensor.scan(lambda x: seen.append(internals.is_building_scan()) or 2 * x, T.vector(), return_updates=False)
    assert [*seen, internals.is_building_scan()] == [False, True, False]


def test_a_step_function_can_find_its_scan():
    seen = []

    def step(x):
        seen.append((x, internals.scans_being_built()))
        return 2 * x

    result = pytensor.scan(step, T.vector(), return_updates=False)
    pytensor.scan(step, T.vector(), n_steps=1, return_updates=False)
    (x, (call,)), (_, of_one_step) = seen
    assert (call.arguments, call.op, of_one_step) == ([x], result.owner.op, [])


def test_a_call_into_python_is_known():
    x = np.ones(2, "float32")
    assert internals.calls_python(jax.jit(lambda x: jax.pure_callback(np.sin, x, x)).lower(x))
    assert not internals.calls_python(jax.jit(lambda x: 2 * x).lower(x))


def test_a_programs_text_and_hoisted_constants_say_all_about_it():
    def described(last):
        table = np.r_[np.arange(4999), last].astype("float32")
        lowered = jax.jit(lambda x: x * table).lower(table)
        return lowered.as_text(), [np.asarray(constant).tobytes() for constant in internals.hoisted_constants(lowered)]

    assert described(0) == described(0) != described(1)


def test_the_start_of_xla_is_known(start):
    script = """
import jax
from framework.engine.internals import xla_has_started
print(xla_has_started(), jax.devices() and xla_has_started())
"""
    assert start("-c", script).communicate()[0].split() == ["False", "True"]


def test_the_address_is_the_launchers_first_host(monkeypatch):
    assert internals.launchers_address() is None
    slurm = {"JOB_ID": "1", "STEP_NODELIST": "node[3-4]", "NTASKS": "2", "PROCID": "0", "LOCALID": "0"}
    for name, value in slurm.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    monkeypatch.setenv("JAX_COORDINATOR_PORT", "7000")
    assert internals.launchers_address() == "node3:7000"


def test_no_other_module_imports_a_private_name():
    private = re.compile(r"^\s*(from|import) (jax|jaxlib|pytensor)\b.*[ .]_\w", re.MULTILINE)
    sources = Path(internals.__file__).parents[1].rglob("*.py")
    found = [path.name for path in sources if "compat" not in path.parts and private.search(path.read_text("utf-8"))]
    assert found == ["internals.py"]
