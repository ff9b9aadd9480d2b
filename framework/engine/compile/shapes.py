"""Recovering sizes that PyTensor's static shapes have lost, by tracing at two batch sizes."""

from typing import Any

import jax
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import toposort

from framework.engine.compile.tracing import Trace, is_static
from framework.engine.types import Shared, Tensor, Value

BATCH = 24


class ShapeProbe:
    """Remembers what it has traced, so that asking at every layer of a network takes linear time."""

    def __init__(self) -> None:
        # Sizes with many divisors, for graphs that fold the batch axis.
        self._known: dict[int, dict[Variable, Any]] = {BATCH: {}, 36: {}}

    def shape(self, variable: Tensor) -> tuple[int | None, ...]:
        """The sizes of `variable` that do not depend on any unknown size of the inputs."""
        try:
            first, second = (self.traced(variable, size).shape for size in self._known)
        except Exception:  # a real fault in the graph is reported when it is compiled, with the real sizes
            return tuple(variable.type.shape)
        return tuple(a if a == b else None for a, b in zip(first, second, strict=True))

    def traced(self, variable: Tensor, size: int = BATCH) -> Any:
        """Where each unknown size is `size`: the variable's value if shapes decide it, else its shape and dtype."""
        known = self._known[size]
        nodes = list(toposort([variable], blockers=known))
        needed = [v for v in (variable, *(v for node in nodes for v in node.inputs)) if not isinstance(v, Constant)]
        for root in needed:
            if root.owner is None and root not in known:
                sizes = root.get_value(borrow=True).shape if isinstance(root, Shared) else root.type.shape
                known[root] = jax.ShapeDtypeStruct([size if n is None else n for n in sizes], root.type.dtype)
        given = {v: known[v] for v in needed if v in known}
        abstract = [v for v, value in given.items() if isinstance(value, jax.ShapeDtypeStruct)]

        def body(*values: Value) -> None:
            local = given | dict(zip(abstract, values, strict=True))
            Trace().extend(local, [variable])
            known.update({v: x if is_static(x) else jax.ShapeDtypeStruct(x.shape, x.dtype) for v, x in local.items()})

        if nodes:
            with jax.enable_x64(True):
                jax.eval_shape(body, *(given[v] for v in abstract))
        return variable.data if isinstance(variable, Constant) else known[variable]
