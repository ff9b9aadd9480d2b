"""From a model to a checked ONNX file."""

import importlib.util
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import onnx
import pytensor.tensor as T

from framework._support.files import PathLike, replacing
from framework._support.frames import is_frame
from framework.engine import TOKEN, Tensor, float_type, is_key, rows, with_default_updates
from framework.layers import Layer, PassResult, core_of, describe, layers_in, tensors
from framework.model import classes, prediction, tables
from framework.model.onnx.axes import free_axes, open_shapes
from framework.model.onnx.blame import explained
from framework.model.onnx.call import MOST_ROWS, Call
from framework.onnx import TEXT, Builder, NoForm, Translation, Value, check, first_largest

Arrays = dict[str, np.ndarray]


class Options(NamedTuple):
    """The options of `Model.export_onnx`."""

    method: str
    raw_columns: bool
    labels: bool


class _RawColumns(NamedTuple):
    """The columns of a table as a file's inputs, with an example."""

    reader: Any  # A `TableInputs`.
    columns: Arrays
    fields: Arrays  # What `predict` makes of those.


def export(model: Layer, path: PathLike, example: tuple[Any, ...], named: dict[str, Any], options: Options) -> None:
    table = _raw_columns(model, example, options.method) if options.raw_columns else None
    call = Call(model, options.method, (table.fields,) if table else example, named)
    call.trace(open_shapes(call, []))  # This builds a new model.
    with _keeping_summary(model):
        file = _File(call, options, table)
        content = file.content()
        if importlib.util.find_spec("onnxruntime"):
            check(content, file.cases())
    with replacing(path) as temporary:
        temporary.write_bytes(content)


def _raw_columns(model: Layer, example: tuple[Any, ...], method: str) -> _RawColumns:
    reader = tables.inputs_of(model, method)
    if len(example) > 1 or (example and not (is_frame(example[0]) or isinstance(example[0], str | os.PathLike))):
        raise TypeError("With raw_columns=True, the example is a frame or the path of a table. It may be left out.")
    return _RawColumns(reader, *reader.onnx_example(example[0] if example else None, MOST_ROWS))


@contextmanager
def _keeping_summary(model: Layer) -> Iterator[None]:
    """Each pass notes its shapes for `summary`, which should not show those that an export has tried."""
    noted = [(core_of(layer), core_of(layer).output_shapes) for layer in layers_in(model).values()]
    try:
        yield
    finally:
        for own, shapes in noted:
            own.output_shapes = shapes


class _File:
    """One export. With a `table`, the fields that come from it are made of its raw columns."""

    def __init__(self, call: Call, options: Options, table: _RawColumns | None) -> None:
        self.call = call
        self.model = call.model
        self.options = options
        self.table = table
        self.prepared = list(table.fields) if table else []
        self.axes = free_axes(call, fixed=self.prepared)
        columns = list(table.columns) if table else []
        self.input_names = [*columns, *(name for name in call.arrays if name not in self.prepared)]

    def content(self) -> bytes:
        inputs, result = self.call.trace(open_shapes(self.call, self.axes))
        with float_type(self.model.dtype):
            output = classes.probabilities(self.model, result.output) if self.options.labels else result.output
            outputs = {name: T.as_tensor(variable) for name, variable in self._by_name(output).items()}
            builder = Builder([*self.input_names, *outputs, self._apart("label")])
            values = self._translated(builder, inputs, list(outputs.values()))
            self._check_is_stateless(result)
            has_rows = rows.stay_apart(list(inputs.values()), list(outputs.values()))
        for (name, variable), value in zip(outputs.items(), values, strict=True):
            shape = ("batch", *variable.type.shape[1:]) if has_rows else variable.type.shape
            if self.options.labels:
                builder.output(self._apart("label"), _label(value, classes.names_of(self.model)), shape[:-1])
            builder.output(name, value, shape)
        if (size := builder.constant_bytes()) >= onnx.checker.MAXIMUM_PROTOBUF:
            raise ValueError(f"{describe(self.model)} has {size} bytes of weights, but an ONNX file holds only 2 GB.")
        written = builder.finish(type(self.model).__name__)
        metadata = {
            "schema": getattr(self.model, "schema", None),
            "units": self.table and self.table.reader.onnx_units(),
        }
        onnx.helper.set_model_props(written, {key: json.dumps(value) for key, value in metadata.items() if value})
        content = written.SerializeToString()
        onnx.checker.check_model(content, full_check=True)
        return content

    def cases(self) -> Iterator[tuple[Arrays, Arrays]]:
        """Inputs with what the model gives for them: the example, and then other sizes on all the free axes."""
        columns = self.table.columns if self.table else {}
        yield self._case(self.call.arrays, columns)
        count = len(next(iter(self.call.arrays.values())))
        other = count - 1 if count > 1 else 2
        resized = {name: _with_rows(array, other) for name, array in self.call.arrays.items()}
        for free in self.axes:
            for name, axis in free.places:
                resized[name] = _with_length(resized[name], free.other_size, axis)
        yield self._case(resized, {name: _with_rows(array, other) for name, array in columns.items()})

    def _case(self, arrays: Arrays, columns: Arrays) -> tuple[Arrays, Arrays]:
        request = prediction.Request(MOST_ROWS, False, None, self.options.method, self.options.labels)
        expected = prediction.predict(self.model, *self.call.with_inputs(arrays), request)
        return {name: arrays[name] for name in arrays if name not in self.prepared} | columns, self._by_name(expected)

    def _declared_inputs(self, builder: Builder) -> dict[str, Value]:
        """The value of each array among the method's arguments, from the file's inputs."""
        values = self.table.reader.to_onnx(builder) if self.table else {}
        axis_names = {place: free.name for free in self.axes for place in free.places}
        for name, array in self.call.arrays.items():
            if name not in self.prepared:
                row_shape = [axis_names.get((name, axis), array.shape[axis]) for axis in range(1, array.ndim)]
                values[name] = builder.input(name, array.dtype, ["batch", *row_shape])
        return values

    def _with_checked_sizes(self, builder: Builder, values: dict[str, Value]) -> dict[str, Value]:
        """ONNX Runtime lets axes of one name differ in size, and would broadcast one of size 1 over the others."""
        values = dict(values)
        batch = [(name, 0) for name in self.call.arrays]
        for (first, axis), *others in [batch, *(free.places for free in self.axes)]:
            for name, _ in others:
                agree = values[name].size(axis).equals(values[first].size(axis))
                problem = f"The inputs {first!r} and {name!r} differ in the size of axis {axis}"
                values[name] = builder.checked(values[name], agree, problem)
        for name, axis in (free.places[0] for free in self.axes if not free.takes_one):
            problem = f"Axis {axis} of {name!r} needs a size above 1, since the model treats a size of 1 apart"
            values[name] = builder.checked(values[name], values[name].size(axis) > 1, problem)
        return values

    def _translated(self, builder: Builder, inputs: dict[str, Tensor], outputs: list[Tensor]) -> list[Value]:
        values = self._with_checked_sizes(builder, self._declared_inputs(builder))
        translation = Translation(builder, narrow=self.model.dtype == "float32")
        try:
            return translation.run(list(inputs.values()), outputs, [values[name] for name in inputs])
        except NoForm as error:
            raise explained(error, self.model, outputs) from None

    def _check_is_stateless(self, result: PassResult) -> None:
        updates = with_default_updates(tensors(result.output), dict(result.updates))
        if changed := [variable for variable in updates if not is_key(variable) and variable is not TOKEN]:
            raise NotImplementedError(
                f"{describe(self.model)} changes {changed[0]} when it predicts, but an ONNX file has no state. Update "
                "it only if self.training, or take it as an input and give its new value as an output."
            )

    def _by_name(self, output: Any) -> dict[str, Any]:
        found = {"probabilities": output} if self.options.labels else dict(_leaves(output, None))
        if not found:
            raise TypeError(f"{describe(self.model)}.{self.options.method} gives no tensor, so no file can be made.")
        return {self._apart(name): value for name, value in found.items()}

    def _apart(self, name: str) -> str:
        """ONNX does not let an output have an input's name."""
        return self._apart(f"output_{name}") if name in self.input_names else name


def _leaves(nest: Any, name: str | None) -> Iterator[tuple[str, Any]]:
    """The tensors or arrays of an output, named by their keys and positions."""
    if isinstance(nest, Tensor | np.ndarray):
        yield name or "output", nest
    elif isinstance(nest, Mapping) or hasattr(nest, "_asdict"):
        for key, part in (nest if isinstance(nest, Mapping) else nest._asdict()).items():
            yield from _leaves(part, f"{name}_{key}" if name else str(key))
    elif isinstance(nest, list | tuple):
        for index, part in enumerate(nest):
            yield from _leaves(part, f"{name or 'output'}_{index}")


def _label(probabilities: Value, names: np.ndarray | None) -> Value:
    """The likeliest class of each row, as its name if the classes have names."""
    is_defined = ~probabilities.then("IsNaN")
    problem = "A row has no label: its output is NaN. Is its input finite?"
    best = first_largest(probabilities.builder.checked(probabilities, is_defined, problem))
    if names is None:
        return best
    return best.builder.constant(names, TEXT if names.dtype.kind == "U" else None).take(best)


def _with_rows(array: np.ndarray, count: int) -> np.ndarray:
    return array.take(np.arange(count), axis=0, mode="wrap")


def _with_length(array: np.ndarray, size: int, axis: int) -> np.ndarray:
    """Cut short, or extended with zeros. Those are padding in a mask, so no sequence outgrows the model's context."""
    widths = [(0, size * (index == axis)) for index in range(array.ndim)]
    return np.pad(array, widths).take(np.arange(size), axis)
