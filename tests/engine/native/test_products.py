import ml_dtypes
import numpy as np
import pytensor.tensor as T
import pytest
from hypothesis import given
from hypothesis import strategies as st

from framework.engine.native import products
from framework.engine.native.contraction import contract
from framework.engine.native.products import Operand
from tests.effort import examples
from tests.engine.native import paths
from tests.engine.native.paths import assert_all_paths_agree, normal, poisons, seeds, widths

pytestmark = paths.needs_kernels
sizes = st.sampled_from([2, 3, 7, 16, 33, 65, 200, 530])


@examples(20)
@given(seeds, sizes | st.just(1), sizes, sizes, st.booleans(), st.booleans(), poisons)
def test_matrix_products(seed, rows, depth, columns, turn_left, turn_right, poison):
    shapes = (rows, depth)[:: -1 if turn_left else 1], (depth, columns)[:: -1 if turn_right else 1]
    arrays = normal(seed, *shapes, poison=poison)
    handlers = ["contract"] if rows > 1 else []  # PyTensor may spell the product of one row in another way
    assert_all_paths_agree(lambda a, b: (a.T if turn_left else a) @ (b.T if turn_right else b), arrays, handlers)


@pytest.mark.parametrize("is_turned", [False, True])
@examples(5)
@given(seeds, st.sampled_from([(1,), (8,), (3, 1)]), st.sampled_from([(131, 127), (3, 9001), (5003, 21)]), poisons)
def test_a_few_rows_and_a_large_matrix(is_turned, seed, rows, matrix, poison):
    arrays = normal(seed, (*rows, matrix[0]), matrix[:: -1 if is_turned else 1], poison=poison)
    handler = "thin_product_transposed" if is_turned else "thin_product"
    assert_all_paths_agree(lambda a, b: a @ (b.T if is_turned else b), arrays, [handler])


@examples(8)
@given(seeds, st.sampled_from([[(3,), (3,)], [(2, 1), (1, 5)], [(4,), ()], [(2, 3), (2, 3)]]), sizes, widths, widths)
def test_products_in_batches(seed, batches, rows, depth, columns):
    arrays = normal(seed, (*batches[0], rows, depth), (*batches[1], columns, depth))
    assert_all_paths_agree(lambda a, b: a @ b.mT, arrays, ["contract"])


@examples(6)
@given(seeds, st.sampled_from([(1,), (5,), (3, 67), (9000,)]), widths, poisons)
def test_sums_of_columns(seed, rows, width, poison):
    arrays = normal(seed, (*rows, width), poison=poison)
    assert_all_paths_agree(lambda x: T.sum(x * x, range(len(rows)), acc_dtype=x.dtype), arrays, ["column_sums"])


@examples(6)
@given(seeds, st.sampled_from([(1,), (5, 7), (2000,)]), st.sampled_from([1, 6, 900]), widths)
def test_rows_of_a_table_with_repeated_and_negative_numbers(seed, count, length, width):
    numbers = np.random.default_rng(seed).integers(-length, length, count)
    arrays = normal(seed, (length, width), (width,))
    assert_all_paths_agree(lambda table, row: table[[0, -1]].set(row)[numbers], arrays, ["take_rows", "put_rows"])


@examples(9)
@given(seeds, sizes, sizes | st.sampled_from([1, 1101]), sizes, st.booleans(), st.booleans(), poisons)
def test_products_in_bfloat16_have_rounded_operands(seed, rows, depth, columns, turn_left, turn_right, poison):
    """The builds other than that for AVX-512 emulate the one instruction that this needs."""
    orders = [(1, 0) if is_turned else (0, 1) for is_turned in (turn_left, turn_right)]
    a, b = normal(seed, (rows, depth), (depth, columns), poison=poison)
    with np.errstate(invalid="ignore"):
        expected = np.matmul(*(x.astype(ml_dtypes.bfloat16).astype("float64") for x in (a, b)))
    operands = [Operand(x.transpose(order).copy(), order) for x, order in zip((a, b), orders, strict=True)]
    for build in paths.BUILDS:
        if build.lanes() < 16 or build.has_fast_bfloat16():
            with paths.on(build):
                arrays = [operand.array for operand in operands]
                result = contract(*arrays, expected.shape, [products.described(*operands)], rounds=True)
                paths.assert_close([np.asarray(result)], [expected], 2e-6)
