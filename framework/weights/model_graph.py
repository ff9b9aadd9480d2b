"""The graph of a model that weights are imported into. It shows how the layers are used, which their paths do not."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pytensor.graph.basic import Apply
from pytensor.graph.traversal import toposort

from framework.engine import ShapeProbe, Tensor


class ModelGraph:
    """A pass in testing mode, over inputs like those that the model or layer was built for."""

    def __init__(self, model: Any, method: str) -> None:
        result = model.trace(method=method)
        self.model = model
        self.inputs: list[Tensor] = list(result.calls[0].arguments)
        self.outputs = tensors_in(result.output)
        self.nodes: list[Apply] = list(toposort(self.outputs))
        self.computed = {output for node in self.nodes for output in node.outputs}
        self.calls: dict[str, list[Any]] = defaultdict(list)
        """The calls of each layer by its path, with the layers in the order of their first use."""
        for call in _all_calls(result.calls):
            self.calls[call.path].append(call)
        self._probe = ShapeProbe()
        for output in self.outputs:
            self.shape(output)

    def shape(self, variable: Tensor) -> tuple[int, ...]:
        """The sizes of a tensor, with a made-up one for the batch and any other that the model leaves open."""
        return tuple(self._probe.traced(variable).shape)


def graph_of(model: Any) -> ModelGraph | None:
    """None if the model was not built by a call that can be repeated, as when it only holds layers."""
    for method in ("forward", "costs"):
        try:
            return ModelGraph(model, method)
        except Exception:  # A user's method may raise anything on stand-ins for its arguments.
            continue
    return None


def tensors_in(nest: Any) -> list[Tensor]:
    if isinstance(nest, Mapping):
        return tensors_in(list(nest.values()))
    if isinstance(nest, list | tuple):
        return [tensor for part in nest for tensor in tensors_in(part)]
    return [nest] if isinstance(nest, Tensor) else []


def _all_calls(calls: Sequence[Any]) -> Iterator[Any]:
    for call in calls:
        yield call
        yield from _all_calls(call.inner)


def layer_at(model: Any, path: str) -> Any:
    """What the model holds under a path. None if nothing."""
    holder = model
    for key in filter(None, path.split(".")):
        if isinstance(holder, dict):
            holder = {str(name): item for name, item in holder.items()}.get(key)
        elif isinstance(holder, Sequence) and key.isdecimal():
            holder = holder[int(key)]
        else:
            holder = getattr(holder, key, None)
    return holder


def built_in_classes(layer: Any) -> list[str]:
    """The names of the library's classes that a layer is of. This package lies below them, and cannot import them."""
    return [kind.__name__ for kind in type(layer).__mro__ if kind.__module__.startswith("framework.")]


def parent_of(path: str) -> str:
    return path.rpartition(".")[0]
