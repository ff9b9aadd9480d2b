"""When what was made by tracing a model must be made again.

The rule: trace again after any edit to what the model's layers hold or its code reads, and after anything else has
traced the model for the first time. Another shape of input is no first time. Programs are found by their graph's
fingerprint, so if the graph is the same, nothing is compiled.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NoReturn

import numpy as np

from framework.engine import BUILDING, Shared, float_type
from framework.layers.core.freezing import frozen_variables
from framework.layers.core.snapshot import Changing, Snapshot
from framework.layers.core.tree import CONTAINERS, Node, attributes, contents, core_of, is_member, layers_in, params_in

# While a model is traced: each layer whose attributes are read, and each value that is read, by id.
reads: ContextVar[dict[int, Any] | None] = ContextVar("reads", default=None)
_traced: ContextVar["Traced"] = ContextVar("traced")


def is_tracing() -> bool:
    """Whether a model's code is running now to make a program, into which any number that it reads is compiled."""
    return reads.get() is not None


def note_read(value: Any) -> None:
    """Have an edit to `value`, or to what it reads if it is a function, outdate what is being traced."""
    if (so_far := reads.get()) is not None:
        so_far[id(value)] = value


@contextmanager
def not_following() -> Iterator[None]:
    """For code that runs once, such as `build`. What it reads is meant to be read then, and never again."""
    token = reads.set(None)
    try:
        yield
    finally:
        reads.reset(token)


def value_read(variable: Shared, value: Any) -> Any:
    """What `variable.get_value()` gives a user's code, which is about to compile it in."""
    if not is_tracing():
        return value
    traced = _traced.get()
    if variable in params_in(traced.model).values() and variable not in frozen_variables(traced.model):
        return _ShapeOnly(variable, value)
    traced.values_read.add(variable)
    note_read(_ValueOf(variable))
    return value


def note_updates(variables: Iterable[Shared]) -> None:
    """Say that the program which is being traced changes these variables, so their values must not be compiled in."""
    if is_tracing():
        _traced.get().updated.update(variables)


def _would_be_stale(variable: Shared) -> str:
    return (
        f"{variable} changes in training, but its get_value() would be compiled in as it is now. Compute with the "
        "variable itself, or with pytensor.gradient.disconnected_grad(variable) to keep gradients from it."
    )


class _ValueOf(Changing):
    def __init__(self, variable: Shared) -> None:
        self.variable = variable

    def __array__(self, *args: Any, **kwargs: Any) -> np.ndarray:
        return np.asarray(self.variable.get_value(borrow=True))


class _ShapeOnly(np.lib.mixins.NDArrayOperatorsMixin):
    """Stands for the value of a param. Theano's users ask that for its shape, which training never changes."""

    def __init__(self, param: Shared, value: np.ndarray) -> None:
        self._param = param
        self.shape, self.ndim, self.size, self.dtype = value.shape, value.ndim, value.size, value.dtype

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return _would_be_stale(self._param)  # PyTensor quotes what it cannot turn into a tensor

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError(_would_be_stale(self._param))

    __array__ = __array_ufunc__ = __getattr__ = __getitem__ = __bool__ = __float__ = __int__ = _refuse


class Traced:
    """Knows whether something that is made inside `tracing` still stands for the model."""

    def __init__(self, model: Node) -> None:
        self.model = model
        self.values_read: set[Shared] = set()  # by a user's `get_value()`
        self.updated: set[Shared] = set()
        self.may_read_types = False  # whether a user's code may have asked for a size as `x.type.shape` gives it
        self._traces = core_of(model).traces
        self._revision: int | None = None

    def is_current(self) -> bool:
        traces = self._traces
        if (snapshot := traces.snapshot) and not snapshot.is_current():
            with BUILDING:  # the edit may be another thread's tracing, which then takes a new snapshot
                if traces.snapshot and not traces.snapshot.is_current():
                    traces.outdate()
        return self._revision == traces.revision

    @contextmanager
    def tracing(self, *, is_first: bool) -> Iterator[None]:
        """What `forward` itself assigns in here, such as a tensor kept for inspection, is no edit.

        A trace that `is_first` of its kind may see a change that no snapshot can, such as one in a file. So all others
        are repeated after it.
        """
        traces = self._traces
        with float_type(core_of(self.model).origin.dtype):
            self.is_current()  # takes note of any edit so far
            if is_first:
                outdate(self.model)
            values_read = traces.reads
            reads_token, traced_token = reads.set(values_read), _traced.set(self)
            try:
                yield
            finally:
                reads.reset(reads_token)
                _traced.reset(traced_token)
            # One call of a program makes many steps, between which nothing can be traced again.
            for variable in self.values_read & self.updated:
                raise TypeError(_would_be_stale(variable))
            traces.reads, traces.snapshot = values_read, _snapshot(self.model, list(values_read.values()))
            self.may_read_types = "type" in traces.snapshot.names
            self._revision = traces.revision


def outdate(model: Node) -> None:
    """Have everything that was made from this model, or from a model inside it, traced again before its next use."""
    with BUILDING:
        for layer in layers_in(model).values():
            core_of(layer).traces.outdate()


def _snapshot(model: Node, values_read: list[Any]) -> Snapshot:
    """The tree's structure, and in depth only what was read: a log or a vocabulary costs nothing until it is used."""
    structure: list[Any] = []
    for layer in [*layers_in(model).values(), *(value for value in values_read if isinstance(value, Node))]:
        structure += [attributes(layer), core_of(layer).params, core_of(layer).freezes, core_of(layer).switches]
        containers = [value for _, value in contents(layer) if isinstance(value, CONTAINERS)]
        structure += [box for box in containers if any(map(is_member, box.values() if isinstance(box, dict) else box))]
    return Snapshot(structure, values_read, stop_at=Node)
