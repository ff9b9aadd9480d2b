"""Limited-memory BFGS."""

import pytensor.tensor as T

from framework._support.arguments import count, real
from framework.engine import PATIENCE, Memory, Tensor, iteration
from framework.optimizers.evaluation import Change, Evaluation
from framework.optimizers.line_search import LineSearch
from framework.optimizers.params import Amounts
from framework.optimizers.rate import Rate


class LBFGS(LineSearch):
    """L-BFGS (Liu and Nocedal, 1989), for a smooth cost with no noise, on all of the data in one batch.

    A step is one iteration, with a strong Wolfe line search. A Trainer ends its run once `converged` is true. In a
    hand-written function, pass the cost: `updates(params, grads, cost=cost)`.

    Args:
        learning_rate: The length that each search tries first, as a multiple of the quasi-Newton step.
        history: How many past steps estimate the curvature. Each takes twice the params' memory.
        tolerance: It has converged when no entry of the gradient is larger than this.
        l2: Add l2 · sum(w²) to the cost: a number, or a dict as for the other optimizers.

    >>> from framework import Dataset, Sequential, Trainer, costs, layers
    >>> model, optimizer = Sequential([layers.Dense(1)]), LBFGS()
    >>> data = Dataset([[1.0], [2.0], [3.0]], [3.0, 5.0, 7.0])
    >>> history = Trainer(model, data, cost=costs.mse, optimizer=optimizer, epochs=100, progress=False).run()
    >>> optimizer.converged, model.predict([[10.0]]).round(3).tolist()
    (True, [[21.0]])
    """

    def __init__(
        self, learning_rate: Rate = 1.0, *, history: int = 50, tolerance: float = 1e-9, l2: Amounts = None
    ) -> None:
        super().__init__(learning_rate, l2=l2)
        self.history = count(history, "LBFGS: history")
        self.tolerance = real(tolerance, "LBFGS: tolerance", least=0)

    def search(self, evaluation: Evaluation, rate: Tensor) -> Change:
        params = list(evaluation.params.values())
        grads = [evaluation.grads[param] for param in params]
        size = sum(param.get_value(borrow=True).size for param in params)
        declared = Memory.declared(self.history, size, len(evaluation.reported), rate.dtype)
        memory = Memory(*(self.add_state(name, *part) for name, part in declared._asdict().items()))

        # The search measures what the Trainer reports too, so that a step needs no forward pass outside it.
        reported = T.stack(list(evaluation.reported)) if evaluation.reported else T.zeros(0)
        deltas, measured, new_memory = iteration(
            params, evaluation.cost, grads, reported, rate, evaluation.is_repeated, memory, self.tolerance
        )
        return Change(
            deltas=dict(zip(params, deltas, strict=True)),
            state=dict(zip(memory, new_memory, strict=True)),
            known={scalar: measured[index].astype(scalar.dtype) for index, scalar in enumerate(evaluation.reported)},
        )

    def describe_convergence(self) -> str:
        gradient = self.named_state()["gradient"].get_value()
        largest = abs(gradient).max()
        if largest <= self.tolerance:
            return f"The gradient's largest entry is {largest:.2g}."
        return (
            f"The gradient's largest entry is {largest:.2g}, and {PATIENCE} steps found no way further down in "
            f"{gradient.dtype}."
        )
