"""What a model needs in order to train with no cost."""

import warnings
from collections.abc import Collection

from framework.engine import Shared
from framework.layers import BatchNorm, describe, frozen_variables, layers_in, own_variables, params_in, variables_in
from framework.model import Model


def check_updates(model: Model, updated: Collection[Shared]) -> None:
    """Noise and the statistics of batch normalization change at each step too, but nothing is learned by them."""
    norms = [layer for layer in layers_in(model).values() if isinstance(layer, BatchNorm)]
    statistics = {variable for layer in norms for variable in own_variables(layer)}
    if not any(variable in updated and variable not in statistics for variable in variables_in(model).values()):
        raise ValueError(
            f"Pass cost=, such as framework.costs.mse, or give {describe(model)} a costs method. Without a cost, only "
            "updates can train it, and no layer of it that is not frozen learns by them."
        )
    frozen = frozen_variables(model)
    if idle := [path for path, param in params_in(model).items() if param not in updated and param not in frozen]:
        warnings.warn(
            f"With no cost, nothing trains {', '.join(idle)}. Pass cost=, or freeze() them to say that this is meant.",
            stacklevel=2,
        )
