"""Names for annotations and `isinstance`."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from pytensor.compile import SharedVariable as Shared
from pytensor.tensor.variable import TensorVariable as Tensor

__all__ = ["Shared", "Tensor", "Updates", "Value"]

Updates: TypeAlias = Mapping[Shared, Tensor] | Iterable[tuple[Shared, Tensor]]
# While a graph is traced: a JAX tracer, or a NumPy array where the value is known already.
Value: TypeAlias = Any
