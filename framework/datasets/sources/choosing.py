"""Which source the arguments of `Dataset` and of `Dataset.from_rows` stand for."""

from collections.abc import Iterable, Mapping

from framework._support.frames import is_frame
from framework._support.texts import as_texts
from framework.datasets.schema import Schema, check_schema, with_class_numbers, with_frames_in_order
from framework.datasets.sources.columns import Column, Columns, by_name
from framework.datasets.sources.objects import Items, Names, class_names, has_items, is_data_loader
from framework.datasets.sources.source import Source
from framework.datasets.sources.stream import Stream
from framework.datasets.sources.texts import Texts


def source_of(x: Column, y: Column, like: Schema | None) -> Source | Stream:
    """The source of `Dataset(x, y, like=like)`."""
    if isinstance(x, Source | Stream):
        return x
    if y is not None or _is_fields(x):
        return _columns(x, y, like)
    source = Items(x, None, repeatable=False) if has_items(x) else Stream(x, None, single=None)
    source.schema = _with_class_names(like, class_names(x, None))
    return source


def examples_of(examples: object, names: Names, repeatable: bool) -> Source | Stream:
    """The source of `Dataset.from_rows(examples, names)`."""
    if is_data_loader(examples):
        raise TypeError("A DataLoader gives batches. Pass it to Dataset.from_stream, or its dataset to from_rows.")
    source: Source | Stream
    if has_items(examples):
        source = Items(examples, names, repeatable=repeatable)
    elif isinstance(examples, Iterable) or callable(examples):
        source = Stream(examples, names, repeatable=repeatable, single=True)
    else:
        raise TypeError(f"from_rows takes examples by number or in turn, but a {type(examples).__name__} gives none.")
    source.schema = _with_class_names(None, class_names(examples, names))
    return source


def _is_fields(x: object) -> bool:
    """Whether `x` is one field or a dict of them, and not a collection of examples or of batches."""
    if isinstance(x, list | tuple):
        return not (x and isinstance(x[0], Mapping))
    # Text is no field, but `Columns` has the advice for a path.
    if isinstance(x, Mapping | range | str | bytes) or hasattr(x, "__array__") or hasattr(x, "dtype"):
        return True
    return not (has_items(x) or isinstance(x, Iterable) or callable(x))


def _columns(x: Column, y: Column, like: Schema | None) -> Source:
    if is_frame(x) and isinstance(y, str):
        raise TypeError(f"To take the column {y!r} as the target, use Dataset.from_frame(frame, target={y!r}).")
    fields, frames = with_frames_in_order(by_name(x, y), like)
    fields, schema = with_class_numbers(fields, like)
    texts = as_texts(fields.get("x"))
    others = {name: column for name, column in fields.items() if name != "x"}
    source = Columns(fields) if texts is None else Texts(texts, others)
    source.schema = (schema or {}) | frames if frames else schema
    return source


def _with_class_names(like: Schema | None, classes: list[str] | None) -> Schema | None:
    """`like`, with the names that another library's dataset has for its classes."""
    if not classes:
        return like
    check_schema({"classes": classes}, like, "This dataset")
    return (like or {}) | {"classes": classes}
