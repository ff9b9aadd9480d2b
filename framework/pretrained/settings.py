"""Reading a model's JSON files as typed records, with errors that name the setting."""

import json
import typing
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self, TypeAlias

import msgspec

Count: TypeAlias = Annotated[int, msgspec.Meta(ge=1)]
Index: TypeAlias = Annotated[int, msgspec.Meta(ge=0)]
Positive: TypeAlias = Annotated[float, msgspec.Meta(gt=0)]
Fraction: TypeAlias = Annotated[float, msgspec.Meta(ge=0, lt=1)]
# One number for both sides, or two. It is a list since msgspec 0.23 crashes on `Count | tuple[Count, Count]`.
Size: TypeAlias = Count | Annotated[list[Count], msgspec.Meta(min_length=2, max_length=2)]
# A switch for something that is not built.
Off: TypeAlias = Literal[False] | None
Empty: TypeAlias = Annotated[list, msgspec.Meta(max_length=0)] | Annotated[dict, msgspec.Meta(max_length=0)] | None

Activation: TypeAlias = Literal[
    "gelu", "gelu_python", "gelu_new", "gelu_fast", "gelu_pytorch_tanh", "relu", "silu", "swish", "tanh"
]
_OUR_ACTIVATIONS = {
    "gelu_python": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_fast": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "swish": "silu",
}


def activation(name: Activation) -> str:
    """Our name for an activation of the transformers library."""
    return _OUR_ACTIVATIONS.get(name, name)


def height_and_width(size: Size) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else (size[0], size[1])


class Record(msgspec.Struct, kw_only=True):
    """Some settings. A field's type admits only what is built, and its default is that of the original library."""

    aliases: ClassVar[Mapping[str, str]] = {}
    """Other keys for some fields. Where a file has both, the other key counts."""

    @classmethod
    def of(cls, values: Mapping[str, Any], source: str) -> Self:
        """The record of these values. Keys that it has no field for are passed over."""
        keys = {name: alias for alias, name in cls.aliases.items() if alias in values}
        given = {}
        for field in msgspec.structs.fields(cls):
            key = keys.get(field.name, field.name)
            if key not in values:
                continue
            try:
                given[field.name] = msgspec.convert(values[key], field.type, str_keys=True)
            except msgspec.ValidationError as error:
                raise unsupported(source, key, values[key], _advice(field.type, error)) from None
        return cls(**given)


def unsupported(source: str, key: str, value: Any, advice: str) -> ValueError:
    return ValueError(
        f"{source} sets {key} to {json.dumps(value, default=repr):.300}, which is not supported. {advice}"
    )


def _advice(kind: Any, error: msgspec.ValidationError) -> str:
    if kind in (Off, Empty, None, type(None)):
        return "It must be off, or left out."
    if typing.get_origin(kind) is Literal:
        return f"It can be: {', '.join(map(json.dumps, typing.get_args(kind)))}."
    return f"{error}."


def read_json(path: Path, kind: Any = dict[str, Any]) -> Any:
    try:
        # Python's parser, since files that Python wrote may hold Infinity.
        return msgspec.convert(json.loads(path.read_bytes()), kind)
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise ValueError(f"{path} is not JSON of the usual form ({error}). Mend it, or fetch it again.") from None
