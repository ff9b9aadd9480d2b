"""A pass: one walk through a model's `forward`, which gathers what its layers update and report."""

import inspect
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

import pytensor
import pytensor.tensor as T
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import graph_inputs

from framework.engine.compile.shapes import ShapeProbe
from framework.engine.ops.noise import advance
from framework.engine.types import Shared, Tensor
from framework.layers.core.freezing import frozen_variables, is_frozen
from framework.layers.core.tree import Node, describe, join, layers_in, own_variables
from framework.layers.core.variables import adopt

current: ContextVar["Pass | None"] = ContextVar("current", default=None)
_in_loop = ContextVar("in_loop", default=False)


@dataclass(frozen=True)
class Record:
    """What a pass gave: the `output`, the `updates` to pass to `function`, and the layers' `stats` by path."""

    output: Any
    updates: list[tuple[Shared, Tensor]]
    stats: Mapping[str, Tensor]


@contextmanager
def loop_body() -> Iterator[None]:
    """Mark the graph of one step of a loop, in which updates, stats and noise cannot be had."""
    token = _in_loop.set(True)
    try:
        yield
    finally:
        _in_loop.reset(token)


def in_loop() -> bool:
    frame = inspect.currentframe()
    while frame is not None and frame.f_globals.get("__name__") != "pytensor.scan.basic":
        frame = frame.f_back
    return frame is not None or _in_loop.get()


def refuse_in_loop(layer: Node, action: str) -> None:
    if in_loop():
        raise _loop_error(f"{describe(layer)} {action} inside the body of a scan or a recurrence")


def _loop_error(problem: str) -> ValueError:
    return ValueError(
        f"{problem}, where it would happen once instead of at each step. "
        "Do it outside: draw noise for all steps first and pass it in as a sequence, and return what changes."
    )


def tensors(value: Any) -> list[Variable]:
    """The variables in a nest of lists, tuples and dicts."""
    if isinstance(value, list | tuple | dict):
        return [found for item in (value.values() if isinstance(value, dict) else value) for found in tensors(item)]
    return [value] if isinstance(value, Variable) else []


def map_tensors(function: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, dict):
        return {key: map_tensors(function, item) for key, item in value.items()} if tensors(value) else value
    if isinstance(value, list | tuple) and tensors(value):
        items = [map_tensors(function, item) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    return function(value) if isinstance(value, Tensor) else value


class Pass:
    """`training` is None for a layer called outside a model, whose own flag then holds. Only a `learning` pass draws
    from the training noise, so that validating and predicting do not change a run."""

    def __init__(self, root: Node, training: bool | None, learning: bool) -> None:
        self.root, self.training, self.learning = root, training, learning
        self.updates: dict[Shared, Tensor] = {}
        self.draws: Counter[Shared] = Counter()
        self.outputs: dict[str, list[Any]] = defaultdict(list)
        self.frozen: set[Shared] = set()
        self.probe = ShapeProbe()
        self._stats: dict[str, list[Tensor]] = defaultdict(list)
        self._paths: dict[int, str] = {}
        self._layers: list[Node] = []
        self._settled: set[Variable] = set()
        self._views: list[dict[Shared, Tensor]] = [{}]

    @contextmanager
    def active(self, float_type: str) -> Iterator[None]:
        token = current.set(self)
        try:
            self.survey()
            with pytensor.config.change_flags(floatX=float_type):
                yield
        finally:
            current.reset(token)
            for layer in self._layers:
                layer.updates, layer.stats, layer.frozen = [], {}, False
                if self.training is not None:
                    layer.training = False

    def survey(self) -> None:
        """Find the layers, including any that have been made since the last look."""
        for path, layer in adopt(self.root).items():
            if id(layer) not in self._paths:
                self._paths[id(layer)] = path
                self.prepare(layer)

    def prepare(self, layer: Node) -> None:
        self._layers.append(layer)
        layer.updates, layer.stats, layer.frozen = [], {}, bool(self.frozen) and is_frozen(layer, self.frozen)
        if self.training is not None:
            layer.training = self.training

    def path(self, layer: Node) -> str | None:
        """None for a layer that the root does not hold."""
        if id(layer) not in self._paths:
            self.survey()
        return self._paths.get(id(layer))

    def layer_at(self, path: str) -> Node | None:
        self.survey()
        return next((layer for layer in self._layers if self._paths.get(id(layer)) == path), None)

    def require_held(self, layer: Node, what: str) -> None:
        if self.path(layer) is None:
            raise ValueError(
                f"{type(self.root).__name__} uses a {type(layer).__name__} that it does not hold, so its {what} would "
                "be neither trained nor saved. Make it in __init__ and keep it in an attribute, a list or a dict."
            )

    def call(self, layer: Node, body: Callable[[], Any], arguments: Any) -> Any:
        """Run one application of a layer, which reads what the applications before it wrote."""
        self.settle(arguments)
        self.gather(layer)
        self._views.append(dict(self.updates))
        try:
            output = self.settle(body())
            self.gather(layer)
        finally:
            self._views.pop()
        return output

    def settle(self, value: Any) -> Any:
        """Make the new nodes under `value` read each variable as it stood when the present call began."""
        view, stack = self._views[-1], tensors(value)
        while stack:
            node = stack.pop().owner
            if node is not None and node not in self._settled:
                self._settled.add(node)
                stack += node.inputs
                if view:
                    # In place, so that whoever holds one of these variables sees the change.
                    node.inputs[:] = [view.get(variable, variable) for variable in node.inputs]
        return map_tensors(lambda variable: view.get(variable, variable), value) if view else value

    def gather(self, layer: Node) -> None:
        pairs = list(layer.updates.items() if isinstance(layer.updates, Mapping) else layer.updates)
        stats, layer.updates, layer.stats = layer.stats, [], {}
        if pairs or stats:
            refuse_in_loop(layer, "makes an update" if pairs else "reports a stat")
        held = self.frozen.union(own_variables(layer)) if layer.frozen else self.frozen
        for variable, value in _checked_updates(layer, pairs).items():
            if variable not in held:
                self.updates[variable] = self.settle(value)
        for name, value in stats.items():
            value = T.as_tensor(value)
            if value.ndim:
                raise ValueError(f"The stat {name!r} of {describe(layer)} is not a scalar. Reduce it, as with .mean().")
            path = self.path(layer)
            self._stats[join(type(layer).__name__ if path is None else path, name)].append(self.settle(value))

    def record(self, output: Any) -> Record:
        for layer in self._layers:
            self.gather(layer)
            layer._core.passed = True
        updates = [*self.updates.items(), *((key, advance(key, count)) for key, count in self.draws.items())]
        stats = {
            name: values[0] if len(values) == 1 else T.mean(T.stack(values)) for name, values in self._stats.items()
        }
        return Record(output, updates, MappingProxyType(stats))


def _checked_updates(layer: Node, pairs: Iterable[Any]) -> dict[Shared, Tensor]:
    checked: dict[Shared, Tensor] = {}
    for pair in pairs:
        if not (isinstance(pair, tuple | list) and len(pair) == 2 and isinstance(pair[0], Shared)):
            raise TypeError(
                f"An update of {describe(layer)} must be a pair (shared variable, new value), not {pair!r}."
            )
        variable, value = pair
        if variable in checked:
            raise ValueError(f"{describe(layer)} updates {variable} twice in one call. Join the two into one update.")
        try:
            if hasattr(variable.type, "dtype"):
                value = T.as_tensor(value)
                if value.dtype.startswith("float") and not variable.dtype.startswith("float"):
                    raise TypeError("a fraction would be cut off")
                value = value.astype(variable.dtype)
            checked[variable] = variable.type.filter_variable(value)
        except TypeError:
            raise TypeError(
                f"{describe(layer)} updates {variable}, a {variable.type}, with a {value.type}. Make the two agree."
            ) from None
    return checked


def run_pass(
    root: Node, body: Callable[[], Any], inputs: Any, *, training: bool, learning: bool
) -> tuple[Record, Pass]:
    """Run `body`, which calls `root` or one of its methods, as a pass."""
    if current.get() is not None:
        raise RuntimeError(f"{describe(root)} cannot be traced or run inside another forward. Call it as a layer.")
    # Rules of freezing are about variables, which a first pass may have to make.
    freezes = any(layer._core.freezes for layer in layers_in(root).values())
    frozen: set[Shared] = set()
    for _ in range(1 + freezes):
        walk = Pass(root, training, learning)
        walk.frozen = frozen
        with walk.active(getattr(root, "_dtype", root._core.origin.dtype)):
            walk.settle(inputs)
            record = walk.record(body())
        frozen = frozen_variables(root) if freezes else frozen
    given = set(graph_inputs([*tensors(inputs), *tensors(record.output)]))
    for name, value in [*record.updates, *record.stats.items()]:
        if any(v not in given and not isinstance(v, Shared | Constant) for v in graph_inputs([value])):
            raise _loop_error(
                f"The new value of {name} comes from a variable that is no input, as in the body of a scan"
            )
    return record, walk
