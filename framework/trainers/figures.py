"""The figures of `layer_stats=True` that need the gradients."""

from collections.abc import Mapping

import pytensor.tensor as T

from framework.engine import Shared, Tensor
from framework.model import Figure


def sizes(params: Mapping[str, Shared], grads: Mapping[Shared, Tensor], rows: Tensor) -> dict[str, Figure]:
    """The root mean square of each param, and of its gradient in the steps that have one."""
    found = {}
    for path, param in params.items():
        grad, weight = (grads[param], rows) if param in grads else (T.zeros(()), rows * 0)
        found[f"{path}.rms"] = Figure.mean(T.sqrt(T.mean(param**2)) * rows, rows)
        found[f"{path}.grad_rms"] = Figure.mean(T.sqrt(T.mean(grad**2)) * weight, weight)
    return found
