"""How objects show themselves: as a call that would make them, or as a table in text or in a notebook."""

import html
import inspect
import reprlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

_BRIEF = reprlib.Repr()
_BRIEF.maxstring = 80
_BRIEF.maxother = 400


class Markup(str):
    """HTML of the library's own making. Any other cell of a table is shown as text."""


def shown(value: Any) -> str:
    """A function or a class by its name, and anything else by its `repr`, cut short."""
    if isinstance(value, list | tuple) and any(map(callable, value)):
        return f"[{', '.join(map(shown, value))}]"
    if isinstance(value, dict) and len(value) <= _BRIEF.maxlist:  # reprlib would sort it, and its order may count
        return "{" + ", ".join(f"{shown(key)}: {shown(item)}" for key, item in value.items()) + "}"
    if inspect.isroutine(value) or isinstance(value, type):
        return getattr(value, "__name__", "a function")
    return _BRIEF.repr(value)


def changed_settings(kind: type, values: Mapping[str, Any]) -> list[str]:
    """As `name=value`: those of the values that are arguments of the class, and differ from its defaults."""
    return [
        f"{name}={shown(values[name])}"
        for name, parameter in inspect.signature(kind).parameters.items()
        if name in values and not _is_default(values[name], parameter.default)
    ]


def _is_default(value: Any, default: Any) -> bool:
    if isinstance(value, list | tuple) and isinstance(default, list | tuple):
        return not value and not default
    if isinstance(value, tuple) and value:  # A number for each axis, where one number was given.
        return all(_is_default(item, default) for item in value)
    return value is default or (isinstance(value, bool | int | float | str) and value == default)


def text_table(rows: Sequence[Sequence[str]], right: Iterable[int] = ()) -> str:
    """Columns two spaces apart. `right` has the indices of those that are aligned to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    aligned = [">" if index in right else "<" for index in range(len(widths))]
    lines = ("  ".join(map("{:{}{}}".format, row, aligned, widths)).rstrip() for row in rows)
    return "\n".join(lines)


def html_table(rows: Sequence[Sequence[str]], caption: str = "") -> str:
    """The first row is the header."""

    def line(row: Sequence[str], tag: str) -> str:
        cells = (cell if isinstance(cell, Markup) else html.escape(cell) for cell in row)
        return "<tr>" + "".join(f'<{tag} style="text-align: left">{cell}</{tag}>' for cell in cells) + "</tr>"

    body = "".join(line(row, "td") for row in rows[1:])
    # These classes tell Jupyter's MathJax that dollar signs in the table are text.
    return (
        f'<table class="tex2jax_ignore mathjax_ignore"><caption>{html.escape(caption)}</caption>'
        f"<thead>{line(rows[0], 'th')}</thead><tbody>{body}</tbody></table>"
    )
