"""Cells: layers that do one step of a recurrence."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import TypeAlias

import numpy as np
import pytensor.tensor as T

from framework._support.arguments import count
from framework.engine import Tensor, gru_step, lstm_step
from framework.initializers import orthogonal
from framework.layers.activations import ActivationLike, resolve
from framework.layers.core.layer import Layer
from framework.layers.core.tree import describe
from framework.layers.dense import GLOROT, Init
from framework.layers.inputs import sizes_agree

State = tuple[Tensor, ...]
StateLike: TypeAlias = Tensor | Sequence[Tensor] | None
ORTHOGONAL = orthogonal()


class Cell(Layer):
    """One step of a recurrence: `forward(x, state)` returns `(output, new_state)`. `Recurrent` runs it over time.

    Args:
        *sizes: For each tensor of the state, which is a tuple, its width or its shape without the batch axis.

    >>> from framework.layers import Dense, Recurrent
    >>> class Leaky(Cell):
    ...     def __init__(self, units):
    ...         super().__init__(units)
    ...         self.drive, self.feedback = Dense(units), Dense(units, bias=False)
    ...
    ...     def forward(self, x, state):
    ...         (h,) = state
    ...         h = 0.9 * h + 0.1 * T.tanh(self.drive(x) + self.feedback(h))
    ...         return h, (h,)
    >>> Recurrent(Leaky(8))(T.tensor3(shape=(None, None, 3))).type.shape
    (None, 8)
    """

    state_shapes: tuple[tuple[int, ...], ...] = ()

    def __init__(self, *sizes: int | Sequence[int]) -> None:
        shapes = [size if isinstance(size, Sequence) else (size,) for size in sizes]
        what = f"{type(self).__name__}: the size of a state"
        self.state_shapes = tuple(tuple(count(size, what) for size in shape) for shape in shapes)

    def initial_state(self, x: Tensor) -> State:
        """The state before the first step: zeros, unless a subclass overrides this method.

        Args:
            x: A tensor whose first size is the number of rows.

        Returns:
            A tuple with a tensor for each of `state_shapes`.
        """
        return tuple(T.zeros((x.shape[0], *shape), self.dtype) for shape in self.state_shapes)


class _Weighted(Cell):
    """A cell with input weights `W`, recurrent weights `U` and a bias `b`, each with one block of columns a gate."""

    _gates = 1

    def __init__(self, units: int, parts: int, **initial: Init) -> None:
        self.units = count(units, f"{type(self).__name__.removesuffix('Cell')}: units")
        super().__init__(*[self.units] * parts)
        self._initial = SimpleNamespace(**initial)

    def build(self, x: Tensor) -> None:
        """Make `W`, `U` and `b`.

        Args:
            x: The first step's input, whose last size is the number of rows of `W`.
        """
        self._input(x)
        width = self._gates * self.units
        self.W = self.add_param((x.type.shape[-1], width), self._initial.W)
        self.U = self.add_param((self.units, width), self._initial.U)
        self.b = self.add_param(width, self._initial.b)

    def _input(self, x: Tensor) -> Tensor:
        if x.ndim != 2:
            raise ValueError(
                f"{describe(self)} needs steps of the shape (batch, features), and so sequences of (batch, time, "
                f"features), but a step has the shape {x.type.shape}. Put an Embedding before token numbers, "
                "give an earlier recurrent layer return_sequences=True, or write x[..., None] for one feature a step."
            )
        return x.astype(self.dtype)

    def _state(self, state: StateLike) -> State:
        return checked_state(self, state, self.initial_state(T.vector()))


class RNNCell(_Weighted):
    """One step of a plain recurrent network: h = activation(x W + h U + b) (Elman, 1990).

    The state is `(h,)` and the output is h.

    Args:
        units: The width of the state and of the output.
        activation: A function of a tensor, the name of one in `framework.layers.activations`, or None for the identity.
        W: The initial input weights: a number, an array, an initializer, an existing variable or `tied(...)`.
        U: The initial recurrent weights, in any form that `W` takes.
        b: The initial bias, in any form that `W` takes.

    >>> output, (h,) = RNNCell(8)(T.matrix(shape=(None, 3)), (T.matrix(shape=(None, 8)),))
    >>> output.type.shape
    (None, 8)
    """

    def __init__(
        self, units: int, activation: ActivationLike = "tanh", *, W: Init = GLOROT, U: Init = ORTHOGONAL, b: Init = 0.0
    ) -> None:
        super().__init__(units, 1, W=W, U=U, b=b)
        self.activation = resolve(activation)

    def forward(self, x: Tensor, state: State) -> tuple[Tensor, State]:
        """Do one step.

        Args:
            x: (batch, features).
            state: `(h,)`, with h as (batch, units).

        Returns:
            The output h, and the new state `(h,)`.
        """
        h = self.activation(T.dot(self._input(x), self.W) + T.dot(self._state(state)[0], self.U) + self.b)
        return h, (h,)


class GRUCell(_Weighted):
    """A gated recurrent unit (Cho et al., 2014), with the reset after the product, as in PyTorch and Keras.

    The columns of `W`, `U` and `b` are in the order r, z, n. The state is `(h,)` and the output is h.

        r = sigmoid(x W_r + h U_r + b_r)
        z = sigmoid(x W_z + h U_z + b_z)
        n = tanh(x W_n + b_n + r * (h U_n + b_hidden))
        h = (1 - z) * n + z * h

    Args:
        units: The width of the state and of the output.
        W: The initial input weights: a number, an array, an initializer, an existing variable or `tied(...)`.
        U: The initial recurrent weights, in any form that `W` takes.
        b: The initial bias, in any form that `W` takes.
        b_hidden: The initial bias inside the reset gate's product, in any form that `W` takes.

    >>> output, (h,) = GRUCell(8)(T.matrix(shape=(None, 3)), (T.matrix(shape=(None, 8)),))
    >>> output.type.shape
    (None, 8)
    """

    _gates = 3

    def __init__(
        self, units: int, *, W: Init = GLOROT, U: Init = ORTHOGONAL, b: Init = 0.0, b_hidden: Init = 0.0
    ) -> None:
        super().__init__(units, 1, W=W, U=U, b=b, b_hidden=b_hidden)

    def build(self, x: Tensor) -> None:
        """Make `W`, `U`, `b` and `b_hidden`.

        Args:
            x: The first step's input, whose last size is the number of rows of `W`.
        """
        super().build(x)
        self.b_hidden = self.add_param(self.units, self._initial.b_hidden)

    def forward(self, x: Tensor, state: State) -> tuple[Tensor, State]:
        """Do one step.

        Args:
            x: (batch, features).
            state: `(h,)`, with h as (batch, units).

        Returns:
            The output h, and the new state `(h,)`.
        """
        return gru_step(self._input(x), self._state(state), step_weights(self))


def open_forget_gate(shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """An LSTM's bias: 1 for the forget gate, so that it starts out remembering, and 0 for the others."""
    return np.repeat([0.0, 1.0, 0.0, 0.0], shape[0] // 4)


class LSTMCell(_Weighted):
    """Long short-term memory (Hochreiter and Schmidhuber, 1997) with a forget gate, whose bias starts at 1.

    The columns of `W`, `U` and `b` are in the order i, f, g, o. The state is `(h, c)` and the output is h.

        i, f, g, o = split(x W + h U + b)
        c = sigmoid(f) * c + sigmoid(i) * tanh(g)
        h = sigmoid(o) * tanh(c)

    Args:
        units: The width of the state and of the output.
        W: The initial input weights: a number, an array, an initializer, an existing variable or `tied(...)`.
        U: The initial recurrent weights, in any form that `W` takes.
        b: The initial bias, in any form that `W` takes.

    >>> cell, x = LSTMCell(2), T.matrix(shape=(None, 3))
    >>> output, (h, c) = cell(x, cell.initial_state(x))
    >>> cell.b.get_value().tolist()
    [0.0, 0.0, 1.0, 1.0, 0.0, 0.0, 0.0, 0.0]
    """

    _gates = 4

    def __init__(self, units: int, *, W: Init = GLOROT, U: Init = ORTHOGONAL, b: Init = open_forget_gate) -> None:
        super().__init__(units, 2, W=W, U=U, b=b)

    def forward(self, x: Tensor, state: State) -> tuple[Tensor, State]:
        """Do one step.

        Args:
            x: (batch, features).
            state: `(h, c)`, each as (batch, units).

        Returns:
            The output h, and the new state `(h, c)`.
        """
        return lstm_step(self._input(x), self._state(state), step_weights(self))


def step_weights(cell: Cell) -> list[Tensor]:
    """The params of a GRU's or an LSTM's cell, in the order that the engine's steps take them."""
    names = ["W", "U", "b", "b_hidden"] if isinstance(cell, GRUCell) else ["W", "U", "b"]
    return [getattr(cell, name) for name in names]


def as_state(state: StateLike) -> State:
    return tuple(T.as_tensor(part) for part in (state if isinstance(state, list | tuple) else [state]))


def checked_state(layer: Layer, state: StateLike, like: State, what: str = "the state given") -> State:
    """`state` as a tuple with the dtypes and the sizes (but for the batch) of `like`."""
    parts = as_state(state)
    shapes, wanted = ([part.type.shape for part in each] for each in (parts, like))
    same_axes = [len(shape) for shape in shapes] == [len(shape) for shape in wanted]
    if not same_axes or not all(sizes_agree(a[1:], b[1:]) for a, b in zip(shapes, wanted, strict=True)):
        raise ValueError(
            f"{describe(layer)} has a state of {len(wanted)} tensor(s) with the shapes {wanted}, "
            f"but {what} has {len(shapes)}, with the shapes {shapes}."
        )
    checked = []
    for index, (part, other) in enumerate(zip(parts, like, strict=True)):
        if part.dtype.startswith("float") and not other.dtype.startswith("float"):
            raise TypeError(
                f"Part {index} of the state of {describe(layer)} starts as {other.dtype}, but in {what} it is "
                f"{part.dtype}, whose fractions would be cut off. Start it as a float, or cast it yourself."
            )
        sizes = (None, *other.type.shape[1:])[: other.ndim]
        known = all(size in (None, actual) for size, actual in zip(sizes, part.type.shape, strict=True))
        checked.append((part if known else T.specify_shape(part, sizes)).astype(other.dtype))
    return tuple(checked)
