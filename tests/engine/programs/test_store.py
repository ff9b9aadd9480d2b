"""One key names a program, the store keeps it for a while, and it runs without its graph."""

import dataclasses
import gc
import weakref

import numpy as np
import pytensor
import pytensor.tensor as T
import pytest

from framework import Dataset, Sequential, Trainer, costs, function, layers, optimizers
from framework.engine import Graph
from framework.engine.programs import store
from framework.engine.programs.jitted import Jitted
from framework.engine.programs.key import Computation
from framework.engine.programs.program import Program


@dataclasses.dataclass(frozen=True, eq=False)
class Affine(Computation):
    scale: int
    shifts: tuple = ()

    def trace(self, x):
        return self.scale * x + sum(self.shifts)


def kept():
    """The length of the argument of each program in the store."""
    return sorted(key.arguments[0][0][0] for key in store.entries)


def test_every_field_is_in_the_key_and_equal_computations_share_a_program():
    computations = [Affine(2), Affine(2), Affine(3), Affine(2, (1,)), Affine(2, (1, 4))]
    assert [Jitted(one)(np.ones(1)).item() for one in computations] == [2, 2, 3, 3, 7]
    assert len(store.entries) == 4


def test_a_graph_counts_by_its_maths():
    def digest(formula):
        x = T.vector()
        return Affine(1, (Graph([x], [formula(x)]),)).digest

    assert digest(T.exp) == digest(T.exp) != digest(T.sin)
    assert digest(pytensor.wrap_py([T.vector().type], [T.vector().type])(np.sort)) is None


def test_the_programs_that_were_used_longest_ago_are_let_go(monkeypatch):
    monkeypatch.setattr(store, "_MOST_SHAPES", 2)
    monkeypatch.setattr(store, "_MOST_ORPHANS", 2)
    monkeypatch.setattr(store, "_MOST_PROGRAMS", 4)
    steady, changing, third = (Jitted(Affine(scale)) for scale in (1, 2, 3))
    steady(np.ones(10))
    changing(np.ones(1))
    executable = weakref.ref(changing.program_for([np.ones(2)]).executable)
    changing(np.ones(1))
    changing(np.ones(3))
    assert kept() == [1, 3, 10]
    assert executable() is None
    third(np.ones(20))
    third(np.ones(21))
    assert kept() == [1, 3, 20, 21]
    assert changing(np.ones(2)).tolist() == [2, 2]


@pytest.mark.filterwarnings("ignore::framework.errors.SlowPathWarning")
def test_a_program_that_calls_python_goes_with_its_function():
    x = T.dvector()
    ordered = function([x], pytensor.wrap_py([T.dvector], [T.dvector])(np.sort)(x) + 1)
    assert ordered([2, 1]).tolist() == [2, 3]
    assert kept() == [2]
    del ordered
    gc.collect()
    assert kept() == []


def test_a_training_step_runs_in_a_process_that_never_had_its_graph(start, tmp_path, monkeypatch):
    calls, run = [], Program.run
    monkeypatch.setattr(Program, "run", lambda own, arrays: calls.append((own, arrays)) or run(own, arrays))
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(32, 16)).astype("float32"), rng.normal(size=(32, 16)).astype("float32")
    model = Sequential([layers.Dense(16, W=0.0, bias=False)])
    Trainer(model, Dataset(x, y), cost=costs.mse, optimizer=optimizers.SGD(0.5)).training(x, y)
    program, arrays = calls[-1]
    (tmp_path / "step").write_bytes(program.to_bytes())
    np.savez(tmp_path / "arguments", *arrays)
    script = """
import numpy as np, pathlib
from framework.engine.programs.program import Program
program = Program.from_bytes(pathlib.Path("step").read_bytes())
state, *_ = program.run(list(np.load("arguments.npz").values()))
np.save("weights", next(value for value in state if value.shape == (16, 16)))
"""
    child = start("-c", script, cwd=tmp_path)
    assert child.communicate()[0] == ""
    np.testing.assert_allclose(np.load(tmp_path / "weights.npy"), x.T @ y / y.size, atol=1e-6)
