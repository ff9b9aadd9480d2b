"""The optimizers that were pickled by version 0.1.0."""

from typing import Any

from framework._support.arguments import real
from framework.engine import Memory
from framework.optimizers.params import PerParam
from framework.optimizers.rate import LearningRate


def upgrade_optimizer(state: dict[str, Any]) -> dict[str, Any]:
    state = dict(state)
    state["_params"] = state.pop("_named")

    # These options came after 5473ce0, which had one accumulator at most.
    if "_accumulator" in state:
        accumulator = state.pop("_accumulator")
        state["_accumulators"] = [] if accumulator is None else [accumulator]
    state.setdefault("average_state", None)
    state.setdefault("_rate_factors", PerParam(None, "rate_factors", real))
    state.setdefault("_rows_only", False)

    for option in ("_l1", "_l2", "_rate_factors", "_weight_decay", "_max_norm"):
        state[option].name = option.removeprefix("_")

    rate = LearningRate(state.pop("_schedule") or 0.0)
    rate.number = state["_rate"]
    rate.scale = state.pop("_rate_scale")
    state["_rate"] = rate

    if "_memory" in state:  # of LBFGS
        del state["_is_repeated"]
        memory = state.pop("_memory")
        state["_own_state"] = {} if memory is None else memory._asdict()
        declared = Memory.declared(1, 1, 1, "float32" if memory is None else memory.cost.dtype)
        state["_initial"] = {name: init for name, (_, init, _) in declared._asdict().items()}
    return state
