"""Handing a file's tensors to layers. Each is read only when its turn comes, which keeps memory low."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal

import numpy as np

from framework.layers import Dense, Embedding, Layer, quantize
from framework.weights import LoadReport, assign, import_weights, read_arrays

_TORCH_NAMES = {
    "W": "weight",
    "b": "bias",
    "gamma": "weight",
    "beta": "bias",
    "mean": "running_mean",
    "variance": "running_var",
}
_ROWS = 256  # of two tables, that are compared at a time
KEY_BIAS = "the keys' bias adds the same to each score, and changes nothing"


class Tensors:
    def __init__(self, path: Path, name: str, precision: str) -> None:
        self._arrays = read_arrays(path, lazy=True)
        self._name = name
        self._precision = precision
        self._matrices: dict[Layer, Any] = {}  # unread until `finish`, which sees the layers that are tied to them
        self._skipped: dict[str, str] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._arrays

    def rename(self, new_name: Callable[[str], str]) -> None:
        renamed = {new_name(name): array for name, array in self._arrays.items()}
        if len(renamed) < len(self._arrays):
            raise ValueError(f"The weights of {self._name} hold one tensor under two names. Are they of one model?")
        self._arrays = renamed

    def look(self, name: str) -> np.ndarray:
        return np.asarray(self._unread(name))

    def are_equal(self, name: str, other: str) -> bool:
        first, second = self._unread(name), self._unread(other)
        if first.shape != second.shape or not first.shape:
            return False
        pieces = (slice(start, start + _ROWS) for start in range(0, first.shape[0], _ROWS))
        return all(np.array_equal(first[rows], second[rows]) for rows in pieces)

    def _unread(self, name: str) -> Any:
        if name not in self._arrays:
            raise ValueError(
                f"The weights of {self._name} lack the tensor {name}, which its config.json calls for. "
                "Check that the two files are of one model, or fetch them again."
            )
        if self._arrays[name].dtype.kind != "f":
            raise ValueError(f"The tensor {name} of {self._name} holds {self._arrays[name].dtype}. Is it quantised?")
        return self._arrays[name]

    def take(self, name: str) -> np.ndarray:
        array = self.look(name)
        del self._arrays[name]
        return array

    def give(self, layer: Layer, module: str) -> None:
        """Fill one layer from the PyTorch module of this name."""
        variables = layer.named_variables()
        names = {key: f"{module}.{_TORCH_NAMES[key]}" for key in variables}
        if not isinstance(layer, Dense | Embedding):
            self._import(layer, module, {_TORCH_NAMES[key]: self.take(name) for key, name in names.items()}, "torch")
            return
        # These matrices are most of a model, so none is read whole. The file has a row for each output of either.
        arrays = {key: self._unread(name) for key, name in names.items()}
        needed = {key: variable.type.shape for key, variable in variables.items()}
        if isinstance(layer, Dense):
            needed["W"] = needed["W"][::-1]
        if needed != {key: array.shape for key, array in arrays.items()}:
            raise self._misfit(layer, module, arrays)
        self._matrices[layer] = self._arrays.pop(names.pop("W"))
        for key, name in names.items():
            assign({name: variables[key]}, {name: self.take(name)}, source=self._name)

    def give_arrays(self, layer: Layer, module: str, **arrays: np.ndarray) -> None:
        """Fill one layer with arrays that have come from `module`, and are in our layout."""
        self._import(layer, module, arrays, layout=None)

    def leave(self, pattern: str, reason: str) -> list[str]:
        names = [name for name in self._arrays if re.fullmatch(pattern, name)]
        for name in names:
            self._skipped[name] = reason
            del self._arrays[name]
        return names

    def finish(self, model: Layer) -> LoadReport:
        """Read the matrices. A tensor that is left over shows that the configuration describes another model."""
        if self._arrays:
            names = ", ".join(list(self._arrays)[:5]) + (" and more" if len(self._arrays) > 5 else "")
            raise ValueError(
                f"The weights of {self._name} hold {names}, for which its config.json has no place. "
                "Check that the two files are of one model."
            )
        quantize(model, self._precision, weights=self._matrices)
        return LoadReport(tuple(model.named_variables()), self._skipped)

    def _import(
        self, layer: Layer, module: str, arrays: Mapping[str, np.ndarray], layout: Literal["torch"] | None
    ) -> None:
        try:
            # A single layer has nothing to pair or to flatten. Saying so saves tracing it.
            import_weights(layer, arrays, layout=layout, flattened={}, in_order=False if layout else None)
        except ValueError:
            raise self._misfit(layer, module, arrays) from None
        if self._precision != "float32":
            quantize(layer, self._precision)  # now, so that the whole model is never in memory in float32

    def _misfit(self, layer: Layer, module: str, arrays: Mapping[str, Any]) -> ValueError:
        held = ", ".join(str(array.shape) for array in arrays.values())
        needed = ", ".join(f"{name} {variable.type.shape}" for name, variable in layer.named_variables().items())
        return ValueError(
            f"The tensors of {module} in {self._name} have the shapes {held}, but by its config.json the layer "
            f"has {needed}. Check that the two files are of one model."
        )
