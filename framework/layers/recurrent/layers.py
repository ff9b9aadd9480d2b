"""Recurrent layers: a cell run over the time axis of (batch, time, features)."""

import copy
from collections.abc import Sequence

import pytensor.tensor as T

from framework.engine import Shared, Tensor, gated, item_of, recur
from framework.layers.activations import ActivationLike
from framework.layers.cache import Cache, CannotCacheError, real_in
from framework.layers.core.layer import Layer, derived
from framework.layers.core.tree import describe
from framework.layers.core.variables import Tie
from framework.layers.dense import GLOROT, Init
from framework.layers.inputs import real_steps, require_shape
from framework.layers.recurrent import cells
from framework.layers.recurrent.cells import ORTHOGONAL, Cell, State, StateLike, as_state, checked_state

# By exact type: a subclass may compute something else.
_ENGINE_KINDS: dict[type, str] = {cells.LSTMCell: "lstm", cells.GRUCell: "gru"}


class Recurrent(Layer):
    """Run a cell over the time axis of a sequence.

    Args:
        cell: The `Cell` that does one step.
        return_sequences: Whether to return the output at every step, in place of each row's last real output.
        return_state: Whether to return `(output, *final_state)`, in place of the output alone.
        reverse: Whether to read from the last step to the first. Outputs stay aligned with their inputs.

    >>> Recurrent(cells.GRUCell(8), return_sequences=True)(T.tensor3(shape=(None, 5, 3))).type.shape
    (None, 5, 8)
    """

    causal = derived(lambda self: self.return_sequences and not (self.reverse or self.return_state))

    def __init__(
        self, cell: Cell, *, return_sequences: bool = False, return_state: bool = False, reverse: bool = False
    ) -> None:
        if not isinstance(cell, Cell):
            raise TypeError(f"Recurrent takes an instance of Cell, such as LSTMCell(64), not {cell!r}.")
        self.cell = cell
        self.return_sequences, self.return_state, self.reverse = return_sequences, return_state, reverse

    def forward(
        self,
        x: Tensor,
        mask: Tensor | None = None,
        *,
        initial_state: StateLike = None,
        context: Sequence[Tensor] = (),
        cache: Cache | None = None,
    ) -> Tensor | tuple[Tensor, ...]:
        """Read the sequence, step by step.

        Args:
            x: (batch, time, features).
            mask: (batch, time). Where it is 0, the state is held and the output is 0.
            initial_state: A tuple with a tensor for each part of the state, or the tensor alone where there is one. By
                default it is the cell's `initial_state(x)`.
            context: Tensors that every step gets whole, as in `cell(x, state, *context)`.
            cache: Carries the state from each piece of a sequence to the next.

        Returns:
            Each row's last real output, or with `return_sequences` all outputs as (batch, time, ...). With
            `return_state`, the tuple `(output, *final_state)`.
        """
        require_shape(self, x, x.ndim >= 2, "sequences (batch, time, features)")
        context = context if isinstance(context, list | tuple) else [context]
        state, mask = self._start(x, initial_state), real_in(mask, cache)
        if cache is not None:
            if self.reverse:
                raise CannotCacheError(f"{describe(self)} reads backwards, so it cannot go on from a cache.")
            state = cache.read(self, state)
        xs = x.swapaxes(0, 1)
        real = None if mask is None else real_steps(self, mask, x).T

        def step(item: Tensor, old: State) -> tuple[Tensor, State]:
            result = self.cell(item, old, *context)
            if not (isinstance(result, tuple | list) and len(result) == 2 and isinstance(result[0], T.TensorVariable)):
                raise TypeError(f"{describe(self.cell)}.forward must return (output, state), as in: return h, (h,).")
            return result[0], checked_state(self.cell, result[1], old, "the state that it returns")

        if kind := _ENGINE_KINDS.get(type(self.cell)):
            step(item_of(xs), state)  # builds the cell and checks its input
            weights = cells.step_weights(self.cell)
            outputs, last, final = gated(kind, xs.astype(self.dtype), real, state, weights, reverse=self.reverse)
        else:
            outputs, last, final = recur(step, xs, real, state, reverse=self.reverse)
        if cache is not None:
            cache.write(self, final)
        output = outputs.swapaxes(0, 1) if self.return_sequences else last
        return (output, *final) if self.return_state else output

    def _start(self, x: Tensor, given: StateLike) -> State:
        state = as_state(self.cell.initial_state(x))
        if given is not None:
            state = checked_state(self, given, state, "initial_state") if state else as_state(given)
        if not state:
            raise ValueError(
                f"{describe(self.cell)} has no state. Give its sizes, as in super().__init__(units), "
                "or override initial_state(x), or call the layer with initial_state=."
            )
        return tuple(_for_each_row(part, x) for part in state)


def _for_each_row(part: Tensor, x: Tensor) -> Tensor:
    """A state that is known to have one row, such as a learned one, serves every row of `x`."""
    if part.type.broadcastable[:1] == (True,):
        return T.broadcast_to(part, (x.shape[0], *part.shape[1:]))
    return T.specify_shape(part, (x.shape[0], *[None] * (part.ndim - 1))) if part.ndim else part


class RNN(Recurrent):
    """A plain recurrent layer, h = activation(x W + h U + b): `Recurrent` over an `RNNCell`.

    Args:
        units: The width of the state and of the output.
        activation: A function of a tensor, the name of one in `framework.layers.activations`, or None for the identity.
        return_sequences: Whether to return the output at every step, in place of each row's last real output.
        return_state: Whether to return `(output, *final_state)`, in place of the output alone.
        reverse: Whether to read from the last step to the first. Outputs stay aligned with their inputs.
        W: The initial input weights: a number, an array, an initializer, an existing variable or `tied(...)`.
        U: The initial recurrent weights, in any form that `W` takes.
        b: The initial bias, in any form that `W` takes.

    >>> RNN(8)(T.tensor3(shape=(None, 5, 3))).type.shape
    (None, 8)
    """

    def __init__(
        self,
        units: int,
        activation: ActivationLike = "tanh",
        *,
        return_sequences: bool = False,
        return_state: bool = False,
        reverse: bool = False,
        W: Init = GLOROT,
        U: Init = ORTHOGONAL,
        b: Init = 0.0,
    ) -> None:
        cell = cells.RNNCell(units, activation, W=W, U=U, b=b)
        super().__init__(cell, return_sequences=return_sequences, return_state=return_state, reverse=reverse)


class GRU(Recurrent):
    """A layer of gated recurrent units: `Recurrent` over a `GRUCell`, whose docstring has the formulas.

    Args:
        units: The width of the state and of the output.
        return_sequences: Whether to return the output at every step, in place of each row's last real output.
        return_state: Whether to return `(output, *final_state)`, in place of the output alone.
        reverse: Whether to read from the last step to the first. Outputs stay aligned with their inputs.
        W: The initial input weights: a number, an array, an initializer, an existing variable or `tied(...)`.
        U: The initial recurrent weights, in any form that `W` takes.
        b: The initial bias, in any form that `W` takes.
        b_hidden: The initial bias inside the reset gate's product, in any form that `W` takes.

    >>> GRU(8, return_sequences=True)(T.tensor3(shape=(None, 5, 3))).type.shape
    (None, 5, 8)
    """

    def __init__(
        self,
        units: int,
        *,
        return_sequences: bool = False,
        return_state: bool = False,
        reverse: bool = False,
        W: Init = GLOROT,
        U: Init = ORTHOGONAL,
        b: Init = 0.0,
        b_hidden: Init = 0.0,
    ) -> None:
        cell = cells.GRUCell(units, W=W, U=U, b=b, b_hidden=b_hidden)
        super().__init__(cell, return_sequences=return_sequences, return_state=return_state, reverse=reverse)


class LSTM(Recurrent):
    """A long short-term memory layer: `Recurrent` over an `LSTMCell`, whose docstring has the formulas.

    Args:
        units: The width of the state and of the output.
        return_sequences: Whether to return the output at every step, in place of each row's last real output.
        return_state: Whether to return `(output, *final_state)`, in place of the output alone.
        reverse: Whether to read from the last step to the first. Outputs stay aligned with their inputs.
        W: The initial input weights: a number, an array, an initializer, an existing variable or `tied(...)`.
        U: The initial recurrent weights, in any form that `W` takes.
        b: The initial bias, in any form that `W` takes. By default it is 1 for the forget gate and 0 for the others.

    >>> output, h, c = LSTM(8, return_state=True)(T.tensor3(shape=(None, None, 3)))
    >>> output.type.shape, c.type.shape
    ((None, 8), (None, 8))
    """

    def __init__(
        self,
        units: int,
        *,
        return_sequences: bool = False,
        return_state: bool = False,
        reverse: bool = False,
        W: Init = GLOROT,
        U: Init = ORTHOGONAL,
        b: Init = cells.open_forget_gate,
    ) -> None:
        cell = cells.LSTMCell(units, W=W, U=U, b=b)
        super().__init__(cell, return_sequences=return_sequences, return_state=return_state, reverse=reverse)


class Bidirectional(Layer):
    """Read a sequence in both directions, and join the outputs along the last axis (Schuster and Paliwal, 1997).

    Args:
        forwards: A recurrent layer that reads from the first step to the last.
        backwards: A recurrent layer with `reverse=True`. By default it is a reversed copy of `forwards`, with weights
            of its own.

    >>> Bidirectional(GRU(8))(T.tensor3(shape=(None, None, 3))).type.shape
    (None, 16)
    """

    def __init__(self, forwards: Recurrent, backwards: Recurrent | None = None) -> None:
        if not (isinstance(forwards, Recurrent) and isinstance(backwards, Recurrent | None)):
            raise TypeError(f"Bidirectional takes recurrent layers, such as LSTM(64), not {forwards!r}, {backwards!r}.")
        backwards = _reversed_copy(forwards) if backwards is None else backwards
        if forwards.reverse or not backwards.reverse:
            raise ValueError("Bidirectional needs reverse=False in its first layer and reverse=True in its second.")
        if (forwards.return_sequences, forwards.return_state) != (backwards.return_sequences, backwards.return_state):
            raise ValueError("Bidirectional needs the same return_sequences and return_state in both of its layers.")
        self.forwards, self.backwards = forwards, backwards

    def forward(
        self, x: Tensor, mask: Tensor | None = None, *, initial_state: StateLike = None, context: Sequence[Tensor] = ()
    ) -> Tensor | tuple[Tensor, ...]:
        """Read the sequence with both layers.

        Args:
            x: (batch, time, features).
            mask: (batch, time). Where it is 0, the state is held and the output is 0.
            initial_state: The state of `forwards` followed by that of `backwards`, in one tuple.
            context: Tensors that every step gets whole, as in `cell(x, state, *context)`.

        Returns:
            The joined outputs. With `return_state`, a tuple of them, the final state of `forwards` and that of
            `backwards`.
        """
        starts: tuple[State | None, State | None] = (None, None)
        if initial_state is not None:
            parts = as_state(initial_state)
            count = len(as_state(self.forwards.cell.initial_state(x))) or len(parts) // 2
            starts = parts[:count], parts[count:]
        ahead = self.forwards(x, mask, initial_state=starts[0], context=context)
        back = self.backwards(x, mask, initial_state=starts[1], context=context)
        if self.forwards.return_state:
            return (T.concatenate([ahead[0], back[0]], axis=-1), *ahead[1:], *back[1:])
        return T.concatenate([ahead, back], axis=-1)


def _reversed_copy(layer: Recurrent) -> Recurrent:
    copies: dict[int, object] = {}
    twin = copy.deepcopy(layer, copies)
    if any(isinstance(item, Shared | Tie) for item in copies.values()):
        raise ValueError(
            f"Bidirectional cannot copy {describe(layer)}, which has or is tied to weights already. "
            "Give the second layer yourself, as in Bidirectional(LSTM(64), LSTM(64, reverse=True))."
        )
    twin.reverse = True
    return twin
