"""Running one piece of maths on every path, against itself in float64, where no kernel and no fusion applies."""

import ctypes
import os
from contextlib import contextmanager

import numpy as np
import pytensor
import pytensor.tensor as T
import pytest
from hypothesis import strategies as st

from framework import function
from framework.engine.graph.rewrites.order import before_grad
from framework.engine.native import library
from framework.engine.programs import store

IS_SANITIZED = "SANITIZED_KERNELS" in os.environ
if IS_SANITIZED:  # `make test-sanitized` has a build of its own, which then is the only one
    library.builds = [ctypes.CDLL(os.environ["SANITIZED_KERNELS"])].copy
BUILDS = library.builds()
needs_kernels = pytest.mark.skipif(not BUILDS, reason="needs the native kernels")
seeds = st.integers(0, 2**32 - 1)
# Around the two widths of a vector, and around a tile's.
widths = st.sampled_from([8, 9, 15, 16, 17, 24, 33, 50, 70])
poisons = st.sampled_from([None, None, np.nan, np.inf, -np.inf])


@contextmanager
def on(build):
    """Compile with this build of the kernels, or with XLA alone for None. Gives the handlers that programs get."""
    handlers, call = [], library.call
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(library.SWITCH, "1" if build else "0")
        patch.setattr(library, "kernels", lambda: build)
        patch.setattr(library, "call", lambda *args, **named: handlers.append(args[0]) or call(*args, **named))
        store.entries.clear()
        yield handlers


def normal(seed, *shapes, poison=None):
    """Arrays of these shapes. With `poison`, one entry of one of them is that."""
    rng = np.random.default_rng(seed)
    arrays = [rng.standard_normal(shape, "float32") for shape in shapes]
    if poison is not None:
        array = arrays[rng.integers(len(arrays))]
        array.flat[rng.integers(array.size)] = poison
    return arrays


def gradients_at(operation, arrays):
    """A function for the output and each array's gradient, built as a Trainer builds those of its params."""
    params = [pytensor.shared(x, shape=(None, *x.shape[1:]) if len(x) == len(arrays[0]) else x.shape) for x in arrays]
    (y,) = before_grad([operation(*params)])
    weights = T.sin(T.arange(y.size, dtype="float32") + 1).reshape(y.shape).astype(y.dtype)
    return function([], [y, *T.grad(None, params, known_grads={y: weights})])


def assert_close(results, references, tolerance=2e-5):
    """Equal to rounding, and not finite in the same places."""
    for result, reference in zip(results, references, strict=True):
        is_finite = np.isfinite(reference)
        np.testing.assert_array_equal(np.isfinite(result), is_finite)
        size = np.abs(reference[is_finite]).max(initial=1)
        np.testing.assert_allclose(result[is_finite], reference[is_finite], rtol=0, atol=tolerance * size)


def assert_all_paths_agree(operation, arrays, handlers, paths=None, tolerance=2e-5):
    """Each build uses `handlers`, and gives what float64 does."""
    references = gradients_at(operation, [array.astype("float64") for array in arrays])()
    for build in paths or BUILDS:
        with on(build) as used:
            assert_close(gradients_at(operation, arrays)(), references, tolerance)
        assert set(handlers) <= set(used) if build else not used, used
