"""Python 2's `str`, which was both text and bytes.

Here it is a `str`, read as UTF-8, in which a byte that is not UTF-8 is kept as a lone surrogate. So no byte is lost,
and a word is the same whether it came from a literal, a file or a pickle.
"""

import codecs
from collections.abc import Callable, Iterator
from typing import Any

_BYTES_TO_BYTES = ("hex", "base64", "zlib", "bz2")


def as_text(value: Any) -> Any:
    """Bytes as text. Anything else is left as it is."""
    return str(value, "utf-8", "surrogateescape") if isinstance(value, bytes) else value


def as_bytes(value: Any) -> Any:
    """Text as bytes. Anything else is left as it is."""
    return value.encode("utf-8", "surrogateescape") if isinstance(value, str) else value


def decode(value: str | bytes, encoding: str = "utf-8", errors: str = "strict") -> str:
    if encoding in ("string_escape", "string-escape"):
        return as_text(codecs.escape_decode(as_bytes(value))[0])
    return as_text(codecs.decode(as_bytes(value), encoding, errors))


def encode(value: str | bytes, encoding: str = "utf-8", errors: str = "strict") -> str:
    if codecs.lookup(encoding).name in _BYTES_TO_BYTES:
        return as_text(codecs.encode(as_bytes(value), encoding))
    if codecs.lookup(encoding).name == "utf-8":
        return as_text(value)
    return as_text(as_text(value).encode(encoding, errors))


class ByteString(bytes):
    """Binary data, such as `read` gives. NumPy and `struct` see its bytes, and it equals the text that it spells."""

    def __eq__(self, other: object) -> bool:
        return bytes.__eq__(self, as_bytes(other))

    def __ne__(self, other: object) -> bool:
        return bytes.__ne__(self, as_bytes(other))

    def __hash__(self) -> int:
        return hash(as_text(self))

    def __str__(self) -> str:
        return as_text(self)

    def __repr__(self) -> str:
        return bytes.__repr__(self)[1:]

    def __format__(self, specification: str) -> str:
        return format(as_text(self), specification)

    def __contains__(self, part: Any) -> bool:
        return bytes.__contains__(self, as_bytes(part))

    def __getitem__(self, index: Any) -> Any:
        part = bytes.__getitem__(self, index)
        return ByteString(part if isinstance(index, slice) else [part])

    def __iter__(self) -> Iterator[Any]:
        return (ByteString([byte]) for byte in bytes.__iter__(self))

    def __add__(self, other: Any) -> "ByteString":
        return ByteString(bytes.__add__(self, as_bytes(other)))

    def __radd__(self, other: Any) -> "ByteString":
        return ByteString(bytes.__add__(as_bytes(other), self))

    def __mod__(self, values: Any) -> Any:
        return as_text(self) % values

    def __reduce__(self) -> tuple[Any, ...]:
        return bytes, (memoryview(self).tobytes(),)


def _on_text(name: str) -> Callable[..., Any]:
    def method(self: ByteString, *arguments: Any) -> Any:
        texts = [tuple(map(as_text, given)) if isinstance(given, tuple) else as_text(given) for given in arguments]
        return getattr(as_text(self), name)(*texts)

    return method


def _on_bytes(name: str) -> Callable[..., Any]:
    return lambda self, *arguments: getattr(bytes, name)(self, *map(as_bytes, arguments))


# Whoever splits or strips data takes it for text. Positions are counted in bytes, as slices are.
for _name in ("split", "rsplit", "splitlines", "strip", "lstrip", "rstrip", "partition", "rpartition", "replace"):
    setattr(ByteString, _name, _on_text(_name))
for _name in ("startswith", "endswith", "lower", "upper", "format"):
    setattr(ByteString, _name, _on_text(_name))
for _name in ("find", "rfind", "index", "rindex", "count"):
    setattr(ByteString, _name, _on_bytes(_name))


def join(separator: str | bytes, parts: Any) -> Any:
    parts = list(parts)
    if any(isinstance(part, bytes) for part in parts):
        return as_text(bytes.join(as_bytes(separator), map(as_bytes, parts)))
    return as_text(separator).join(parts)


def translate(value: str, table: Any, deleted: str = "") -> str:
    """`str.translate` took a table of 256 characters or None, and the characters to delete."""
    kept = value.translate(dict.fromkeys(map(ord, deleted)))
    return kept if table is None else kept.translate(table)


def to_string(value: Any) -> str:
    """`str(value)`, which gave a float 12 digits."""
    if type(value) is float:
        return format(value, ".12")
    return as_text(value) if isinstance(value, bytes) else str(value)
