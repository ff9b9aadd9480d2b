"""`function`: Theano's way to compile and call a graph."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

import jax
import numpy as np
from pytensor.compile import In, Out, UnusedInputError
from pytensor.compile.rebuild import construct_function_ins_and_outs
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import graph_inputs
from pytensor.graph.utils import MissingInputError

from framework.engine.run import memory
from framework.engine.run.runner import Runner, apply_updates
from framework.engine.types import Shared, Updates


class Function:
    """A compiled graph. Call it with a value for each input, by position or by name."""

    def __init__(self, inputs: list[In], outputs: Any, name: str | None) -> None:
        self.name = name
        self._inputs = [spec for spec in inputs if not spec.shared]
        self._defaults = [spec.value for spec in self._inputs]
        self._positions = {spec.name: i for i, spec in enumerate(self._inputs) if spec.name}
        self._ambiguous = {spec.name for i, spec in enumerate(self._inputs) if self._positions.get(spec.name, i) != i}
        self._keys = list(outputs) if isinstance(outputs, dict) else None
        self._single, self._none = isinstance(outputs, Variable), outputs is None
        self._outputs = [outputs] if self._single else list(outputs.values() if self._keys else outputs or [])
        self._carried = [i for i, spec in enumerate(self._inputs) if spec.update is not None]
        updated = [spec for spec in inputs if spec.shared and spec.update is not None]
        self._updated = [spec.variable for spec in updated]
        self._results = [*self._outputs, *(self._inputs[i].update for i in self._carried), *(s.update for s in updated)]
        self._runner = Runner([spec.variable for spec in self._inputs], self._results)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        results = self._runner(self._arguments(args, kwargs))
        count = len(self._outputs) + len(self._carried)
        arrays = [
            np.array(result) if isinstance(result, jax.Array | np.generic) else result for result in results[:count]
        ]
        apply_updates(self._updated, results[count:])
        outputs = arrays[: len(self._outputs)]
        for position, value in zip(self._carried, arrays[len(outputs) :], strict=True):
            if isinstance(self._defaults[position], Shared):
                memory.write([self._defaults[position]], [value])
            else:
                self._defaults[position] = value
        if self._keys is not None:
            return dict(zip(self._keys, outputs, strict=True))
        return None if self._none else outputs[0] if self._single else outputs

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

    `outputs` is a variable, a list or a dict of them, or None, and a call returns the same of writable NumPy arrays.
    `updates` pairs shared variables with their next values, all computed from the values before the call. `givens`
    pairs variables with what replaces them. A call that raises changes nothing.

    >>> import pytensor, pytensor.tensor as T
    >>> total, x = pytensor.shared(0.0), T.dvector("x")
    >>> add = function([x], x.max(), updates=[(total, total + x.sum())])
    >>> float(add([1, 2])), float(add(x=[4])), float(total.get_value())
    (2.0, 4.0, 7.0)
    """
    if on_unused_input not in ("raise", "warn", "ignore"):
        raise ValueError(f"on_unused_input is 'raise', 'warn' or 'ignore', not {on_unused_input!r}.")
    keys = list(outputs) if isinstance(outputs, Mapping) else None
    wanted = outputs if keys is None else list(outputs.values())
    wanted = [_plain(output) for output in wanted] if isinstance(wanted, list | tuple) else _plain(wanted)
    specs, cloned = construct_function_ins_and_outs(
        inputs,
        wanted,
        updates=_pairs(updates),
        givens=_pairs(givens),
        no_default_updates=no_default_updates,
        allow_input_downcast=allow_input_downcast,
    )
    shaped = None if outputs is None else cloned if keys is None else dict(zip(keys, cloned, strict=True))
    compiled = Function(specs, shaped, name)
    _check_inputs([spec.variable for spec in specs if not spec.shared], compiled._results, on_unused_input)
    return compiled


def _plain(output: Any) -> Any:
    return output.variable if isinstance(output, Out) else output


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
            warnings.warn(message, stacklevel=3)
