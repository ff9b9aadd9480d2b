"""Running a model's method on arrays, a batch at a time, with few compiled shapes."""

import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as T

from framework.datasets import Dataset
from framework.engine.compile.graph import shared_in, with_default_updates
from framework.engine.ops.checks import BadIndexError
from framework.engine.run.runner import Runner, apply_updates
from framework.engine.types import Shared, Tensor
from framework.layers.core.layer import Layer
from framework.layers.core.passes import Pass, map_tensors, tensors
from framework.layers.core.tree import Outline, describe, variables_in
from framework.model import fields


class Call:
    """The arguments of a method: arrays, which become inputs, and plain values, which are compiled in."""

    def __init__(self, method: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], dtype: str) -> None:
        if len(args) == 1 and isinstance(given := args[0], Mapping):
            args, kwargs = (), fields.chosen(method, {**given, **kwargs}) | kwargs
        self.arrays: list[Any] = []
        self._names: list[str] = []
        self._dtype = dtype
        self.key = (
            tuple([self._note(value, f"input {i + 1}") for i, value in enumerate(args)]),
            tuple([(name, self._note(value, name)) for name, value in kwargs.items()]),
        )

    def _note(self, value: Any, name: str) -> tuple[Any, ...]:
        if type(value) is not np.ndarray or value.dtype.kind not in "biuf":
            if value is None or isinstance(value, bool | int | float | str | Shared):
                return "plain", type(value), value
            if isinstance(value, tuple) and value and all(isinstance(part, np.ndarray | tuple) for part in value):
                return "tuple", *(self._note(part, name) for part in value)
            if isinstance(value, Tensor):
                raise TypeError(f"{name} is symbolic. Pass arrays here; on a symbolic input, call the model itself.")
            value = fields.as_rows(value, name)
        if not value.shape:
            return self._note(value[()].item(), name)
        self.arrays.append(value)
        self._names.append(name)
        return "array", self._dtype if value.dtype.kind == "f" else value.dtype.name, value.shape[1:]

    def rows(self) -> int:
        lengths = [len(array) for array in self.arrays]
        if len(set(lengths)) > 1:
            listing = ", ".join(f"{name} has {length}" for name, length in zip(self._names, lengths, strict=True))
            raise ValueError(f"Every input needs one row per example, but their lengths differ: {listing}.")
        return lengths[0] if lengths else 0

    def symbolic(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        def make(note: tuple[Any, ...]) -> Any:
            if note[0] == "tuple":
                return tuple(map(make, note[1:]))
            return fields.symbolic(None, *note[1:]) if note[0] == "array" else note[2]

        return tuple(map(make, self.key[0])), {name: make(note) for name, note in self.key[1]}


class Predictor:
    """One method of a model, compiled for one kind of arguments."""

    def __init__(self, model: Layer, method: str, call: Call, training: bool, layer: Layer | str | None) -> None:
        args, kwargs = call.symbolic()
        record, walk = model._trace(method, args, kwargs, training=training, learning=False)
        self._shape = record.output if layer is None else _output_of(walk, layer)
        self._outputs = [T.as_tensor(output) for output in tensors(self._shape)]
        if not self._outputs:
            raise TypeError(f"{describe(model)}.{method} gave {self._shape!r}, in which there is no tensor.")
        # Noise always moves on. Other state does only if the model changes it in testing mode.
        state = {} if training else {variable: new for variable, new in record.updates if variable not in walk.draws}
        updates = state | {key: new for key, new in record.updates if key in walk.draws}
        updates = with_default_updates(self._outputs, updates)
        if training:
            held = set(variables_in(model).values())
            updates = {v: new for v, new in updates.items() if v not in held or v.type.dtype == "uint64"}
        self._updated = list(updates)
        inputs = [variable for variable in tensors([args, kwargs]) if not isinstance(variable, Shared)]
        self._dtypes = [np.dtype(variable.dtype) for variable in inputs]
        with pytensor.config.change_flags(floatX=model.dtype):
            self._runner = Runner(inputs, [*self._outputs, *updates.values()], narrow=model.dtype == "float32")
        self._may_pad = not state
        self._trial: tuple[int, int] | None = None  # a size, and what it is padded to
        self._weights = [variable for variable in shared_in(self._outputs) if variable not in updates]
        self._tried_with: list[Any] | None = None
        self.outline = Outline(model)

    def run(self, call: Call, batch_size: int, batches: list[list[np.ndarray]], sizes: list[int]) -> None:
        """Add the outputs of each batch to `batches`, and its number of rows to `sizes`."""
        rows = call.rows()
        for start in range(0, max(rows, 1), batch_size):
            arrays = call.arrays if rows <= batch_size else [a[start : start + batch_size] for a in call.arrays]
            batch = [np.asarray(array, dtype) for array, dtype in zip(arrays, self._dtypes, strict=True)]
            size = min(batch_size, rows - start)
            try:
                values = self._padded(batch, size, batch_size) or self._exact(batch)
            except BadIndexError as error:
                raise error.located(sum(sizes) + np.arange(size), "the input") from None
            if self._updated:
                apply_updates(self._updated, values[len(self._outputs) :])
            batches.append(values[: len(self._outputs)])
            sizes.append(size)

    def shortcut(self, x: np.ndarray, batch_size: int) -> Callable[[np.ndarray], Any] | None:
        """A quicker way to repeat the plainest call, on one array like `x`. For one row, Python is most of the time."""
        if self._updated or not isinstance(self._shape, Tensor) or not x.ndim or len(x) != _room(len(x), batch_size):
            return None
        run, is_current = self._runner.shortcut(x.astype(self._dtypes[0], copy=False)), self.outline.is_current
        return run and (lambda x: run(x) if is_current() else None)

    def _exact(self, batch: list[np.ndarray]) -> list[Any]:
        values = self._runner(batch)
        values[: len(self._outputs)] = map(np.array, values[: len(self._outputs)])
        return values

    def _padded(self, batch: list[np.ndarray], size: int, batch_size: int) -> list[Any] | None:
        """Run a short batch at one of a few sizes, unless the extra rows would change the real ones' results."""
        room = _room(size, batch_size)
        if size in (0, room) or not self._may_pad:
            return None
        self._trial = self._trial or (size, room)
        try:
            return self._real_rows(batch, room, "edge") if self._ignores_padding(batch, *self._trial) else None
        except BadIndexError:  # the exact call names the row
            return None

    def _real_rows(self, batch: list[np.ndarray], room: int, mode: Any) -> list[Any]:
        size, count = len(batch[0]), len(self._outputs)
        values = self._exact([np.pad(a, [(0, room - size)] + [(0, 0)] * (a.ndim - 1), mode) for a in batch])
        self._may_pad &= all(output.shape[:1] == (room,) for output in values[:count])
        return [output[:size] if output.ndim else output for output in values[:count]] + values[count:]

    def _ignores_padding(self, batch: list[np.ndarray], size: int, room: int) -> bool:
        """Try two paddings against none, always at one size. New weights need a new trial."""
        weights = [variable.container.storage[0] for variable in self._weights]
        if self._tried_with is None or any(
            was() is not now for was, now in zip(self._tried_with, weights, strict=True)
        ):
            count = len(self._outputs)
            trial = [array[np.arange(size) % len(array)] for array in batch]
            if not any(array[-1].any() for array in trial):
                return False  # zeros would be no other padding
            edge, zeros = (self._real_rows(trial, room, mode) for mode in ("edge", "constant"))
            self._may_pad = self._may_pad and all(map(_same, edge[:count], zeros[:count], self._exact(trial)[:count]))
            self._tried_with = [weakref.ref(variable.container.storage[0]) for variable in self._weights]
        return self._may_pad

    def joined(self, batches: list[list[np.ndarray]], sizes: list[int]) -> Any:
        """The batches' outputs as one, in the nest of lists and dicts that the method returns."""
        arrays = batches[0]
        if len(batches) > 1:
            if any(out.shape[:1] != (size,) for size, outs in zip(sizes, batches, strict=True) for out in outs):
                raise ValueError(
                    f"An output has no row per example (the shapes are {[out.shape for out in arrays]}), so batches "
                    f"cannot be joined. Put the batch axis first, or pass batch_size={sum(sizes)} to run all at once."
                )
            arrays = [np.concatenate(parts) for parts in zip(*batches, strict=True)]
        if isinstance(self._shape, Tensor):
            return arrays[0]
        remaining = iter(arrays)
        return map_tensors(lambda _: next(remaining), self._shape)


def _room(size: int, batch_size: int) -> int:
    """The least of the batch size, an eighth of it, an eighth of that and so on down to 1, that holds `size` rows."""
    room = batch_size
    while room > 1 and max(room // 8, 1) >= size:
        room = max(room // 8, 1)
    return room


def _same(padded: np.ndarray, other: np.ndarray, exact: np.ndarray) -> bool:
    """Two paddings run one program and must agree exactly. That of another size may round otherwise."""
    if padded.shape != exact.shape or not np.array_equal(padded, other, equal_nan=True):
        return False
    scale = np.abs(exact, where=np.isfinite(exact), out=np.zeros_like(exact)).max(initial=0)
    return np.allclose(padded, exact, rtol=0, atol=1e-4 * scale, equal_nan=True)


def _output_of(walk: Pass, layer: Layer | str) -> Any:
    path = layer if isinstance(layer, str) else walk.path(layer)
    if path not in walk.outputs:
        called = ", ".join(filter(None, walk.outputs))
        name = repr(layer) if isinstance(layer, str) else describe(layer)
        raise ValueError(f"The layer {name} was not called, or only inside a loop. These were: {called}.")
    outputs = walk.outputs[path]
    return outputs[0] if len(outputs) == 1 else outputs


def batches_of(dataset: Dataset, batch_size: int) -> Iterator[dict[str, np.ndarray]]:
    with closing(dataset.windows(batch_size, seed=None)) as windows:
        for window in windows:
            for rows in window.rows:
                yield {name: values[rows] for name, values in window.data.items()} | dataset.static
