"""Names for annotations."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from pytensor.compile import SharedVariable
from pytensor.tensor.variable import TensorVariable

Tensor: TypeAlias = TensorVariable
Shared: TypeAlias = SharedVariable
Updates: TypeAlias = Mapping[Shared, Tensor] | Iterable[tuple[Shared, Tensor]]
# While a graph is traced: a JAX tracer, or a NumPy array where the value is known already.
Value: TypeAlias = Any
