"""`theano.scan` and its short forms, which return their updates beside their outputs."""

import inspect
import warnings
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import pytensor
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import graph_inputs
from pytensor.scan.basic import get_updates_and_outputs
from pytensor.scan.utils import until

from framework.compat.broadcasting import patternbroadcast
from framework.engine import Shared, Tensor, noise

__all__ = ["foldl", "foldr", "map", "reduce", "scan"]


class OrderedUpdates(OrderedDict):
    """Updates that can be joined to others with `+`."""

    def __add__(self, other: Any) -> "OrderedUpdates":
        joined = OrderedUpdates(self)
        for variable, value in OrderedDict(other).items():
            if joined.setdefault(variable, value) is not value:
                raise KeyError(f"{variable} has two different updates.")
        return joined

    def __radd__(self, other: Any) -> "OrderedUpdates":
        return OrderedUpdates(other) + self


Result = tuple[Any, OrderedUpdates]


def _keeping_patterns(fn: Callable[..., Any], outputs_info: Any) -> Callable[..., Any]:
    """Give each new state the broadcast pattern of the first.

    `scan` refuses a difference, and PyTensor makes some that Theano did not, since it infers more sizes to be 1.
    """
    infos = outputs_info if isinstance(outputs_info, list | tuple) else [outputs_info]

    def step(*arguments: Any) -> Any:
        condition, outputs, updates = get_updates_and_outputs(fn(*arguments))
        if len(outputs) == len(infos):
            outputs = [_as_state(output, info) for output, info in zip(outputs, infos, strict=True)]
        results = [*outputs, *dict(updates).values(), condition]
        updates = _advanced_keys(results, arguments) | OrderedDict(updates)
        return outputs, updates, *([] if condition is None else [until(condition)])

    return step


def _advanced_keys(results: list[Any], arguments: tuple[Any, ...]) -> dict[Shared, Tensor]:
    """Theano drew anew at each step even what was drawn before the loop, unless it came in as an argument."""
    roots = graph_inputs([x for x in results if isinstance(x, Variable)], blockers=arguments)
    keys = [x for x in roots if isinstance(x, Shared) and noise.is_key(x)]
    return {key: key.default_update for key in keys if key.default_update is not None}


def _as_state(output: Any, info: Any) -> Any:
    initial, taps = (info.get("initial"), info.get("taps")) if isinstance(info, dict) else (info, None)
    if initial is None or not isinstance(output, Tensor):
        return output
    pattern = pt.as_tensor_variable(initial).broadcastable[0 if taps is None or list(taps) == [-1] else 1 :]
    return patternbroadcast(output, pattern) if len(pattern) == output.ndim else output


def scan(*arguments: Any, **named: Any) -> Result:
    """PyTensor's `scan`, which still has Theano's arguments, less those that tuned the compiling of the loop."""
    given = inspect.signature(pytensor.scan).bind(*arguments, **named).arguments
    options = {name: value for name, value in given.items() if name not in ("mode", "profile", "allow_gc")}
    options["fn"] = _keeping_patterns(given["fn"], given.get("outputs_info"))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Scan return signature will change")
        outputs, updates = pytensor.scan(**options)
    return outputs, OrderedUpdates(updates)


def map(fn: Callable[..., Any], sequences: Any, non_sequences: Any = None, *rest: Any, **named: Any) -> Result:
    return scan(fn, sequences, [], non_sequences, None, *rest, **named)


def reduce(
    fn: Callable[..., Any], sequences: Any, outputs_info: Any, non_sequences: Any = None, *rest: Any, **named: Any
) -> Result:
    outputs, updates = scan(fn, sequences, outputs_info, non_sequences, None, -1, *rest, **named)
    return [output[-1] for output in outputs] if isinstance(outputs, list) else outputs[-1], updates


def foldl(
    fn: Callable[..., Any], sequences: Any, outputs_info: Any, non_sequences: Any = None, *rest: Any, **named: Any
) -> Result:
    return reduce(fn, sequences, outputs_info, non_sequences, False, *rest, **named)


def foldr(
    fn: Callable[..., Any], sequences: Any, outputs_info: Any, non_sequences: Any = None, *rest: Any, **named: Any
) -> Result:
    return reduce(fn, sequences, outputs_info, non_sequences, True, *rest, **named)
