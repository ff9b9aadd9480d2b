"""Running a model's method on arrays, a batch at a time, with few compiled shapes."""

from collections.abc import Generator
from contextlib import closing, suppress
from functools import cached_property, partial
from itertools import chain, islice
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pytensor.tensor as T

from framework._support.arguments import count
from framework._support.notices import warn
from framework._support.recent import keep
from framework._support.tracebacks import shortened
from framework.datasets import Dataset, check_schema, in_training_order
from framework.engine import BUILDING, TOKEN, PaddingRunner, Runner, Shared, Tensor, is_key, rows, with_default_updates
from framework.errors import BadIndexError, SlowPathWarning
from framework.layers import (
    Layer,
    PassResult,
    Traced,
    core_of,
    dataset_batches,
    describe,
    kept_for,
    layers_in,
    map_tensors,
    needs_build,
    refuse_missing_mask,
    tensors,
    trace_method,
    variables_in,
)
from framework.model import classes, tables
from framework.model.arguments import Arguments

EVERY_LAYER = "<every layer>"
_FEW_ROWS = 32  # for which padding costs less than a second call
_MOST_SIGNATURES = 96  # whose graphs a model keeps


class Request(NamedTuple):
    """The options of `Model.predict`."""

    batch_size: int
    training: bool
    layer: Layer | str | None
    method: str
    probabilities: bool = False
    compiled: bool = True


# The outputs for some of the rows.
Batch: TypeAlias = list[np.ndarray]


@shortened
def predict(model: Layer, inputs: tuple[Any, ...], named: dict[str, Any], request: Request) -> Any:
    batch_size = count(request.batch_size, "predict: batch_size")
    if not isinstance(request.method, str) or not isinstance(request.layer, Layer | str | None):
        raise TypeError(
            f"predict: method is a name and layer a layer or its path, not {request.method!r} and {request.layer!r}."
        )
    named = {name: in_training_order(value, getattr(model, "schema", None), name) for name, value in named.items()}
    batches: list[Batch] = []
    done = 0

    def prepared(part: tuple[Any, ...]) -> tuple[Arguments, Predictor]:
        arguments = Arguments(getattr(model, request.method), part, named, model.dtype)
        return arguments, _predictor(model, arguments, request)

    remaining = parts(model, request.method, inputs, batch_size)
    first_two = list(islice(remaining, 2))
    if len(first_two) == 2 and not prepared(first_two[0])[1].may_cut:
        first_two = [_as_one([*first_two, *remaining])]
    for part in chain(first_two, remaining):
        arguments, predictor = prepared(part)
        row_count = arguments.rows()
        batches += predictor.run(arguments.arrays, row_count, batch_size, first_row=done)
        done += row_count
    is_plain = len(inputs) == 1 and type(inputs[0]) is np.ndarray and not named
    is_as_given = is_plain and len(arguments.arrays) == 1 and arguments.arrays[0] is inputs[0]
    if is_as_given and not request.probabilities:  # `Model.predict` takes this shortcut for the next such array
        x, options = inputs[0], (request.batch_size, request.training, request.layer, request.method, request.compiled)
        kind = (x.ndim, x.shape[1:], x.dtype, *options)
        keep(kept_for(model, predict), kind, partial(predictor.repeat, batch_size), _MOST_SIGNATURES)
    return predictor.joined(batches)


def parts(
    model: Layer, method: str, inputs: tuple[Any, ...], batch_size: int
) -> Generator[tuple[Any, ...], None, None]:
    """The inputs whole, or a Dataset's a batch at a time."""
    schema = getattr(model, "schema", None)
    if len(inputs) == 1 and isinstance(dataset := inputs[0], Dataset):
        dataset = dataset.encoded_like(schema)
        check_schema(dataset.schema, schema, "The dataset to predict")
        with closing(dataset_batches(dataset, list(dataset.fields), batch_size)) as batches:
            for batch, _ in batches:
                yield (batch | dataset.static,)
    elif len(inputs) == 1 and tables.is_table(inputs[0], schema):
        yield (tables.inputs_of(model, method).read(inputs[0]),)
    elif schema and "columns" in schema and any(hasattr(x, "columns") for x in inputs):
        raise TypeError(
            "This model knows its columns. To have them matched, pass the frame first and other inputs by name."
        )
    else:
        yield (in_training_order(inputs[0], schema), *inputs[1:]) if inputs else ()


def _as_one(batches: list[tuple[Any, ...]]) -> tuple[dict[str, Any]]:
    """All the batches of a Dataset as one, for a model that mixes rows."""
    fields = dict(batches[0][0])
    for name, first in fields.items():
        if not isinstance(first, Shared):
            arrays = [batch[name] for (batch,) in batches]
            if len({array.shape[1:] for array in arrays}) > 1:
                raise ValueError(
                    f"The model's rows may read one another, so predict needs them all at once, whatever batch_size "
                    f"is. But the rows of {name!r} differ in shape from batch to batch. Predict each batch by itself."
                )
            fields[name] = np.concatenate(arrays)
    return (fields,)


def _predictor(model: Layer, arguments: Arguments, request: Request) -> "Predictor":
    if request.compiled and not request.training and _has_new_length(model, arguments):
        predictor = _kept(model, arguments.with_any_length(), request, pads=True)
        if predictor.is_usable:
            return predictor
    return _kept(model, arguments, request, pads=False)


def _built_shape(model: Layer) -> list[int | None]:
    """The shape of the first tensor that the model was built or trained with. Empty if there was none."""
    built_for = core_of(model).built_for
    arguments = [*built_for["args"], *built_for["kwargs"].values()] if built_for else []
    return next((argument["shape"] for argument in arguments if isinstance(argument, dict)), [])


def _has_new_length(model: Layer, arguments: Arguments) -> bool:
    """Whether the first array holds sequences of another length than the model was built or trained for."""
    built = _built_shape(model)
    if not arguments.arrays or len(built) not in (2, 3) or len(built) != len((first := arguments.arrays[0]).shape):
        return False
    # The last axis of floats is a width, to which the layers hold their inputs. So may one of size 1 be, for which a
    # variable would be broadcast in silence.
    is_width = len(built) == 2 and built[1] is not None and (first.dtype.kind == "f" or built[1] == 1)
    return not is_width and built[1] != first.shape[1]


def _kept(model: Layer, arguments: Arguments, request: Request, *, pads: bool) -> "Predictor":
    predictors = kept_for(model, Predictor)
    kind = (request.method, request.training, request.layer, request.probabilities, request.compiled)
    key = (kind, arguments.signature)
    predictor = predictors.get(key)
    if predictor is None or not predictor.traced.is_current():
        with BUILDING:
            predictor = predictors.get(key)
            if predictor is None or not predictor.traced.is_current():  # another thread may have made it meanwhile
                is_first = all(kind != earlier for earlier, _ in predictors)
                made = Predictor(model, arguments, request, is_first=is_first, pads=pads)
                predictor = keep(predictors, key, made, _MOST_SIGNATURES)
    return predictor


class Predictor:
    """One method of a model, for one signature of arguments.

    One that `pads` takes sequences of any length. If that would not be exact, it is not `is_usable`.
    """

    def __init__(self, model: Layer, arguments: Arguments, request: Request, *, is_first: bool, pads: bool) -> None:
        self.traced, self._updating = Traced(model), core_of(model).traces.updating
        self.is_usable = not pads
        # A model that was trained on sequences of any length has been told None for it before.
        is_newly_open = pads and _built_shape(model)[1] is not None
        options: Any = {"narrow": model.dtype == "float32", "shapes_seen": core_of(model).traces.shapes_seen}
        self._runner: Runner | PaddingRunner
        with self.traced.tracing(is_first=is_first):
            if not pads:
                self._trace(model, arguments, request, probes_all_sizes=True)
                self._runner = Runner(self._inputs, self._outputs, self._updates, compiled=request.compiled, **options)
            elif not any(map(needs_build, layers_in(model).values())):  # none is built for an unknown length
                with suppress(Exception):  # a real mistake is raised again, by the trace for this one length
                    self._trace(model, arguments, request, probes_all_sizes=not is_newly_open)
                    sequences = [x for x in self._inputs if x.type.shape[1:2] == (None,)]
                    self._runner = PaddingRunner(self._inputs, sequences, self._outputs, **options)
                    self.is_usable = not self._updates
        # Code that is told None for the length may have computed something else.
        if is_newly_open and self.traced.may_read_types:
            self.is_usable = False

    def _trace(self, model: Layer, arguments: Arguments, request: Request, *, probes_all_sizes: bool) -> None:
        args, kwargs = arguments.symbolic()
        refuse_missing_mask(model, request.method, args, kwargs)
        result = trace_method(
            model,
            request.method,
            args,
            kwargs,
            training=request.training,
            learning=False,
            probes_all_sizes=probes_all_sizes,
        )
        self._nest = result.output if request.layer is None else _output_of(model, result, request.layer)
        if request.probabilities:
            self._nest = classes.probabilities(model, self._nest)
        self._outputs = [T.as_tensor(output) for output in tensors(self._nest)]
        if not self._outputs:
            raise TypeError(f"{describe(model)}.{request.method} gave {self._nest!r}, in which there is no tensor.")
        self._inputs = [variable for variable in tensors([args, kwargs]) if not isinstance(variable, Shared)]
        self._updates = _updates(model, result, self._outputs, request.training)
        self._dtypes = [np.dtype(variable.dtype) for variable in self._inputs]

    def run(self, arrays: list[Any], row_count: int, batch_size: int, first_row: int = 0) -> list[Batch]:
        """The outputs for each batch of these arrays. `first_row` is the number of rows that came before them."""
        if row_count > batch_size and not self.may_cut:
            return self._run_whole(arrays, row_count)
        batches: list[Batch] = []
        start, shared = 0, self._runner.read_shared()
        while start < row_count or not batches:
            size, padded_size = self._next_batch(row_count - start, batch_size, first_row + row_count)
            batch = list(map(np.asarray, [array[start : start + size] for array in arrays], self._dtypes))
            if padded_size > size:
                # With copies of the last row, which pass any check that it passes.
                batch = [array.take(np.arange(padded_size), axis=0, mode="clip") for array in batch]
            try:
                outputs = self._call(batch, shared)
            except BadIndexError as error:
                raise error.located(
                    first_row + start + np.arange(padded_size).clip(max=size - 1), "the input"
                ) from None
            if padded_size > size:
                outputs = [output[: len(output) // padded_size * size] for output in outputs]
            batches.append(outputs)
            start += size
        return batches

    def _run_whole(self, arrays: list[Any], row_count: int) -> list[Batch]:
        where = self._where_rows_meet
        reason = f"rows may meet in {where}" if where else "it keeps state, or its outputs do not go row by row"
        notice = (
            f"predict gives the model all {row_count} rows at once, whatever batch_size is, because {reason}. "
            "If rows are apart, call it on slices of the input."
        )
        if where and where.is_for_want_of_a_rule:
            warn(notice, SlowPathWarning)
        try:
            return self.run(arrays, row_count, batch_size=row_count)
        except Exception as error:
            error.add_note(notice)
            raise

    def repeat(self, batch_size: int, x: np.ndarray) -> Any:
        """The output for one array of a kind that has been checked before. None if the model has been edited."""
        return self.joined(self.run([x], len(x), batch_size)) if self.traced.is_current() else None

    def joined(self, batches: list[Batch]) -> Any:
        """The outputs for all rows, in the nest of lists and dicts that the method returns."""
        outputs = batches[0] if len(batches) == 1 else [np.concatenate(pieces) for pieces in zip(*batches, strict=True)]
        if isinstance(self._nest, Tensor):
            return outputs[0]
        remaining = iter(outputs)
        return map_tensors(lambda _: next(remaining), self._nest)

    def _next_batch(self, left: int, batch_size: int, total: int) -> tuple[int, int]:
        """How many of the rows that are `left` to take next, and the size to pad them to.

        That is the batch size or a power of two, and adds little to the work on all `total` rows. So 1,000 rows are
        four whole batches, and 33 are 32 and then 1.
        """
        size = min(left, batch_size)
        above = min(1 << (size - 1).bit_length(), batch_size)
        if size in (0, batch_size) or (size == above == total) or not self._may_pad:
            return size, size
        most = size + total // 3
        if batch_size <= most:
            return size, batch_size
        if above <= max(most, _FEW_ROWS) or self._updates:  # a second call would draw other noise
            return size, above
        below = 1 << (size.bit_length() - 1)
        return below, below

    def _call(self, batch: list[np.ndarray], shared: list[Any] | None) -> list[np.ndarray]:
        if not self._updates:
            return self._runner(batch, shared)
        with self._updating:
            return self._runner(batch, None)

    @cached_property
    def _rows(self) -> rows.Walk:
        """The proof is made only when it is needed, as for more rows than a batch holds."""
        with BUILDING:
            batch = rows.Walk(dict.fromkeys(self._inputs, rows.Rows(0)))
            batch.follow(self._outputs)
            return batch

    @cached_property
    def may_cut(self) -> bool:
        """Whether the outputs are the same however the rows are divided into batches."""
        keeps_state = any(not is_key(variable) and variable is not TOKEN for variable in self._updates)
        return not keeps_state and all(map(self._rows.is_apart, self._outputs))

    @property
    def _may_pad(self) -> bool:
        return TOKEN not in self._updates and self.may_cut  # the added rows would be printed

    @property
    def _where_rows_meet(self) -> rows.Mixed | None:
        facts = [self._rows.facts.get(output) for output in self._outputs]
        return next((fact for fact in facts if isinstance(fact, rows.Mixed)), None)


def _updates(model: Layer, result: PassResult, outputs: list[Tensor], training: bool) -> dict[Shared, Tensor]:
    """Noise always moves on. The model's other state does only if the model changes it in testing mode."""
    own = {variable: new for variable, new in result.updates if is_key(variable) or variable is TOKEN or not training}
    held = set(variables_in(model).values()) if training else set()
    updates = with_default_updates(outputs, own)
    return {variable: new for variable, new in updates.items() if is_key(variable) or variable not in held}


def _output_of(model: Layer, result: PassResult, layer: Layer | str) -> Any:
    if layer == EVERY_LAYER:
        return {path: _output_of(model, result, path) for path in result.layer_outputs if path}
    paths = {id(member): path for path, member in layers_in(model).items()}
    outputs = result.layer_outputs.get(layer if isinstance(layer, str) else paths.get(id(layer), "?"))
    if outputs is None:
        called = ", ".join(filter(None, result.layer_outputs))
        name = repr(layer) if isinstance(layer, str) else describe(layer)
        raise ValueError(f"The layer {name} was not called, or only inside a loop. These were: {called}.")
    return outputs[0] if len(outputs) == 1 else outputs
