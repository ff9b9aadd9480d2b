"""What a model is made of, as JSON, by which a file of its weights knows a model that would predict otherwise.

A layer is as it was if its own graph is. But a later release may write the same maths in another way, so a layer
whose graph differs is also as it was if it is:

- built in, and has the same settings; or
- a user's, with the same source and attributes, and the library or PyTensor has been upgraded.

A setting that leaves the graph of testing alone, such as a drop probability, is therefore free to change. A shared
variable that a layer reads and the model does not hold is in no file, so it must have the value that it had.
"""

import copy
import inspect
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor

import framework
from framework.engine import BUILDING, Shared
from framework.errors import DamagedFileError
from framework.layers import (
    OPAQUE,
    Layer,
    Traced,
    attributes,
    core_of,
    is_built_in,
    kept_for,
    layers_in,
    public_settings,
)
from framework.model.own_maths import OwnMaths, digest, own_maths
from framework.weights import checksum


@dataclass
class _Record:
    """One layer. Only a built-in one has `arguments` and `attributes`: a user's may hold data that is private."""

    kind: str
    arguments: dict[str, Any] | None
    attributes: dict[str, Any]
    source: str | None  # a digest, for a layer that its settings do not describe
    maths: OwnMaths | None
    outside: list[str] | None = None  # in a file, the values of `maths.outside`

    @property
    def is_known_by_settings(self) -> bool:
        return self.arguments is not None and not _has_opaque([self.arguments, self.attributes])


def blueprint_of(model: Layer) -> dict[str, Any]:
    """Describe a model: the shapes of its inputs, its built-in layers' settings, and digests of each layer's maths.

    The description is JSON. It holds no weights, no data and no code, and nothing is compiled to make it.

    Args:
        model: A built model or layer.

    >>> from framework import Sequential, layers
    >>> model = Sequential([layers.Dense(2, "relu")]).build([[1.0]])
    >>> blueprint_of(model)["layers"]["layers.0"]["arguments"]
    {'units': 2, 'activation': 'relu', 'bias': True}
    """
    kept = kept_for(model, blueprint_of)
    with BUILDING:
        # A run saves its model again and again, and tracing a large one takes a second.
        traced, records = kept.get("records", (None, None))
        if traced is None or not traced.is_current():
            traced = Traced(model)
            with traced.tracing(is_first=False):
                records = _records(model, _inputs(model))
            kept["records"] = traced, records
    layers = {path: _as_json(record) for path, record in records.items()}
    return {"release": _release(), "dtype": model.dtype, "inputs": _inputs(model), "layers": layers}


def differences(model: Layer, blueprint: Mapping[str, Any]) -> list[str]:
    """Say why a model would predict otherwise than the one that a blueprint describes, even with the same weights.

    Args:
        model: A built model or layer.
        blueprint: What `blueprint_of` gave, in this release or an earlier one.

    Returns:
        A sentence for each difference.

    >>> from framework import Sequential, layers
    >>> saved, other = (Sequential([layers.Dense(2, name)]).build([[1.0]]) for name in ("relu", "tanh"))
    >>> differences(other, blueprint_of(saved))
    ["layers.0 (Dense): activation was 'relu' and is 'tanh'."]
    """
    try:
        saved = {path: _parsed(record) for path, record in blueprint["layers"].items()}
        inputs = dict(blueprint["inputs"])
        is_upgraded = blueprint["release"] != _release()
        is_same_dtype = blueprint["dtype"] == model.dtype
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise DamagedFileError(f"The description of the saved model is damaged ({error!r}).") from None
    found = []
    for path, now in _records(model, inputs, _inputs(model)).items():
        # A layer that only one of the models has shows in the graph of its caller.
        if path in saved:
            is_same = _has_same_graph(saved[path], now, is_same_dtype)
            changes = [] if is_same else _changes(saved[path], now, is_upgraded)
            name = f"{path} ({now.kind})" if path else now.kind
            found += [f"{name}: {change}." for change in changes or _changed_outside(saved[path], now, is_upgraded)]
    return found


def _inputs(model: Layer) -> dict[str, Any]:
    """The arguments that each layer was built for, by path and in the order of building."""
    built = {path: core_of(layer) for path, layer in layers_in(model).items() if core_of(layer).built_for}
    return {path: built[path].built_for for path in sorted(built, key=lambda path: built[path].built_at or 0)}


def _release() -> str:
    return f"framework {framework.__version__}, PyTensor {pytensor.__version__}"


def _records(model: Layer, *inputs: Mapping[str, Any]) -> dict[str, _Record]:
    maths = own_maths(model, *inputs)
    records = {}
    for path, layer in layers_in(model).items():
        record = _Record(
            kind=type(layer).__name__,
            arguments=core_of(layer).arguments,
            attributes=public_settings(layer) if is_built_in(type(layer)) else {},
            source=None,
            maths=maths.get(path),
        )
        if not record.is_known_by_settings:
            record.source = _source_digest(layer)
        records[path] = record
    return records


def _as_json(record: _Record) -> dict[str, Any]:
    """The values of outside variables are read now, since they can change without a new trace."""
    described = dict(vars(record))
    if record.maths is not None:
        described["maths"] = dict(vars(record.maths))
        described["outside"] = list(map(_value_of, described["maths"].pop("outside")))
    return copy.deepcopy(described)


def _value_of(variable: Shared) -> str:
    """A number as it is, and an array by its checksum. Floats count to float32's precision, in either dtype."""
    value = np.asarray(variable.get_value(borrow=True))
    if value.dtype.kind == "f":
        value = value.astype("float32")
    return str(value.flat[0]) if value.size == 1 else f"an array with the checksum {checksum({'': value})}"


def _parsed(record: Mapping[str, Any]) -> _Record:
    arguments, maths = record["arguments"], record["maths"]
    return _Record(
        kind=str(record["kind"]),
        arguments=None if arguments is None else dict(arguments),
        attributes=dict(record["attributes"]),
        source=record["source"],
        maths=None if maths is None else OwnMaths(**maths),
        outside=None if record.get("outside") is None else list(map(str, record["outside"])),
    )


def _has_opaque(value: Any) -> bool:
    if isinstance(value, dict):
        return value == OPAQUE or _has_opaque(list(value.values()))
    return isinstance(value, list) and any(map(_has_opaque, value))


def _source_digest(layer: Layer) -> str | None:
    """Of the user's code that a layer has, and of its plain attributes. None where Python has not kept the source."""
    if is_built_in(type(layer)) and core_of(layer).arguments is None:
        return None  # It comes from an old pickle, so not all of its settings are known.
    members = list(attributes(layer).values())
    for kind in type(layer).__mro__:
        members += vars(kind).values()
    functions = [member for member in members if inspect.isfunction(member) and not is_built_in(member)]
    try:
        sources = list(map(inspect.getsource, functions))
        return digest(sources, core_of(layer).arguments, public_settings(layer))
    except Exception:
        # The source may be gone, or have been edited into anything since. That must not stop a model being saved.
        return None


def _has_same_graph(saved: _Record, now: _Record, is_same_dtype: bool) -> bool:
    if saved.maths is None or now.maths is None:
        return False
    if is_same_dtype:
        return saved.maths.digests == now.maths.digests
    # Built-in layers have better evidence than an outline.
    is_outline_needed = not (saved.is_known_by_settings and now.is_known_by_settings)
    return is_outline_needed and saved.maths.outlines == now.maths.outlines


def _changes(saved: _Record, now: _Record, is_upgraded: bool) -> list[str]:
    """How a layer differs, given that its graph is not known to be the same. Nothing if it is as it was."""
    are_built_in = saved.arguments is not None and now.arguments is not None
    if are_built_in and saved.kind != now.kind:
        return [f"it was a {saved.kind}"]
    if are_built_in and (changes := list(_changed_settings(saved, now, is_upgraded))):
        return changes
    if saved.maths is None or now.maths is None:
        return []
    if saved.maths.uses != now.maths.uses and not is_upgraded:
        return [f"its maths used {_listed(saved.maths.uses)}, and uses {_listed(now.maths.uses)}"]
    if saved.is_known_by_settings and now.is_known_by_settings:
        return []
    if is_upgraded and saved.source is not None and saved.source == now.source:
        return []
    return ["its maths have changed: it builds another graph, by another activation, setting or line of code"]


def _changed_outside(saved: _Record, now: _Record, is_upgraded: bool) -> list[str]:
    if saved.outside is None or now.maths is None:
        return []
    values = list(map(_value_of, now.maths.outside))
    if is_upgraded and sorted(values) == sorted(saved.outside):  # another graph may read them in another order
        return []
    return [
        f"it reads the shared variable {variable.name or variable.type}, which no layer holds and so no file keeps. "
        f"That was {before} and is {value}. Set it so before loading, or make it by add_state to have it saved"
        for variable, before, value in zip(now.maths.outside, saved.outside, values, strict=False)
        if value != before
    ]


def _changed_settings(saved: _Record, now: _Record, is_upgraded: bool) -> Iterator[str]:
    told = set()
    for before, after in ((saved.arguments or {}, now.arguments or {}), (saved.attributes, now.attributes)):
        for name in before | after:
            is_new_or_gone = is_upgraded and not (name in before and name in after)
            if before.get(name) != after.get(name) and not is_new_or_gone and name not in told:
                told.add(name)
                yield f"{name} was {_shown(before.get(name))} and is {_shown(after.get(name))}"


def _shown(value: Any) -> str:
    if value == OPAQUE:
        return "a value of your own"
    if isinstance(value, dict) and len(value) == 1:
        [content] = value.values()
        return content if isinstance(content, str) else _shown(content)
    if isinstance(value, list):
        return f"[{', '.join(map(_shown, value))}]"
    return repr(value)


def _listed(uses: Any) -> str:
    return _shown(uses[0] if isinstance(uses, list) and len(uses) == 1 else uses)
