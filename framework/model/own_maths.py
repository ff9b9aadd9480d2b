"""Digests of the maths that each layer of a model does itself, apart from the layers that it calls."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import ancestors
from pytensor.scalar import Cast
from pytensor.tensor import TensorType

from framework.engine import Shared, fingerprint, is_key
from framework.layers import (
    Call,
    Layer,
    apply_layer,
    core_of,
    decode_argument,
    layers_in,
    run_pass,
    tensors,
    variables_in,
)


@dataclass
class OwnMaths:
    """What a layer computes in testing mode. Each list has an entry for each call that differs from those before.

    Attributes:
        digests: Of its graph. They depend on no value of a weight, and on no data.
        outlines: Of only the kinds of operation and the numbers in its graph, which are the same in either dtype.
        uses: The paths of the layers that it calls, in order, and of the variables that it reads.
        outside: The shared variables that it reads and the model does not hold, apart from random states.
    """

    digests: list[str] = field(default_factory=list)
    outlines: list[str] = field(default_factory=list)
    uses: list[list[str]] = field(default_factory=list)
    outside: list[Shared] = field(default_factory=list)


def own_maths(model: Layer, *candidates: Mapping[str, Any]) -> dict[str, OwnMaths]:
    """The maths of each layer by path. Nothing is compiled or computed.

    Each of the `candidates` has arguments for `forward` by path, as `Core.built_for` has them, and the first that
    works is used. A layer that the model's `forward` does not reach, such as a decoder, is traced by itself.
    """
    layers = layers_in(model)
    shapes = {path: core_of(layer).output_shapes for path, layer in layers.items()}
    found: dict[str, OwnMaths] = {}
    for path, layer in layers.items():
        if path not in found:
            found = _maths_below(model, layer, [inputs[path] for inputs in candidates if path in inputs]) | found
    for path, layer in layers.items():  # `summary` goes on showing the last real call.
        core_of(layer).output_shapes = shapes[path]
    return found


def digest(*facts: object) -> str:
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


def _maths_below(model: Layer, layer: Layer, candidates: list[Any]) -> dict[str, OwnMaths]:
    for inputs in candidates:
        try:
            if inputs["forward"]:
                return _described(model, _call(model, layer, inputs))
        except Exception:
            # Some arguments, such as a user's objects, cannot be recorded. That must not stop a model being saved.
            continue
    return {}


def _call(model: Layer, layer: Layer, inputs: Mapping[str, Any]) -> list[Call]:
    args = tuple(decode_argument(inputs["args"]))
    kwargs = {name: decode_argument(value) for name, value in inputs["kwargs"].items()}
    result = run_pass(
        model,
        lambda active: apply_layer(active, layer, "forward", args, kwargs),
        (args, kwargs),
        training=False,
        learning=False,
    )
    return list(result.calls)


def _described(model: Layer, calls: list[Call]) -> dict[str, OwnMaths]:
    """The maths of the layers of these calls, and of those inside them."""
    found: dict[str, OwnMaths] = {}
    paths = {variable: path for path, variable in variables_in(model).items()}
    waiting = list(reversed(calls))
    while waiting:
        call = waiting.pop()
        waiting += reversed(call.inner)
        if call.path is not None:
            _add(found.setdefault(call.path, OwnMaths()), call, paths)
    return found


def _add(maths: OwnMaths, call: Call, paths: Mapping[Shared, str]) -> None:
    """The graph is cut at each inner call: what that gives is one more input, and what it gets one more output."""
    given = list(call.arguments)
    results = tensors(call.output)
    uses = []
    for inner in _held_calls(call):
        # A layer that hands its input on, as `Dropout` does in testing, is as good as absent.
        if new := [output for output in tensors(inner.output) if output not in inner.arguments]:
            given += new
            results += inner.arguments
            uses.append(str(inner.path))
    within = [variable for variable in ancestors(results, blockers=given) if variable not in given]
    read = sorted((variable for variable in within if variable in paths), key=paths.__getitem__)
    uses += [paths[variable] for variable in read]
    maths.outside += [x for x in within if _is_data(x) and x not in paths and x not in maths.outside]

    whole = digest(fingerprint([*given, *read], results).digest, uses)
    if whole not in maths.digests:
        maths.digests.append(whole)
        maths.outlines.append(digest(sorted({word for variable in within for word in _words(variable)}), uses))
        maths.uses.append(uses)


def _is_data(variable: Variable) -> bool:
    """Whether it is a shared variable that keeps its value when the model predicts."""
    is_array = isinstance(variable, Shared) and isinstance(variable.type, TensorType)
    return is_array and not is_key(variable) and variable.default_update is None


def _held_calls(call: Call) -> Iterator[Call]:
    """The inner calls of layers that the model holds. One that is made on the spot is part of its caller's maths."""
    for inner in call.inner:
        if inner.path is None:
            yield from _held_calls(inner)
        else:
            yield inner


def _words(variable: Variable) -> list[str]:
    """What a variable adds to an outline: its operation or its number, in words that do not depend on a dtype."""
    if isinstance(variable, Constant):
        data = np.asarray(variable.data)
        return [f"{data.item():.5g}"] if data.size == 1 and data.dtype.kind in "iuf" else []
    if variable.owner is None:
        return []
    op = getattr(variable.owner.op, "scalar_op", variable.owner.op)
    return [] if isinstance(op, Cast) else [type(op).__name__]
