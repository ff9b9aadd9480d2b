from functools import partial

import jax
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from framework.engine.graph.tracing import Trace
from framework.engine.native import copies
from tests.effort import examples
from tests.engine.native import paths

pytestmark = paths.needs_kernels
dtypes = st.sampled_from(["bool", "uint8", "float16", "float32", "int64", "complex128"])
row_shapes = st.sampled_from([(), (0,), (1,), (3, 7), (40_000,)])


@examples(8)
@given(paths.seeds, dtypes, row_shapes, st.integers(1, 50), st.integers(1, 40))
def test_rows_and_whole_arrays_of_any_type_are_copied(seed, dtype, row_shape, length, count):
    rng = np.random.default_rng(seed)
    data = rng.integers(3, size=(length, *row_shape)).astype(dtype)
    numbers = rng.integers(length, size=count).astype("int32")

    def body(data, numbers):
        return [copies.rows_of(Trace(), data, numbers), *copies.writable(Trace(), [data, numbers, numbers[0]])]

    for build in paths.BUILDS:
        with paths.on(build) as used, jax.enable_x64(True):
            results = jax.device_get(jax.jit(partial(body))(data, numbers))  # a new function is traced anew
        assert used == ["copy_rows"] * bool(data.size) + ["copy_all"]
        for result, expected in zip(results, [data[numbers], data, numbers, numbers[0]], strict=True):
            np.testing.assert_array_equal(result, expected, strict=True)
