"""Updating only those rows of a table that a batch has read, as `rows_only` asks."""

from collections.abc import Callable, Mapping, Sequence

import pytensor.scalar as S
import pytensor.tensor as T
from pytensor.graph.traversal import toposort
from pytensor.tensor.elemwise import Elemwise

from framework.engine import Shared, Tensor, added_rows, elementwise

Change = Callable[[Tensor, Tensor, Mapping[str, Tensor]], tuple[Tensor, dict[str, Tensor]]]


def tables_in(grads: Mapping[Shared, Tensor]) -> dict[Shared, "ReadRows"]:
    """The params that the cost reads only by row numbers."""
    found = {param: ReadRows(param, grad, lookups) for param, grad in grads.items() if (lookups := _lookups(grad))}
    if not found:
        raise ValueError(
            "rows_only=True, but no param is read only by row numbers, as an Embedding's table is. A table that is "
            "also used whole, as in a tied output layer, has a gradient in every row. Leave out rows_only."
        )
    return found


def _lookups(grad: Tensor) -> list[tuple[Tensor, Tensor]]:
    """The numbers and the gradient's rows of each lookup. None at all, if the gradient has any other term."""
    op, terms = elementwise(grad)
    if isinstance(op, S.Add):
        parts = list(map(_lookups, terms))
        return [lookup for part in parts for lookup in part] if all(parts) else []
    found = added_rows(grad)
    return [found] if found else []


class ReadRows:
    """The rows of `table` that a batch has read, each as often as it was read."""

    def __init__(self, table: Shared, grad: Tensor, lookups: Sequence[tuple[Tensor, Tensor]]) -> None:
        self._table, self._grad = table, grad
        self._numbers = T.concatenate([numbers.flatten() for numbers, _ in lookups])
        self._terms = T.concatenate([rows.reshape((-1, *list(table.shape)[1:])) for _, rows in lookups])
        # Of the places that hold one number, one stands for all.
        places = T.arange(self._numbers.shape[0], dtype="int32")
        self._chosen = T.zeros(table.shape[:1], "int32")[self._numbers].set(places)[self._numbers]
        self._is_chosen = T.shape_padright(T.eq(self._chosen, places), table.ndim - 1)

    def changed(self, change: Change, grad: Tensor, state: Mapping[str, Tensor]) -> tuple[Tensor, dict[str, Tensor]]:
        """What change(table, grad, state) gives in these rows. In the others, the delta is zero and the state stays."""
        if grad is self._grad:  # so that the whole gradient is never made
            own_grad = T.zeros_like(self._terms)[self._chosen].inc(self._terms)[self._chosen]
        else:
            own_grad = grad[self._numbers]
        shape = self._table.get_value(borrow=True).shape
        own_state = {name: slot[self._numbers] for name, slot in state.items() if slot.type.shape == shape}
        own_rows = self._table[self._numbers]
        delta, values = change(own_rows, own_grad, {**state, **own_state})
        operands = [own_rows, own_grad, *own_state.values()]
        if len(own_state) < len(state) or not _is_elementwise(operands, [delta, *values.values()]):
            raise ValueError(
                f"With rows_only=True, each entry of {self._table.name} must be updated by itself, but this "
                "optimizer's rule, or max_norm, combines several. Leave out one of the two."
            )
        once = T.switch(self._is_chosen, delta, T.zeros((), delta.dtype))
        new_state = {name: slot[self._numbers].set(values[name]) for name, slot in state.items()}
        return T.zeros_like(self._table)[self._numbers].inc(once), new_state


def _is_elementwise(operands: Sequence[Tensor], results: Sequence[Tensor]) -> bool:
    reached = set(operands)
    for node in toposort(results, blockers=operands):
        if reached.intersection(node.inputs):
            if not isinstance(node.op, Elemwise):
                return False
            reached.update(node.outputs)
    return True
