"""Costs that would train in silence on something else than was meant."""

import warnings
from collections.abc import Collection

from pytensor.graph.basic import Variable
from pytensor.graph.traversal import walk

from framework.engine import Tensor
from framework.optimizers import Optimizer


def differentiable_in(cost: Tensor) -> set[Variable]:
    """The variables that reach `cost` through floats alone. Past an argmax or a comparison, the gradient is zero."""
    return set(walk([cost], lambda v: v.owner.inputs if v.owner and not _is_discrete(v) else None))


def _is_discrete(variable: Variable) -> bool:
    return getattr(variable.type, "dtype", "").startswith(("int", "uint", "bool"))


def warn_of_live_state(optimizer: Optimizer, state: Collection[str]) -> None:
    if state and optimizer.average is not None and optimizer.average_state is None:
        warnings.warn(
            f"The averaged weights will be scored with the layers' live statistics ({', '.join(list(state)[:4])}), "
            "which may not fit them. Give the optimizer average_state=True to average those too, or False.",
            stacklevel=2,
        )
