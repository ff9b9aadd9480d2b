"""Reading a model's configuration, with errors that name the setting."""

import json
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from framework._support.arguments import count, fraction, positive, real

# The names that the transformers library has for our activations.
_ACTIVATIONS = {
    "gelu": "gelu",
    "gelu_python": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_fast": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "relu": "relu",
    "silu": "silu",
    "swish": "silu",
    "tanh": "tanh",
}


class Settings:
    """Each method takes a key, and the value that the original library uses where the key is absent."""

    def __init__(self, values: Any, source: str) -> None:
        if not isinstance(values, Mapping):
            raise ValueError(f"{source} must be a JSON object of settings, not {values!r}.")
        self.values, self.source = values, source

    @classmethod
    def read(cls, path: Path, name: str) -> "Settings":
        try:
            values = json.loads(path.read_bytes())
        except ValueError as error:
            raise ValueError(f"{path} is not JSON ({error}). Mend it, or fetch it again.") from None
        return cls(values, f"The config.json of {name}")

    def part(self, key: str) -> "Settings":
        return Settings(self.values.get(key) or {}, f"{self.source}, under {key},")

    def count(self, key: str, default: int, least: int = 1) -> int:
        return count(self.values.get(key, default), self._title(key), least=least)

    def counts(self, key: str, default: Collection[int]) -> list[int]:
        return [count(item, self._title(key)) for item in self._list(key, default)]

    def numbers(self, key: str, default: Collection[float], length: int) -> list[float]:
        items = self._list(key, default, length)
        return [real(item, self._title(key)) for item in items]

    def positive(self, key: str, default: float) -> float:
        return positive(self.values.get(key, default), self._title(key))

    def fraction(self, key: str, default: float) -> float:
        return fraction(self.values.get(key, default), self._title(key))

    def flag(self, key: str, default: bool) -> bool:
        return bool(self.choice(key, default, [True, False]))

    def activation(self, key: str, default: str) -> str:
        return _ACTIVATIONS[self.choice(key, default, list(_ACTIVATIONS))]

    def choice(self, key: str, default: Any, supported: list[Any]) -> Any:
        value = self.values.get(key, default)
        if value not in supported:
            raise self._unsupported(key, f"It can be: {', '.join(map(json.dumps, supported))}.")
        return value

    def refuse(self, *keys: str) -> None:
        """These settings change the model in ways that are not built, unless they are off."""
        for key in keys:
            if self.values.get(key):
                raise self._unsupported(key, "Choose a model without it.")

    def allow_only(self, *keys: str) -> None:
        for key in self.values:
            if key not in keys:
                raise self._unsupported(key, f"The settings that are known there are: {', '.join(keys)}.")

    def _list(self, key: str, default: Collection[Any], length: int | None = None) -> list[Any]:
        items, length = self.values.get(key, list(default)), length or len(default)
        if not isinstance(items, list) or len(items) != length:
            raise self._unsupported(key, f"It must be a list of {length} numbers.")
        return items

    def _title(self, key: str) -> str:
        return f"{self.source}: {key}"

    def _unsupported(self, key: str, advice: str) -> ValueError:
        value = json.dumps(self.values.get(key))
        return ValueError(f"{self.source} sets {key} to {value}, which is not supported. {advice}")
