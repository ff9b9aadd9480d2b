"""The tree of layers: what each keeps about itself, and how children and variables are found."""

import threading
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from framework.engine import ShapesSeen, Shared, mark_as_key
from framework.layers.core.snapshot import Snapshot

PICKLE_VERSION = 1
CONTAINERS = (list, tuple, deque, dict)
# The attributes that belong to the pass that is running, and not to the layer.
PER_PASS = frozenset({"training", "frozen", "updates", "stats"})


class Counter:
    """Numbers the builds and the freezes, whose order matters."""

    last = 0

    @classmethod
    def next(cls) -> int:
        cls.last += 1
        return cls.last


@dataclass(frozen=True)
class Origin:
    """Where a layer lies in its outermost model. Its initial values and its noise follow from this."""

    seed: int = 0
    path: str = ""
    dtype: str = "float32"


@dataclass(eq=False)
class Traces:
    """What has been made by tracing a model, and from which state of it: see `staleness`."""

    revision: int = 0
    snapshot: Snapshot | None = None
    reads: dict[int, Any] = field(default_factory=dict)
    kept: defaultdict[Any, dict[Any, Any]] = field(default_factory=lambda: defaultdict(dict))  # see `kept_for`
    shapes_seen: ShapesSeen = field(default_factory=ShapesSeen)
    updating: Any = field(default_factory=threading.RLock)  # held by a program that changes the model's variables

    def outdate(self) -> None:
        self.revision, self.snapshot, self.reads = self.revision + 1, None, {}


@dataclass(eq=False)
class Core:
    """A layer's bookkeeping, apart from the user's attributes."""

    origin: Origin = Origin()
    params: list[Shared] = field(default_factory=list)
    made: list[Shared] = field(default_factory=list)  # by add_param and add_state, in order
    provisional: list[Any] = field(default_factory=list)  # made before the layer's place in a model was settled
    keys: dict[str, Shared] = field(default_factory=dict)
    freezes: list[tuple[int, Any, bool]] = field(default_factory=list)  # (count, choice, frozen)
    built_at: int | None = None
    built_for: dict[str, Any] | None = None  # the arguments of the first call, as JSON
    arguments: dict[str, Any] | None = None  # those that a built-in layer was made with, as JSON
    output_shapes: str = ""
    assembling: bool = False  # inside __init__ or build
    passed: bool = False  # a pass over a tree that holds the layer has finished
    switches: dict[str, bool] = field(default_factory=dict)  # of how the layer is traced, such as "recomputed"
    traces: Traces = field(default_factory=Traces)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"version": PICKLE_VERSION, "traces": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        version = state.pop("version", 0)
        if version > PICKLE_VERSION:
            raise ValueError(
                f"This layer's pickle has version {version}, and this release reads up to {PICKLE_VERSION}. Upgrade."
            )
        self.switches = {}  # which earlier pickles lack
        vars(self).update(state if version else _from_unversioned(state), traces=Traces())
        # What happens to the layer from now on comes after all that happened before it was pickled.
        Counter.last = max(Counter.last, self.built_at or 0, *(count for count, _, _ in self.freezes))


def _from_unversioned(state: dict[str, Any]) -> dict[str, Any]:
    """Such a pickle ordered events by (time, count) pairs, whose sums have the same order, and did not mark keys."""
    del state["edits"]
    for key in state["keys"].values():
        mark_as_key(key)
    freezes = [(sum(moment), choice, frozen) for moment, choice, frozen in state["freezes"]]
    return state | {"built_at": state["built_at"] and sum(state["built_at"]), "freezes": freezes}


class Node:
    """What the tree's functions need of a `Layer`."""

    training: bool
    frozen: bool
    updates: Any
    stats: dict[str, Any]
    forward: Any
    step_by_step: Any
    causal: Any

    def build(self, *args: Any, **kwargs: Any) -> None:
        """Create params and state. Called once, on first use.

        Args:
            *args: As many of the call's arguments as `build` names. Their sizes are known, but for the batch's.
            **kwargs: Likewise.
        """

    build.makes_nothing = True  # type: ignore[attr-defined]


def attributes(layer: Node) -> dict[str, Any]:
    """`vars(layer)`, without counting as a read of them all."""
    return object.__getattribute__(layer, "__dict__")


def core_of(layer: Node) -> Core:
    return object.__getattribute__(layer, "_core")


def kept_for(layer: Node, owner: Any) -> dict[Any, Any]:
    """A dict in which `owner`, a class or a function, keeps what it has compiled for a layer.

    It lives as long as the layer, and is neither copied nor pickled with it.
    """
    return core_of(layer).traces.kept[owner]


def own_seed(layer: Node) -> int | None:
    """The seed that a model was made with."""
    return getattr(layer, "_seed", None)


def own_dtype(layer: Node) -> str | None:
    """The dtype that a model was made with. A layer that is no model has none."""
    return getattr(layer, "_dtype", None)


def is_member(value: object) -> bool:
    return isinstance(value, Node | Shared)


def join(*parts: str) -> str:
    return ".".join(part for part in parts if part)


def describe(layer: Node) -> str:
    path = core_of(layer).origin.path
    return f"{path} ({type(layer).__name__})" if path else type(layer).__name__


def needs_build(layer: Node) -> bool:
    return core_of(layer).built_at is None and not hasattr(type(layer).build, "makes_nothing")


def contents(layer: Node) -> Iterator[tuple[str, Any]]:
    """The layers, shared variables and containers that a layer holds, without entering other layers."""
    yield from in_attributes(layer, attributes(layer))
    for kind, variables in (("params", core_of(layer).params), ("state", core_of(layer).made)):
        for index, variable in enumerate(variables):
            yield f"{kind}.{index}", variable


def held_by(layer: Node, kind: type) -> Iterator[tuple[str, Any]]:
    """The values of one kind in a layer's attributes, also inside containers."""
    return ((path, value) for path, value in in_attributes(layer, attributes(layer), kind) if isinstance(value, kind))


def in_attributes(layer: Node, named: Mapping[str, Any], also: type = Node) -> Iterator[tuple[str, Any]]:
    seen: set[int] = set()

    def inside(path: str, value: Any) -> Iterator[tuple[str, Any]]:
        if is_member(value) or isinstance(value, also):
            yield path, value
        elif isinstance(value, CONTAINERS) and id(value) not in seen:
            seen.add(id(value))
            yield path, value
            for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                if not isinstance(item, int | float | str):
                    yield from inside(f"{path}.{key}", item)
        elif isinstance(value, set | frozenset) and any(map(is_member, value)):
            raise TypeError(f"{describe(layer)}.{path} is a set, which has no order to name its items by. Use a list.")

    for name, value in named.items():
        if name not in PER_PASS:
            yield from inside(name, value)


def members(root: Node) -> dict[str, Any]:
    """`root` and every layer and shared variable below it, each once, under the first path that reaches it."""
    found: dict[str, Any] = {"": root}
    seen = {id(root)}

    def visit(prefix: str, layer: Node) -> None:
        for name, value in contents(layer):
            if is_member(value) and id(value) not in seen:
                path = join(prefix, name)
                if path in found:
                    raise ValueError(f"Two members of {describe(root)} have the path {path!r}. Rename a key.")
                seen.add(id(value))
                found[path] = value
                if isinstance(value, Node):
                    visit(path, value)

    visit("", root)
    return found


def layers_in(root: Node) -> dict[str, Any]:
    return {path: member for path, member in members(root).items() if isinstance(member, Node)}


def variables_in(root: Node) -> dict[str, Shared]:
    return {path: member for path, member in members(root).items() if isinstance(member, Shared)}


def params_in(root: Node) -> dict[str, Shared]:
    listed = {param for layer in layers_in(root).values() for param in core_of(layer).params}
    return {path: variable for path, variable in variables_in(root).items() if variable in listed or is_param(variable)}


def is_param(variable: Shared) -> bool:
    """Whether `add_param` made it, in whichever layer."""
    return getattr(variable.tag, "is_param", False)


def own_variables(layer: Node) -> list[Shared]:
    return list(dict.fromkeys(value for _, value in contents(layer) if isinstance(value, Shared)))
