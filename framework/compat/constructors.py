"""`scalar`, `vector`, `matrix` and their siblings, which took the dtype by position too."""

from collections.abc import Callable

import pytensor
import pytensor.tensor as pt

from framework.engine import Tensor

__all__ = ["col", "matrix", "row", "scalar", "tensor3", "tensor4", "tensor5", "tensor6", "tensor7", "vector", "wmatrix"]


def _constructor(*shape: int | None) -> Callable[..., Tensor]:
    def construct(name: str | None = None, dtype: str | None = None) -> Tensor:
        return pt.TensorType(pytensor.config.floatX if dtype is None else dtype, shape)(name)

    return construct


scalar, vector, matrix, tensor3, tensor4, tensor5, tensor6, tensor7 = (_constructor(*[None] * n) for n in range(8))
row, col = _constructor(1, None), _constructor(None, 1)
wmatrix = pt.TensorType("int16", (None, None))
