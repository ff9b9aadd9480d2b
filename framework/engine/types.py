"""Names for annotations and `isinstance`."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from pytensor.compile import SharedVariable as Shared
from pytensor.graph.basic import Variable
from pytensor.tensor.variable import TensorVariable as Tensor

__all__ = ["Shared", "Tensor", "Updates", "Value", "is_dense_array"]

Updates: TypeAlias = Mapping[Shared, Tensor] | Iterable[tuple[Shared, Tensor]]
# While a graph is traced: a JAX tracer, or a NumPy array where the value is known already.
Value: TypeAlias = Any


def is_dense_array(variable: Variable) -> bool:
    """Whether its values are NumPy arrays, and not sparse matrices, random generators or lists."""
    return hasattr(variable.type, "broadcastable") and not hasattr(variable.type, "format")
