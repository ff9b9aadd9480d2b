"""Fitting a model's preparation layers to whatever reaches them from a dataset."""

import itertools
from contextlib import closing

import numpy as np
from pytensor.graph.traversal import graph_inputs

from framework.datasets import Dataset
from framework.engine import Tensor, function
from framework.layers import (
    Fitted,
    Layer,
    Moments,
    applications,
    dataset_batches,
    describe,
    layers_in,
    needs_build,
    refuse_if_rounded_away,
    rows_per_batch,
    trace_method,
)
from framework.model import fields

_Application = tuple[Fitted, Tensor, Tensor | None]


def fit_layers(model: Layer, method: str, data: Dataset, *, refit: bool = False, batches: int | None = None) -> None:
    """Fit the unfitted layers that `method` calls. One pass over the data serves all that do not feed each other."""
    # A layer that is not built yet may still make such layers, in its build().
    if not any(isinstance(layer, Fitted) or needs_build(layer) for layer in layers_in(model).values()):
        return
    inputs = fields.symbolic_batch(data.fields)
    seen: list[_Application] = []
    token = applications.set(seen)
    try:
        given = fields.chosen(getattr(model, method), inputs | data.static)
        trace_method(model, method, (), given, training=False, learning=False)
    finally:
        applications.reset(token)
    pending = {layer for layer, _, _ in seen if refit or not layer.fitted}
    while seen := [application for application in seen if application[0] in pending]:
        if data.size is None and batches is None:
            raise ValueError(
                f"{describe(seen[0][0])} must be fitted before training, and a stream may never end. "
                "Say how much of it to read, as in model.prepare(train, batches=100)."
            )
        unfitted = {layer.count for layer, _, _ in seen}
        ready = [application for application in seen if unfitted.isdisjoint(graph_inputs([application[1]]))]
        pending -= _fit(ready, inputs, data, batches)


def _fit(ready: list[_Application], inputs: dict[str, Tensor], data: Dataset, batches: int | None) -> set[Fitted]:
    wanted = list(dict.fromkeys(tensor for _, x, mask in ready for tensor in (x, mask) if tensor is not None))
    roots = set(graph_inputs(wanted))
    used = {name: variable for name, variable in inputs.items() if variable in roots}
    # A first layer gets the fields as they are, and then there is nothing to compile.
    computed = [tensor for tensor in wanted if tensor not in used.values()]
    run = function(list(used.values()), computed, on_unused_input="ignore") if computed else None
    moments = {layer: layer.start_fitting() for layer, _, _ in ready}
    # A float32 model rounds float64 data before a layer sees it, so what is lost there shows only in the fields.
    narrowed = {name: Moments(False) for name, variable in used.items() if _is_narrowed(variable, ready)}
    size = rows_per_batch([tensor.type.shape[1:] for tensor in [*used.values(), *wanted]])
    with closing(dataset_batches(data, [*used, "weights"], size)) as read:
        for batch, numbers in itertools.islice(read, batches):
            arrays = [batch[name].astype(variable.dtype, copy=False) for name, variable in used.items()]
            values = dict(zip([*used.values(), *computed], arrays + (run(*arrays) if run else []), strict=True))
            for layer, x, mask in ready:
                layer.add_fitting_batch(
                    moments[layer], values[x], values.get(mask), numbers, weights=batch.get("weights")
                )
            for name, gathered in narrowed.items():
                rows = _real_rows(batch[name], batch.get("mask"), batch.get("weights"))
                gathered.add(rows, np.ones(len(rows)))
    for name, gathered in narrowed.items():
        if gathered.count:
            who = f"The field {name!r}, to which {describe(ready[0][0])} is fitted"
            refuse_if_rounded_away(who, gathered, np.sqrt(gathered.variance))
    for layer, gathered in moments.items():
        layer.finish_fitting(gathered)
    return set(moments)


def _is_narrowed(field: Tensor, ready: list[_Application]) -> bool:
    return field.dtype == "float64" and field in graph_inputs([x for _, x, _ in ready if x.dtype == "float32"])


def _real_rows(values: np.ndarray, mask: np.ndarray | None, weights: np.ndarray | None) -> np.ndarray:
    """A field as a matrix with a column for each feature, less padding and rows that have no weight or a NaN."""
    if weights is not None and weights.size == len(values):
        values = values[weights.ravel() > 0]
        mask = None if mask is None else mask[weights.ravel() > 0]
    if mask is not None and mask.shape == values.shape[: mask.ndim]:
        values = values[mask != 0]
    rows = values.reshape(-1, values.shape[-1] if values.ndim > 1 else 1)
    return rows[np.isfinite(rows).all(axis=1)]
