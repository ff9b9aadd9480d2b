from typing import Any


def compile(lowered: Any, options: dict[str, Any]) -> Any:
    return lowered.compile(options)
