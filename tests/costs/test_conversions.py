import numpy as np
import pytensor
import pytensor.tensor as T
import pytest

from framework import as_floatX, function, one_hot


def test_one_hot_of_arrays_and_variables():
    labels = T.lmatrix()
    for encode in (function([labels], one_hot(labels, 3)), lambda value: one_hot(value, 3)):
        found = encode([[2, 0], [1, 1]])
        np.testing.assert_array_equal(found, np.eye(3, dtype="float32")[[[2, 0], [1, 1]]], strict=True)
        for bad in (3, -1):
            with pytest.raises(ValueError, match=f"label {bad} in row 1"):
                encode([[0, 0], [0, bad]])
    with pytest.raises(ValueError, match=r"label 0\.5 in row 0"):
        one_hot(0.5, 3)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_as_floatX(dtype):
    with pytensor.config.change_flags(floatX=dtype):
        np.testing.assert_array_equal(as_floatX([1, 2]), np.array([1, 2], dtype), strict=True)
        assert as_floatX(T.lvector()).dtype == dtype
