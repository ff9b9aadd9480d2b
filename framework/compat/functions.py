"""`theano.function`: the engine's function, with the arguments and attributes that only Theano had."""

import copy
import time
import weakref
from contextlib import nullcontext
from functools import cached_property, partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import pytensor
from pytensor.compile import Out
from pytensor.graph.basic import Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.link.basic import Container

from framework import engine
from framework.compat.config import config
from framework.compat.graphs import as_pairs, clone
from framework.compat.modes import NanGuardMode, get_mode
from framework.compat.monitoring import MonitoredRunner, MonitorMode
from framework.compat.profiling import profile_of
from framework.compat.runner import TheanoRunner
from framework.engine import Shared, shared_in

_UNTIMED = nullcontext()
# The arrays that were given to `shared(borrow=True)`. A program that still holds one may change it between calls.
BORROWED: weakref.WeakKeyDictionary[Container, weakref.ref[np.ndarray]] = weakref.WeakKeyDictionary()


class In(pytensor.In):
    """An input with options. PyTensor takes a default value only as a shared variable, so this puts it in one."""

    def __init__(
        self, variable: Variable, name: str | None = None, value: Any = None, *rest: Any, **named: Any
    ) -> None:
        super().__init__(variable, name, None, *rest, **named)
        if value is not None and not isinstance(value, Shared):
            value = pytensor.shared(variable.type.filter(value, allow_downcast=self.allow_downcast))
        self.value = value


def Param(variable: Variable, default: Any = None, name: str | None = None, mutable: bool = False, **named: Any) -> In:
    return In(variable, name, default, mutable=mutable, **named)


class Function:
    """A compiled graph. It can be pickled and copied, and then compiles again."""

    def __init__(self, inputs: list[Any], outputs: Any, mode: Any, options: dict[str, Any]) -> None:
        self._inputs, self._outputs, self._mode, self._options = inputs, outputs, get_mode(mode), options
        self.name = options["name"]
        self.trust_input = False
        self.profile = profile_of(options.get("profile"), self.name)
        started = time.perf_counter()
        roots, cuts = _cut_at(inputs)
        checked = engine.prepare_function(
            roots,
            [] if outputs is None else outputs,
            options["updates"],
            options["givens"] + cuts,
            options["allow_input_downcast"],
            options["on_unused_input"],
            options["no_default_updates"],
        )
        runner: Any = TheanoRunner
        if isinstance(self._mode, MonitorMode):
            runner = partial(MonitoredRunner, self._mode, self.name)
        self._compiled = engine.Function(*checked, self.name, runner)
        read = [spec.value for spec in checked[0] if spec.shared and spec.update is None]
        self._borrowed = [(container.storage, BORROWED[container]) for container in read if container in BORROWED]
        if self.profile:
            self.profile.compile_time += time.perf_counter() - started

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        shares_memory = [(cell, array) for cell, array in self._borrowed if cell[0] is array()]
        with self.profile.timing_a_call() if self.profile else _UNTIMED:
            results = self._compiled(*args, **kwargs)
        for cell, array in shares_memory:  # in the place of the engine's copy
            if array() is not None:
                cell[0] = array()
        if isinstance(self._mode, NanGuardMode):
            updated = (variable.get_value(borrow=True) for variable, _ in self._options["updates"])
            given = [*args, *kwargs.values()]
            self._mode.check({"an input": given, "an output": _listed(results), "an update": updated})
        return results

    def __reduce__(self) -> tuple[Any, ...]:
        return Function, (self._inputs, self._outputs, self._mode, self._options)

    def __getitem__(self, key: Any) -> Any:
        return self._stored(key).get_value()

    def __setitem__(self, key: Any, value: Any) -> None:
        self._stored(key).set_value(value)

    def _stored(self, key: Any) -> Shared:
        if isinstance(key, Shared):
            return key
        for position, given in enumerate(self._inputs):
            if isinstance(given, In) and given.value is not None and key in (position, given.name, given.variable):
                return given.value
        raise TypeError(
            f"Unknown input or state: {key}. Only an input made with In(variable, value=...) holds a value."
        )

    def copy(
        self, share_memory: bool = False, swap: Any = None, delete_updates: bool = False, name: str | None = None
    ) -> "Function":
        """The same function, with other shared variables in the place of some, or without its updates."""
        swap, options = dict(as_pairs(swap)), self._options
        updates = [] if delete_updates else [(swap.get(old, old), new) for old, new in options["updates"]]
        givens = [(old, clone(new, swap)) for old, new in options["givens"]]
        changes = {"updates": updates, "givens": [*swap.items(), *givens], "name": name or self.name}
        if delete_updates:
            changes |= {"no_default_updates": True, "on_unused_input": "ignore"}
        return Function(self._inputs, self._outputs, self._mode, options | changes)

    def get_shared(self) -> list[Shared]:
        return shared_in(self._results)

    @property
    def _results(self) -> list[Variable]:
        return clone(_computed(self._outputs, self._options["updates"]), self._options["givens"])

    def free(self) -> None:
        """Theano kept intermediate results between calls; XLA does not."""

    @cached_property
    def maker(self) -> SimpleNamespace:
        """For programs that print or search `f.maker.fgraph`. It is the graph as written, not as compiled."""
        inputs = [given if isinstance(given, pytensor.In) else In(given) for given in self._inputs]
        results = self._results
        outputs = [Out(result) for result in results[: len(results) - len(self._options["updates"])]]
        graph = FunctionGraph(outputs=results, clone=True)
        return SimpleNamespace(fgraph=graph, mode=self._mode, inputs=inputs, outputs=outputs)


def debugprint(obj: Any, *rest: Any, **named: Any) -> Any:
    return pytensor.dprint(obj.maker.fgraph if isinstance(obj, Function) else obj, *rest, **named)


def _cut_at(inputs: list[Any]) -> tuple[list[Any], list[tuple[Variable, Variable]]]:
    """Theano took the middle of a graph as an input. PyTensor takes only roots, so a new root is given in its place."""
    roots, cuts = [], []
    for given in inputs:
        variable = given.variable if isinstance(given, pytensor.In) else given
        if getattr(variable, "owner", None):
            root = variable.type(variable.name)
            cuts.append((variable, root))
            if given is variable:
                given = root
            else:
                given = copy.copy(given)
                given.variable = root
        roots.append(given)
    return roots, cuts


def _listed(values: Any) -> list[Any]:
    """A function's outputs or results, which may be None, one, a list or a dict."""
    if isinstance(values, dict | list | tuple):
        return list(values.values() if isinstance(values, dict) else values)
    return [] if values is None else [values]


def _computed(outputs: Any, updates: list[tuple[Any, Any]]) -> list[Variable]:
    """All that a function computes: its outputs, then the new values of its updates."""
    plain = [output.variable if isinstance(output, Out) else output for output in _listed(outputs)]
    return [*plain, *(old.type.filter_variable(new) for old, new in updates)]


def _as_input(given: Any) -> Any:
    """`(variable, default)` and `(name, variable, default)` were short for `In`."""
    if not isinstance(given, list | tuple):
        return given
    name, variable, *default = given if isinstance(given[0], str) else (None, *given)
    variable, update = variable if isinstance(variable, list | tuple) else (variable, None)
    return In(variable, name, default[0] if default else None, update)


def _rebuilt(outputs: Any, updates: list[tuple[Any, Any]], givens: list[tuple[Any, Any]]) -> tuple[Any, Any]:
    """The outputs and updates, built again on givens that may have other types."""
    results, count = clone(_computed(outputs, updates), givens, strict=False), len(_listed(outputs))
    rebuilt, values = results[:count], results[count:]
    if isinstance(outputs, dict):
        rebuilt = dict(zip(outputs, rebuilt, strict=True))
    elif isinstance(outputs, Variable | Out):
        rebuilt = rebuilt[0]
    return rebuilt, [(old, new) for (old, _), new in zip(updates, values, strict=True)]


def function(
    inputs: Any,
    outputs: Any = None,
    mode: Any = None,
    updates: Any = None,
    givens: Any = None,
    no_default_updates: Any = False,
    accept_inplace: bool = False,
    name: str | None = None,
    rebuild_strict: bool = True,
    allow_input_downcast: bool | None = None,
    profile: Any = None,
    on_unused_input: str | None = None,
) -> Function:
    """Compile a graph, taking all of Theano's arguments."""
    if not isinstance(inputs, list | tuple):
        raise TypeError("Input variables of a Theano function should be contained in a list, even a single one.")
    if not rebuild_strict:
        outputs, updates, givens = *_rebuilt(outputs, as_pairs(updates), as_pairs(givens)), None
    options = {
        "updates": as_pairs(updates),
        "givens": as_pairs(givens),
        "no_default_updates": no_default_updates,
        "name": name,
        "profile": config.profile if profile is None else profile,
        "allow_input_downcast": allow_input_downcast,
        "on_unused_input": on_unused_input or config.on_unused_input,
    }
    return Function([_as_input(given) for given in inputs], outputs, mode or config.mode, options)
