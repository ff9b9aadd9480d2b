"""Building a layer on first use, and holding later inputs to what it was built for."""

import inspect
from collections.abc import Callable
from typing import Any

import pytensor.tensor as T

from framework.engine import Shared, Tensor
from framework.layers.core import staleness
from framework.layers.core.tree import (
    Counter,
    Node,
    attributes,
    contents,
    core_of,
    describe,
    in_attributes,
    is_member,
    join,
    own_variables,
)


def ensure_built(layer: Node, args: tuple[Any, ...], kwargs: dict[str, Any], *, for_forward: bool = False) -> None:
    """`for_forward` says that the arguments are those of `forward`, and not of another method."""
    own = core_of(layer)
    if own.built_at is not None:
        _check_width(layer, args or tuple(kwargs.values()))
        return
    for variable, _, _ in own.provisional:
        if variable.dtype.startswith("float") and variable.dtype != own.origin.dtype == "float64":
            raise TypeError(
                f"{describe(layer)} made a {variable.dtype} variable in __init__, before it could know that its model "
                f"is {own.origin.dtype}. Make the variable in build()."
            )
    made, params = len(own.made), len(own.params)
    own.built_at, own.assembling = Counter.next(), True
    try:
        taken_args, taken_kwargs = _accepted(layer, args, kwargs)
        with staleness.not_following():
            layer.build(*taken_args, **taken_kwargs)
        refuse_early_updates(layer, "build")
    except BaseException:
        own.built_at = None
        del own.made[made:], own.params[params:]
        raise
    finally:
        own.assembling = False
    note_arguments(layer, args, kwargs, for_forward=for_forward)
    own.provisional.clear()
    for name, value in contents(layer):
        if isinstance(value, Shared) and value.name is None and value in own.made:
            value.name = join(own.origin.path, name)


def note_arguments(layer: Node, args: tuple[Any, ...], kwargs: dict[str, Any], *, for_forward: bool) -> None:
    """Keep the types of a call's arguments, from which a weights file can build the layer again."""
    named = {name: encode_argument(value) for name, value in kwargs.items()}
    core_of(layer).built_for = {"args": encode_argument(args), "kwargs": named, "forward": for_forward}


def refuse_early_updates(layer: Node, where: str) -> None:
    if layer.updates or layer.stats:
        raise ValueError(
            f"{describe(layer)} sets updates or stats in {where}, but each pass empties them. Set them in forward."
        )


def refuse_replacing(layer: Node, name: str, value: Any) -> None:
    """`forward` runs once for each graph, so a layer or variable that it replaces drops out of training."""
    kept = {id(member) for _, member in in_attributes(layer, attributes(layer) | {name: value})}
    for _, member in in_attributes(layer, {name: attributes(layer).get(name)}):
        if is_member(member) and id(member) not in kept:
            advice = (
                "Make layers in __init__ or build, or each graph would have new ones."
                if isinstance(member, Node)
                else f"To give a variable a new value at each step, write self.updates.append((self.{name}, value))."
            )
            raise RuntimeError(f"{describe(layer)} replaces self.{name} in forward. {advice}")


def refuse_missing_mask(layer: Node, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """Nothing in an array says whether it is padded, so a model that is used to a mask must be told."""
    if method != "forward":
        return
    names = list(inspect.signature(layer.forward).parameters)
    is_given = "mask" in (*names[: len(args)], *kwargs)
    if not is_given and stand_ins(layer, layer.forward).get("mask") is not None:
        raise ValueError(
            f"{describe(layer)} was built or trained with a mask and now has none, so any padding would count as data. "
            "Give it the mask. To predict on rows that have no padding, pass mask=None."
        )


def _accepted(layer: Node, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The arguments of a call that `build` has room for. It may name them otherwise than `forward` does."""
    parameters = inspect.signature(layer.build).parameters
    kinds = [parameter.kind for parameter in parameters.values()]
    forward = list(inspect.signature(layer.forward).parameters)
    kwargs = dict(kwargs)
    while len(args) < len(forward) and forward[len(args)] in kwargs and forward[len(args)] not in parameters:
        args = (*args, kwargs.pop(forward[len(args)]))
    if inspect.Parameter.VAR_POSITIONAL not in kinds:
        args = args[: sum(kind <= inspect.Parameter.POSITIONAL_OR_KEYWORD for kind in kinds)]
    if inspect.Parameter.VAR_KEYWORD not in kinds:
        kwargs = {name: value for name, value in kwargs.items() if name in list(parameters)[len(args) :]}
    return args, kwargs


def _check_width(layer: Node, args: tuple[Any, ...]) -> None:
    """A width that sized the layer's variables must not change: at best it fails obscurely, at worst it broadcasts."""
    built_for = core_of(layer).built_for
    first = [*built_for["args"], *built_for["kwargs"].values()] if built_for else []
    if not (first and args and isinstance(first[0], dict) and isinstance(args[0], Tensor)):
        return
    before, now = tuple(first[0]["shape"]), args[0].type.shape
    if len(before) < 2 or not now or None in (before[-1], now[-1]) or before[-1] == now[-1]:
        return
    if not first[0]["dtype"].startswith("float"):  # the last axis of whole numbers is often time
        return
    if any(before[-1] in variable.type.shape for variable in own_variables(layer) if isinstance(variable, Tensor)):
        raise ValueError(
            f"{describe(layer)} was built for inputs of the shape {before}, which are {before[-1]} wide, but now gets "
            f"{now}, which are {now[-1]} wide. Give it data of the same width, or make a new model."
        )


def stand_ins(layer: Node, method: Callable[..., Any]) -> dict[str, Any]:
    """For each argument of `method` that the layer was built with, a symbolic one of the same type, by name."""
    built_for = core_of(layer).built_for
    if built_for is None:
        return {}
    positional = inspect.signature(layer.forward).parameters if built_for["forward"] else ()
    known = dict(zip(positional, built_for["args"], strict=False)) | built_for["kwargs"]
    return {name: decode_argument(known[name]) for name in inspect.signature(method).parameters if name in known}


def encode_argument(value: Any) -> Any:
    """An argument as JSON: enough to build the layer again."""
    if isinstance(value, Tensor):
        return {"dtype": value.type.dtype, "shape": list(value.type.shape)}
    if isinstance(value, list | tuple):
        return [encode_argument(item) for item in value]
    return value if isinstance(value, bool | int | float | str) else None


def decode_argument(value: Any) -> Any:
    """A symbolic argument like the one that was encoded."""
    if isinstance(value, dict):
        return T.tensor(dtype=value["dtype"], shape=tuple(value["shape"]))
    return [decode_argument(item) for item in value] if isinstance(value, list) else value
