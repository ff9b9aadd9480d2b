"""Applying a layer: inside a pass, or as the root of a new one."""

import inspect
from collections.abc import Callable
from typing import Any

import pytensor.tensor as T

from framework._support.tracebacks import locate
from framework.engine import BUILDING, Shared, Tensor, free_inputs
from framework.layers.core import building, staleness
from framework.layers.core.freezing import frozen_variables
from framework.layers.core.host_noise import without_host_noise
from framework.layers.core.nests import map_tensors, shapes_of, tensors
from framework.layers.core.padding import refusing_own_padding
from framework.layers.core.passes import Pass, PassResult, current, loop_error
from framework.layers.core.settings import is_built_in
from framework.layers.core.tree import Node, Origin, core_of, describe, layers_in, needs_build, own_dtype, variables_in


def apply_layer(active: Pass, layer: Node, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """One call of a layer's method within a pass. The layer is built first if need be."""
    is_held, is_forward = active.path(layer) is not None, method == "forward"
    if not is_held:
        core_of(layer).origin = Origin(seed=core_of(layer).origin.seed, dtype=core_of(active.root).origin.dtype)
    # Dividing by a size, or a NumPy constant, widens a tensor to float64. In a float32 model it goes no further.
    narrow = core_of(layer).origin.dtype == "float32" and own_dtype(active.root)

    def in_dtype(x: Tensor) -> Tensor:
        return x.astype("float32") if narrow and x.dtype == "float64" else x

    def body() -> Any:
        given, named = map_tensors(lambda x: _with_sizes(active, in_dtype(x)), (args, kwargs))
        try:
            if is_forward or needs_build(layer):
                building.ensure_built(layer, given, named, for_forward=is_forward)
            if not is_held and variables_in(layer):
                active.require_held(layer, f"variables ({', '.join(variables_in(layer))})")
            output = getattr(layer, method)(*given, **named)
            if is_forward and not is_built_in(forward := layer.forward):
                arguments = dict(zip(inspect.signature(forward).parameters, given, strict=False)) | named
                output = refusing_own_padding(active, describe(layer), [given, named], arguments.get("mask"), output)
        except Exception as error:
            if error is not active.failure:
                shapes = shapes_of([given, named]) or "()"
                locate(error, f"In the layer {describe(layer)}, called on the shapes {shapes}.")
                active.failure = error
            raise
        if output is None:
            raise TypeError(f"{describe(layer)}.{method} returned None. It needs a return statement.")
        return map_tensors(in_dtype, output)

    output = active.call(layer, body, (args, kwargs))
    if is_forward:
        core_of(layer).output_shapes = shapes_of(output)
    return output


def _with_sizes(active: Pass, x: Tensor) -> Tensor:
    """`x`, with every size in its type that does not depend on the batch."""
    if None not in x.type.shape[1:] or (x.owner is None and not isinstance(x, Shared)):
        return x
    if not active.probes_all_sizes and (x.type.shape[-1] is not None or x.ndim > 3):
        return x
    sizes = (x.type.shape[0], *active.probe.shape(x)[1:])
    return x if sizes == x.type.shape else T.specify_shape(x, sizes)


def trace_method(
    root: Node,
    method: str,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    *,
    training: bool,
    learning: bool,
    probes_all_sizes: bool = True,
) -> PassResult:
    """A pass through one method of `root`. `Pass` describes the options."""

    def body(active: Pass) -> Any:
        active.probes_all_sizes = probes_all_sizes
        return apply_layer(active, root, method, args, kwargs)

    def run() -> PassResult:
        return run_pass(root, body, (args, kwargs), training, learning)

    name = f"{describe(root)}.{method}"
    result = without_host_noise(name, run, (args, kwargs), lambda result: [result.output, result.updates])
    if learning and method == "forward":  # what a model was trained on says more than what it was first shown
        building.note_arguments(root, args, kwargs, for_forward=True)
    if learning or not training:  # `predict(training=True)` drops the updates
        staleness.note_updates(dict(result.updates))
    given = free_inputs(tensors([args, kwargs, result.output]))
    for name, value in [*result.updates, *result.stats.items()]:
        if not free_inputs([value]) <= given:
            raise loop_error(
                f"The new value of {name} comes from a variable that is no input, as in the body of a scan"
            )
    return result


def run_pass(root: Node, body: Callable[[Pass], Any], inputs: Any, training: bool, learning: bool) -> PassResult:
    if current.get() is not None:
        raise RuntimeError(f"{describe(root)} cannot be traced or run inside another forward. Call it as a layer.")
    with BUILDING:
        dtype, layers = own_dtype(root) or core_of(root).origin.dtype, layers_in(root).values()
        # Freezes choose among variables, which a first pass may have to make.
        if any(core_of(layer).freezes for layer in layers) and any(map(needs_build, layers)):
            Pass(root, training, learning).run(body, inputs, dtype)
        return Pass(root, training, learning, frozen_variables(root)).run(body, inputs, dtype)
