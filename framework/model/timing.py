"""How long each layer of a model takes by itself, forwards and backwards."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as T
from pytensor.graph.replace import graph_replace

from framework.engine import Shared, Tensor, before_grad, float_type, free_inputs, function, resident, shared_in
from framework.layers import Call, frozen_variables, params_in, tensors, trace_method
from framework.model import fields
from framework.model.model import Model, trained_method

_LEAST_CALLS = 3
_LEAST_SECONDS = 0.02


def layer_times(model: Model, batch: Mapping[str, np.ndarray], static: Mapping[str, Shared]) -> dict[str, float]:
    """By path: the seconds of a layer's calls on this batch, with their gradients and with the layers inside them.

    XLA fuses a whole step, in which layers cannot be told apart. So each call is compiled and timed alone.
    """
    method = trained_method(model)
    inputs = {name: fields.symbolic(name, values.dtype, values.shape[1:]) for name, values in batch.items()}
    given = fields.chosen(getattr(model, method), inputs | dict(static))
    result = trace_method(model, method, (), given, training=True, learning=False)
    # A call in the body of a loop has no arguments of its own to be given. Its time is in that of its caller.
    calls = [call for call in _in_order(result.calls) if call.path and free_inputs(_ends(call)) <= {*inputs.values()}]
    trained = set(params_in(model).values()) - frozen_variables(model)

    seconds: dict[str, float] = {}
    with float_type(model.dtype):
        arguments = list(dict.fromkeys(x for call in calls for x in call.arguments if x.owner))
        compute = function(list(inputs.values()), arguments, on_unused_input="ignore", no_default_updates=True)
        values = dict(zip([*inputs.values(), *arguments], [*batch.values(), *compute(*batch.values())], strict=True))
        # A step does not pay for a call from Python, which takes longer than a small layer does.
        overhead = _least_time(function([], [resident(pytensor.shared(np.zeros(1))) + 1]))
        for call in calls:
            path = str(call.path)
            seconds[path] = seconds.get(path, 0.0) + max(_least_time(_alone(call, values, trained)) - overhead, 0.0)
    return seconds


def _in_order(calls: Sequence[Call]) -> Iterator[Call]:
    for call in calls:
        yield call
        yield from _in_order(call.inner)


def _ends(call: Call) -> list[Tensor]:
    return [*call.arguments, *tensors(call.output)]


def _alone(call: Call, values: Mapping[Tensor, np.ndarray], trained: set[Shared]) -> Callable[[], Any] | None:
    """The call's outputs and gradients as a function, whose arguments lie on the device. None if it does nothing."""
    outputs = [output for output in tensors(call.output) if output not in call.arguments]
    if not outputs:
        return None
    # A layer may also read a field that it was not handed, such as a mask.
    sources = dict.fromkeys([*(x for x in call.arguments if x in values), *free_inputs(outputs)])
    held = {x: resident(pytensor.shared(values[x], shape=x.type.shape)) for x in sources}
    outputs = before_grad(graph_replace(outputs, held, strict=False))

    # A step takes the gradient of an argument only if something before it is trained.
    wanted = [held[x] for x in held if _is_float(x) and trained.intersection(shared_in([x]))]
    wanted += [variable for variable in shared_in(outputs) if variable in trained]
    if wanted and (floats := list(filter(_is_float, outputs))):
        cost = sum(T.square(output).sum() for output in floats)
        grads = pytensor.grad(
            cost, wanted, disconnected_inputs="ignore", return_disconnected="none", null_gradients="return"
        )
        outputs += [grad for grad in grads if isinstance(grad, Tensor)]
    return function([], outputs, no_default_updates=True)


def _is_float(x: Tensor) -> bool:
    return x.dtype.startswith("float")


def _least_time(run: Callable[[], Any] | None) -> float:
    if run is None:
        return 0.0
    run()  # This one compiles.
    times: list[float] = []
    while len(times) < _LEAST_CALLS or sum(times) < _LEAST_SECONDS:
        started = time.perf_counter()
        run()
        times.append(time.perf_counter() - started)
    return min(times)
