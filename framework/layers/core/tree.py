"""The tree of layers: what each keeps about itself, and how children and variables are found."""

from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from framework.engine.types import Shared


@dataclass(frozen=True)
class Origin:
    """Where a layer lies in its outermost model. Its initial values and its noise follow from this."""

    seed: int = 0
    path: str = ""
    dtype: str = "float32"


@dataclass(eq=False)
class Core:
    """A layer's bookkeeping, apart from the user's attributes."""

    origin: Origin = Origin()
    params: list[Shared] = field(default_factory=list)
    made: list[Shared] = field(default_factory=list)  # by add_param and add_state, in order
    provisional: list[Any] = field(default_factory=list)  # made before the layer's place in a model was settled
    keys: dict[str, Shared] = field(default_factory=dict)
    freezes: list[tuple[Any, Any, bool]] = field(default_factory=list)  # (when, choice, frozen)
    built_at: Any = None
    built_for: Any = None  # the arguments of the first call, as JSON
    output_shapes: str = ""
    assembling: bool = False  # inside __init__ or build
    passed: bool = False  # a pass over a tree that holds the layer has finished
    edits: int = 0


class Node:
    """What the tree's functions need of a `Layer`."""

    _core: Core
    training: bool
    frozen: bool
    updates: Any
    stats: dict[str, Any]

    def build(self, *args: Any, **kwargs: Any) -> None:
        """Create params and state. Called once, on first use, with as many of the call's arguments as it names."""

    build.makes_nothing = True  # type: ignore[attr-defined]


TRANSIENT = frozenset({"training", "frozen", "updates", "stats"})


def join(*parts: str) -> str:
    return ".".join(part for part in parts if part)


def describe(layer: Node) -> str:
    path = layer._core.origin.path
    return f"{path} ({type(layer).__name__})" if path else type(layer).__name__


def needs_build(layer: Node) -> bool:
    return layer._core.built_at is None and not hasattr(type(layer).build, "makes_nothing")


def contents(layer: Node) -> Iterator[tuple[str, Any]]:
    """The layers, shared variables and containers that a layer holds, without entering other layers."""
    yield from in_attributes(layer, vars(layer))
    for kind, variables in (("params", layer._core.params), ("state", layer._core.made)):
        for index, variable in enumerate(variables):
            yield f"{kind}.{index}", variable


def in_attributes(layer: Node, attributes: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    seen: set[int] = set()

    def inside(path: str, value: Any) -> Iterator[tuple[str, Any]]:
        if isinstance(value, Node | Shared):
            yield path, value
        elif isinstance(value, list | tuple | deque | dict) and id(value) not in seen:
            seen.add(id(value))
            yield path, value
            for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                if not isinstance(item, int | float | str):
                    yield from inside(f"{path}.{key}", item)
        elif isinstance(value, set | frozenset) and any(isinstance(item, Node | Shared) for item in value):
            raise TypeError(f"{describe(layer)}.{path} is a set, which has no order to name its items by. Use a list.")

    for name, value in attributes.items():
        if name not in TRANSIENT:
            yield from inside(name, value)


def members(root: Node) -> dict[str, Any]:
    """`root` and every layer and shared variable below it, each once, under the first path that reaches it."""
    found: dict[str, Any] = {"": root}
    seen = {id(root)}

    def visit(prefix: str, layer: Node) -> None:
        for name, value in contents(layer):
            if isinstance(value, Node | Shared) and id(value) not in seen:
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
    listed = {param for layer in layers_in(root).values() for param in layer._core.params}
    return {path: variable for path, variable in variables_in(root).items() if variable in listed or is_param(variable)}


def is_param(variable: Shared) -> bool:
    """Whether `add_param` made it, in whichever layer."""
    return getattr(variable.tag, "is_param", False)


def own_variables(layer: Node) -> list[Shared]:
    return list(dict.fromkeys(value for _, value in contents(layer) if isinstance(value, Shared)))


class Outline:
    """Tells cheaply whether a tree has been edited since, which makes the programs compiled from it stale."""

    def __init__(self, root: Node) -> None:
        layers = layers_in(root).values()
        self._edits = [(layer._core, layer._core.edits) for layer in layers]
        containers = [
            value for layer in layers for _, value in contents(layer) if isinstance(value, list | deque | dict)
        ]
        self._containers = [
            (box, _items(box)) for box in containers if any(isinstance(x, Node | Shared) for x in _items(box))
        ]
        # Settings, such as cost_weights. A list of numbers is more often a log, and a large dict a vocabulary.
        self._settings = [(box, dict(box)) for box in containers if isinstance(box, dict) and len(box) <= 64]

    def is_current(self) -> bool:
        for core, edits in self._edits:
            if core.edits != edits:
                return False
        for now, before in self._settings:
            if len(now) != len(before) or (now and any(now.get(key) is not value for key, value in before.items())):
                return False
        for box, items in self._containers:  # noqa: SIM110 (a generator is slower, and predict comes through here)
            if (box if type(box) is list else _items(box)) != items:
                return False
        return True


def _items(container: Any) -> list[Any]:
    return list(container.values() if isinstance(container, dict) else container)
