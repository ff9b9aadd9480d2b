"""Handing a file's tensors to layers. Each is let go as soon as its layer has a copy, which keeps memory low."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Literal

import numpy as np

from framework.layers import Layer
from framework.weights import LoadReport, import_weights, read_arrays

_TORCH_NAMES = {
    "W": "weight",
    "b": "bias",
    "gamma": "weight",
    "beta": "bias",
    "mean": "running_mean",
    "variance": "running_var",
}
KEY_BIAS = "the keys' bias adds the same to each score, and changes nothing"


class Tensors:
    def __init__(self, path: Path, name: str) -> None:
        self._arrays = read_arrays(path)
        self._name = name
        self._skipped: dict[str, str] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._arrays

    def rename(self, new_name: Callable[[str], str]) -> None:
        renamed = {new_name(name): array for name, array in self._arrays.items()}
        if len(renamed) < len(self._arrays):
            raise ValueError(f"The weights of {self._name} hold one tensor under two names. Are they of one model?")
        self._arrays = renamed

    def look(self, name: str) -> np.ndarray:
        if name not in self._arrays:
            raise ValueError(
                f"The weights of {self._name} lack the tensor {name}, which its config.json calls for. "
                "Check that the two files are of one model, or fetch them again."
            )
        if self._arrays[name].dtype.kind != "f":
            raise ValueError(f"The tensor {name} of {self._name} holds {self._arrays[name].dtype}. Is it quantised?")
        return self._arrays[name]

    def take(self, name: str) -> np.ndarray:
        self.look(name)
        return self._arrays.pop(name)

    def give(self, layer: Layer, module: str) -> None:
        """Fill one layer from the PyTorch module of this name."""
        roles = [_TORCH_NAMES[variable] for variable in layer.named_variables()]
        self._import(layer, module, {role: self.take(f"{module}.{role}") for role in roles}, layout="torch")

    def give_arrays(self, layer: Layer, module: str, **arrays: np.ndarray) -> None:
        """Fill one layer with arrays that have come from `module`, and are in our layout."""
        self._import(layer, module, arrays, layout=None)

    def leave(self, pattern: str, reason: str) -> list[str]:
        names = [name for name in self._arrays if re.fullmatch(pattern, name)]
        for name in names:
            self._skipped[name] = reason
            del self._arrays[name]
        return names

    def report(self, model: Layer) -> LoadReport:
        """What was loaded. A tensor that is left over shows that the configuration describes another model."""
        if self._arrays:
            names = ", ".join(list(self._arrays)[:5]) + (" and more" if len(self._arrays) > 5 else "")
            raise ValueError(
                f"The weights of {self._name} hold {names}, for which its config.json has no place. "
                "Check that the two files are of one model."
            )
        return LoadReport(tuple(model.named_variables()), self._skipped)

    def _import(
        self, layer: Layer, module: str, arrays: Mapping[str, np.ndarray], layout: Literal["torch"] | None
    ) -> None:
        try:
            # A single layer has nothing to pair or to flatten. Saying so saves tracing it.
            import_weights(layer, arrays, layout=layout, flattened={}, in_order=False if layout else None)
        except ValueError:
            held = ", ".join(str(array.shape) for array in arrays.values())
            needed = ", ".join(f"{name} {variable.type.shape}" for name, variable in layer.named_variables().items())
            raise ValueError(
                f"The tensors of {module} in {self._name} have the shapes {held}, but by its config.json the layer "
                f"has {needed}. Check that the two files are of one model."
            ) from None
