"""A layer as text: its settings, and below them the layers that it holds."""

import textwrap
from typing import Any

from pytensor.tensor.elemwise import Elemwise

from framework._support.views import changed_settings
from framework.engine import Tensor
from framework.layers.core.tree import Node, attributes, core_of, held_by, in_attributes


def as_text(layer: Any) -> str:
    """Like layers that follow each other, as a transformer's blocks do, are shown once."""
    settings = ", ".join(changed_settings(type(layer), _settings(layer)))
    runs: list[tuple[list[str], str]] = []
    for path, child in held_by(layer, Node):
        text = repr(child)
        if runs and runs[-1][1] == text and _holder(path) and _holder(path) == _holder(runs[-1][0][-1]):
            runs[-1][0].append(path)
        else:
            runs.append(([path], text))
    if not runs:
        return f"{type(layer).__name__}({settings})"
    lines = [settings] if settings else []
    lines += [f"{paths[0]}{f' to {paths[-1]}' if paths[1:] else ''}: {text}" for paths, text in runs]
    return f"{type(layer).__name__}(\n" + textwrap.indent("\n".join(lines), "  ") + "\n)"


def _holder(path: str) -> str:
    return path.rpartition(".")[0]


def _settings(layer: Node) -> dict[str, Any]:
    """The attributes as they are now. Where an argument has no attribute of its name, it is as it was given."""
    given = core_of(layer).arguments or {}
    settings = {name: value for name, value in given.items() if not isinstance(value, dict | list)}
    for name, value in attributes(layer).items():
        holds_parts = any(isinstance(item, Node | Tensor) for _, item in in_attributes(layer, {name: value}, Tensor))
        is_identity = getattr(value, "__name__", None) == "linear" and name == "activation"
        if not (holds_parts or is_identity or value is None):
            name = name[1:] if name in ("_seed", "_dtype") else name
            settings[name] = _Name(str(value.scalar_op)) if isinstance(value, Elemwise) else value
    return settings


class _Name:
    def __init__(self, name: str) -> None:
        self._name = name

    def __repr__(self) -> str:
        return self._name
