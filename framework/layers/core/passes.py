"""A pass: one run of a model's `forward` on symbolic inputs, which gathers what its layers update and report."""

import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from types import MappingProxyType
from typing import Any

import pytensor.tensor as T
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import ancestors, graph_inputs

from framework.engine import (
    TOKEN,
    Block,
    ShapeProbe,
    Shared,
    StepNumbers,
    Tensor,
    advance,
    float_type,
    free_inputs,
    is_building_scan,
    noise,
    printed,
)
from framework.layers.core import advice
from framework.layers.core.freezing import is_frozen
from framework.layers.core.nests import map_tensors, tensors
from framework.layers.core.tree import Node, attributes, core_of, describe, join, own_variables
from framework.layers.core.variables import adopt

current: ContextVar["Pass | None"] = ContextVar("current", default=None)


@dataclass(frozen=True)
class PassResult:
    """The `output`, the `updates` to pass to `function`, and by path the layers' `stats` and each call's output.

    `recomputed` has the calls of the layers that are to be computed again for a gradient. `calls` has the outermost
    calls, each with those inside it.
    """

    output: Any
    updates: list[tuple[Shared, Tensor]]
    stats: Mapping[str, Tensor]
    layer_outputs: Mapping[str, list[Any]]
    recomputed: Sequence[Block] = ()
    calls: Sequence["Call"] = ()

    def every_call(self) -> list["Call"]:
        """`calls`, and all those inside them."""
        found = list(self.calls)
        for call in found:
            found += call.inner
        return found

    def replaced(self, copies: Mapping[Variable, Variable]) -> "PassResult":
        """The same result, with some variables in the place of others. `calls` still has the old ones."""

        def new(nest: Any) -> Any:
            return map_tensors(lambda x: copies.get(x, x), nest)

        return replace(
            self,
            output=new(self.output),
            updates=[(variable, new(value)) for variable, value in self.updates],
            stats=new(dict(self.stats)),
            layer_outputs=new(dict(self.layer_outputs)),
            recomputed=new(list(self.recomputed)),
        )


@dataclass
class LayerInPass:
    """What `layer.training`, `.frozen`, `.updates` and `.stats` stand for during a pass, in that pass's thread."""

    layer: Node
    training: bool
    frozen: bool
    updates: Any = field(default_factory=list)
    stats: dict[str, Any] = field(default_factory=dict)


@dataclass
class Call:
    """One application of a layer."""

    layer: Node
    path: str | None
    arguments: list[Variable]
    earlier_updates: dict[Shared, Tensor]
    output: Any = None
    effects: dict[Variable | None, str] = field(default_factory=dict)  # a draw by its key, anything else under None
    inner: list["Call"] = field(default_factory=list)  # the calls that this one made
    # What the layer said of itself during the call, in the pass's mode.
    step_by_step: bool = False
    causal: bool | None = None


class Pass:
    """One pass over the tree under `root`.

    Args:
        training: The mode. None is for a layer called outside a model, where each layer's own flag holds.
        learning: Whether to draw from the training noise. Validating and predicting must not change a run.
        frozen: The variables that are held still.

    Attributes:
        probes_all_sizes: Whether to look for every size that a layer's input has lost, or only for the widths of rows
            and sequences. Looking takes longer than the pass itself, and an open time axis prompts it at each layer.
    """

    probes_all_sizes = True

    def __init__(self, root: Node, training: bool | None, learning: bool, frozen: Iterable[Shared] = ()) -> None:
        self.root, self.training, self.learning, self.frozen = root, training, learning, set(frozen)
        self.probe = ShapeProbe()
        self.failure: Exception | None = None  # the error that already names its layer
        self._updates: dict[Shared, Tensor] = {}
        self._draws: Counter[Shared] = Counter()
        self._step_numbers = StepNumbers()
        self._drawn_in_scans: set[Tensor] = set()
        self._stats: dict[str, list[Tensor]] = defaultdict(list)
        self._paths: dict[int, str] = {}
        self._layers: dict[int, LayerInPass] = {}
        self._settled: set[Apply] = set()
        self._calls: list[Call] = []
        self._recomputed: list[Block] = []
        self._stack = [Call(root, None, [], {})]

    def run(self, body: Callable[["Pass"], Any], inputs: Any, dtype: str) -> PassResult:
        """Run `body`, which applies the root to `inputs`."""
        token = current.set(self)
        try:
            with float_type(dtype), advice.watching():
                self._find_layers()
                self._settle(inputs)
                output = body(self)
                for state in list(self._layers.values()):
                    self._gather(state.layer)
                    core_of(state.layer).passed = True
                return self._result(inputs, output)
        finally:
            current.reset(token)

    def state_of(self, layer: Node) -> LayerInPass:
        if id(layer) not in self._layers:
            training = attributes(layer).get("training", False) if self.training is None else self.training
            self._layers[id(layer)] = LayerInPass(layer, training, bool(self.frozen) and is_frozen(layer, self.frozen))
        return self._layers[id(layer)]

    def path(self, layer: Node) -> str | None:
        """None for a layer that the root does not hold."""
        if id(layer) not in self._paths:
            self._find_layers()
        return self._paths.get(id(layer))

    def require_held(self, layer: Node, what: str) -> None:
        if self.path(layer) is None:
            raise ValueError(
                f"{type(self.root).__name__} uses a {type(layer).__name__} that it does not hold, so its {what} would "
                "be neither trained nor saved. Make it in __init__ and keep it in an attribute, a list or a dict."
            )

    def call(self, layer: Node, body: Callable[[], Any], arguments: Any) -> Any:
        """Run one application of a layer, which reads what the applications before it wrote."""
        self._settle(arguments)
        self._gather(layer)
        call = Call(layer, self.path(layer), tensors(arguments), dict(self._updates))
        self._stack.append(call)
        try:
            call.output = self._settle(body())
            self._gather(layer)
        finally:
            self._stack.pop()
        # A user's layer may use these names for something else, such as a matrix.
        call.step_by_step = layer.step_by_step is True
        call.causal = causal if isinstance(causal := layer.causal, bool) else None
        self._calls.append(call)
        self._stack[-1].inner.append(call)
        if core_of(layer).switches.get("recomputed"):
            self._recomputed.append(Block(call.arguments, tensors(call.output)))
        return call.output

    def calls_so_far(self) -> Sequence[Call]:
        """Every call that has ended."""
        return self._calls

    def inner_calls(self) -> Sequence[Call]:
        """The calls that the present one has made so far."""
        return self._stack[-1].inner

    def draw(self, layer: Node, key: Shared) -> Tensor:
        """The key for one more draw of noise. In the body of a scan, it is another at each step."""
        advanced = advance(key, self._draws[key])
        self._draws[key] += 1
        self._stack[-1].effects[advanced] = f"{describe(layer)} draws noise"
        if steps := self._step_numbers.present():
            self._drawn_in_scans.add(advanced)
        return functools.reduce(noise.for_step, steps, advanced)

    def print(self, layer: Node, items: Sequence[Any], when: Any) -> None:
        self._note_effect(f"{describe(layer)} prints")
        self._updates[TOKEN] = self._settle(printed(self.latest(TOKEN), items, when))

    def assign(self, layer: Node, variable: Shared, value: Tensor) -> None:
        """An update that holds for a frozen variable too."""
        self._note_effect(f"{describe(layer)} makes an update")
        self._updates[variable] = self._settle(value)

    def latest(self, variable: Shared) -> Tensor:
        return self._updates.get(variable, variable)

    def _note_effect(self, effect: str) -> None:
        if is_building_scan():
            raise loop_error(f"{effect} inside the body of a scan")
        self._stack[-1].effects[None] = effect

    def _find_layers(self) -> None:
        """Also those that have been made since the last look."""
        for path, layer in adopt(self.root).items():
            self._paths.setdefault(id(layer), path)
            self.state_of(layer)

    def _settle(self, value: Any) -> Any:
        """Make the new nodes under `value` read each variable as it stood when the present call began."""
        updated, waiting = self._stack[-1].earlier_updates, tensors(value)
        while waiting:
            node = waiting.pop().owner
            if node is not None and node not in self._settled:
                self._settled.add(node)
                node.tag.layer_path = self._stack[-1].path  # so that an error about the node can name its layer
                self._step_numbers.fill(node)
                waiting += node.inputs
                if updated:
                    # In place, so that whoever holds one of these variables sees the change.
                    node.inputs[:] = [updated.get(variable, variable) for variable in node.inputs]
        return map_tensors(lambda variable: updated.get(variable, variable), value) if updated else value

    def _gather(self, layer: Node) -> None:
        state = self.state_of(layer)
        pairs = list(state.updates.items() if isinstance(state.updates, Mapping) else state.updates)
        stats, state.updates, state.stats = state.stats, [], {}
        if pairs or stats:
            self._note_effect(f"{describe(layer)} {'makes an update' if pairs else 'reports a stat'}")
        held = self.frozen.union(own_variables(layer)) if state.frozen else self.frozen
        for variable, value in _checked_updates(layer, pairs).items():
            if variable not in held:
                self._updates[variable] = self._settle(value)
        for name, value in stats.items():
            value = T.as_tensor(value)
            if value.ndim:
                raise ValueError(f"The stat {name!r} of {describe(layer)} is not a scalar. Reduce it, as with .mean().")
            path = self.path(layer)
            self._stats[join(type(layer).__name__ if path is None else path, name)].append(self._settle(value))

    def _result(self, inputs: Any, output: Any) -> PassResult:
        """A call was in the body of a loop if its arguments come from that body's placeholders."""
        reached = set(ancestors(tensors([inputs, output])))
        if self._step_numbers.unfilled(reached):
            raise ValueError(
                "Noise that is drawn in a scan is used outside it, or in a gradient that the model itself takes "
                "through it. Move the scan into a layer of its own, or draw the noise for all steps first."
            )
        placeholders = free_inputs([x for call in self._calls for x in call.arguments]) - reached
        of_other_loops = placeholders - self._step_numbers.placeholders()
        layer_outputs = defaultdict(list)
        for call in self._calls:
            if placeholders and not placeholders.isdisjoint(graph_inputs(call.arguments)):
                is_in_other_loop = not of_other_loops.isdisjoint(graph_inputs(call.arguments))
                for key, effect in call.effects.items():
                    if key is None or key in reached or (is_in_other_loop and key in self._drawn_in_scans):
                        raise loop_error(f"{effect} inside the body of a scan or a recurrence")
            elif call.path is not None:
                layer_outputs[call.path].append(call.output)
        updates = [*self._updates.items(), *((key, advance(key, count)) for key, count in self._draws.items())]
        stats = {name: each[0] if len(each) == 1 else T.mean(T.stack(each)) for name, each in self._stats.items()}
        outermost = self._stack[0].inner
        return PassResult(output, updates, MappingProxyType(stats), dict(layer_outputs), self._recomputed, outermost)


def loop_error(problem: str) -> ValueError:
    return ValueError(
        f"{problem}, where it would happen once instead of at each step. "
        "Do it outside: draw noise for all steps first and pass it in as a sequence, and return what changes."
    )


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
