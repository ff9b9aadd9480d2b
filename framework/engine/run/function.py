"""`function`: Theano's way to compile and call a graph."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal

from pytensor.compile import In, Out, UnusedInputError
from pytensor.compile.rebuild import construct_function_ins_and_outs
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import graph_inputs
from pytensor.graph.utils import MissingInputError

from framework._support.notices import warn
from framework.engine.run import memory
from framework.engine.run.runner import Runner
from framework.engine.types import Shared, Updates
from framework.errors import HousekeepingWarning


class Function:
    """A compiled graph. Call it with a value for each input, by position or by name."""

    def __init__(
        self,
        inputs: list[In],
        outputs: list[Variable],
        arrange: Callable[..., Any],
        name: str | None,
        runner: Callable[..., Runner] = Runner,
    ) -> None:
        self.name, self._arrange = name, arrange
        self._inputs = [spec for spec in inputs if not spec.shared]
        self._defaults = [spec.value for spec in self._inputs]
        self._positions = {spec.name: i for i, spec in enumerate(self._inputs) if spec.name}
        self._ambiguous = {spec.name for i, spec in enumerate(self._inputs) if self._positions.get(spec.name, i) != i}
        # An input with an update carries its new value to the next call, as its default.
        self._carried = {i: spec.update for i, spec in enumerate(self._inputs) if spec.update is not None}
        updates = {spec.variable: spec.update for spec in inputs if spec.shared and spec.update is not None}
        self._runner = runner([spec.variable for spec in self._inputs], [*self._carried.values(), *outputs], updates)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        results = self._runner(self._arguments(args, kwargs))
        for position, value in zip(self._carried, results, strict=False):
            if isinstance(self._defaults[position], Shared):
                memory.write([self._defaults[position]], [value])
            else:
                self._defaults[position] = value
        return self._arrange(results[len(self._carried) :])

    def _arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        title = self.name or "the function"
        if len(args) > len(self._inputs):
            raise TypeError(f"Too many arguments: {title} takes {len(self._inputs)} and was given {len(args)}.")
        given = dict(enumerate(args))
        for name, value in kwargs.items():
            if name not in self._positions or name in self._ambiguous:
                raise TypeError(f"Unknown or ambiguous input {name!r}: {title} has the inputs {list(self._positions)}.")
            if self._positions[name] in given:
                raise TypeError(f"Multiple values for the input {name!r} of {title}.")
            given[self._positions[name]] = value
        values = []
        for position, (spec, default) in enumerate(zip(self._inputs, self._defaults, strict=True)):
            if position not in given and default is None:
                raise TypeError(f"Missing required input: {spec.variable} (at index {position}) of {title}.")
            value = given.get(position, default.get_value(borrow=True) if isinstance(default, Shared) else default)
            try:
                value = spec.variable.type.filter(value, strict=spec.strict, allow_downcast=spec.allow_downcast)
            except (TypeError, ValueError) as error:
                kind = TypeError if isinstance(error, TypeError) else ValueError
                raise kind(f"Bad input argument {spec.variable} (at index {position}) of {title}: {error}") from None
            values.append(value)
        return values


def function(
    inputs: Sequence[Variable | In],
    outputs: Any = None,
    *,
    updates: Updates | None = None,
    givens: Mapping[Variable, Any] | Iterable[tuple[Variable, Any]] | None = None,
    allow_input_downcast: bool | None = None,
    on_unused_input: Literal["raise", "warn", "ignore"] = "raise",
    no_default_updates: bool | list[Shared] = False,
    name: str | None = None,
) -> Function:
    """Compile a graph for XLA, with the call semantics of `theano.function`.

    A call returns writable NumPy arrays, in the form of `outputs`. A call that raises changes nothing.

    Args:
        inputs: The variables that the function takes, or `pytensor.In` objects with their options.
        outputs: A variable, a list or a dict of them, or None.
        updates: Shared variables with their next values, all computed from the values before the call.
        givens: Variables with what replaces them in the graph.
        allow_input_downcast: Whether an argument may lose precision. By default only a Python float may.
        on_unused_input: Whether an input that no result needs is an error, a warning or allowed.
        no_default_updates: True, or a list of shared variables, to leave out their `default_update`.
        name: What errors call the function.

    >>> import pytensor, pytensor.tensor as T
    >>> total, x = pytensor.shared(0.0), T.dvector("x")
    >>> add = function([x], x.max(), updates=[(total, total + x.sum())])
    >>> float(add([1, 2])), float(add(x=[4])), float(total.get_value())
    (2.0, 4.0, 7.0)
    """
    checked = prepare_function(
        inputs, outputs, updates, givens, allow_input_downcast, on_unused_input, no_default_updates
    )
    return Function(*checked, name)


def prepare_function(
    inputs: Sequence[Variable | In],
    outputs: Any,
    updates: Updates | None,
    givens: Any,
    allow_input_downcast: bool | None,
    on_unused_input: str,
    no_default_updates: bool | list[Shared],
) -> tuple[list[In], list[Variable], Callable[..., Any]]:
    """The first three arguments of a `Function`, from those of `function`."""
    if on_unused_input not in ("raise", "warn", "ignore"):
        raise ValueError(f"on_unused_input is 'raise', 'warn' or 'ignore', not {on_unused_input!r}.")
    listed, arrange = _listed(outputs)
    specs, cloned = construct_function_ins_and_outs(
        inputs,
        [output.variable if isinstance(output, Out) else output for output in listed],
        updates=_pairs(updates),
        givens=_pairs(givens),
        no_default_updates=no_default_updates,
        allow_input_downcast=allow_input_downcast,
    )
    results = [*cloned, *(spec.update for spec in specs if spec.update is not None)]
    _check_inputs([spec.variable for spec in specs if not spec.shared], results, on_unused_input)
    return specs, cloned, arrange


def _listed(outputs: Any) -> tuple[list[Any], Callable[[list[Any]], Any]]:
    """The outputs as a list, and how to give a list of their values the form that they had."""
    if outputs is None:
        return [], lambda values: None
    if isinstance(outputs, Mapping):
        keys = list(outputs)
        return list(outputs.values()), lambda values: dict(zip(keys, values, strict=True))
    if isinstance(outputs, list | tuple):
        return list(outputs), list
    return [outputs], lambda values: values[0]


def _pairs(pairs: Any) -> list[Any]:
    return list(pairs.items() if isinstance(pairs, Mapping) else pairs or [])


def _check_inputs(inputs: list[Variable], results: list[Variable], on_unused_input: str) -> None:
    used = list(graph_inputs(results, blockers=inputs))
    for variable in used:
        if variable not in inputs and not isinstance(variable, Shared | Constant):
            raise MissingInputError(
                f"The graph needs {variable}: add it to the inputs or to givens.", variable=variable
            )
    for position, variable in enumerate(inputs):
        if variable not in used and on_unused_input != "ignore":
            message = (
                f"The input {variable} (at index {position}) is not used. Pass on_unused_input='ignore' to allow it."
            )
            if on_unused_input == "raise":
                raise UnusedInputError(message)
            warn(message, HousekeepingWarning)
