"""Reordering weights where a model flattens maps or unflattens them, for a source that keeps its channels first.

There, flattening puts all of one channel before the next. Here, the channels change fastest. Every weight along the
flat axis has the right shape in either order, and in the wrong one the model predicts nonsense.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence

import numpy as np

from framework.engine import Shared
from framework.weights.axes import Axes, Axis, Merge, axis_of
from framework.weights.model_graph import ModelGraph, built_in_classes, layer_at, tensors_in

Flattened = Mapping[str, Sequence[int] | None]
# For each of our places along an axis, the place that it has in the source.
Order = np.ndarray
# The layers whose counterparts take sequences and images with the channels first.
_ON_MAPS = {"Spatial", "BatchNorm", "GroupNorm", "PReLU"}


def orders(
    graph: ModelGraph | None, imported: Mapping[str, Shared], flattened: Flattened | None
) -> dict[tuple[str, int], Order]:
    """The order to put each axis of the imported variables in, by path and position, unless it stays as it is."""
    for path in flattened or {}:
        if path not in imported:
            raise ValueError(f"flattened lists {path}, but no array goes there. Use the model's path, after renaming.")
    if graph is not None:
        return _Reordering(graph, imported, flattened or {}).orders()
    if flattened is None and {2} < {variable.ndim for variable in imported.values()} - {0, 1}:
        raise ValueError(
            "The model cannot be traced, so it is not known whether a matrix takes flattened maps. Build it with an "
            "example, or pass flattened={path: (channels, height, width)}, or flattened={} if none does."
        )
    return {(path, 0): _stated(path, imported[path], 0, maps) for path, maps in (flattened or {}).items()}


def _channels_last(maps: Sequence[int]) -> Order:
    """For maps of the shape (channels, *spatial)."""
    return np.moveaxis(np.arange(math.prod(maps)).reshape(maps), 0, -1).ravel()


def _stated(path: str, variable: Shared, position: int, maps: Sequence[int] | None) -> Order:
    shape = variable.get_value(borrow=True).shape
    if maps is None:
        return np.arange(shape[position])
    if shape[position : position + 1] != (math.prod(maps),):
        raise ValueError(f"flattened gives {path} {math.prod(maps)} rows, as {tuple(maps)}, but its shape is {shape}.")
    return _channels_last(maps)


class _Reordering:
    """Works with groups of axes that are in one order. A group gets its order from the user, a reshape or a join."""

    def __init__(self, graph: ModelGraph, imported: Mapping[str, Shared], flattened: Flattened) -> None:
        axes = self._axes = Axes(graph)
        self._group = axes.same_order.group
        self._weights: dict[Hashable, list[tuple[str, int]]] = defaultdict(list)
        for path, variable in imported.items():
            for position in range(variable.ndim):
                self._weights[self._group((variable, position))].append((path, position))
        self._channels = self._kinds([*axes.channels, *_channels_of_layers(graph)])
        self._features = self._kinds(axes.features)
        self._last_of_images = self._kinds(axis_of(x, -1) for x in graph.inputs if x.ndim > 3)
        self._stated = self._stated_orders(imported, flattened)
        self._orders = dict(self._stated)
        self._causes: dict[Hashable, Merge] = {}  # the reshape that a group has its order from

    def orders(self) -> dict[tuple[str, int], Order]:
        unsure = [merge for merge in self._axes.merges if not self._take_order_from(merge)]
        for merge in unsure:
            self._ask_about(merge)
        for joined, pieces in self._axes.joins:
            self._take_order_from_pieces(joined, pieces)
        self._check_can_follow()
        changed = {group: order for group, order in self._orders.items() if _is_shuffled(order)}
        return {place: order for group, order in changed.items() for place in self._weights[group]}

    def _kinds(self, axes: Iterable[Axis]) -> set[Hashable]:
        return set(map(self._axes.same_kind.group, axes))

    def _stated_orders(self, imported: Mapping[str, Shared], flattened: Flattened) -> dict[Hashable, Order]:
        """A matrix is listed for its rows, unless only its columns are made into maps."""
        flat = {self._group(merge.whole) for merge in self._axes.merges}
        stated = {}
        for path, maps in flattened.items():
            variable = imported[path]
            candidates = [axis for axis in range(variable.ndim) if self._group((variable, axis)) in flat]
            position = candidates[0] if candidates else 0
            stated[self._group((variable, position))] = _stated(path, variable, position, maps)
        return stated

    def _take_order_from(self, merge: Merge) -> bool:
        """Note the order that a reshape calls for. False if the graph does not show whether it is of maps."""
        if merge.parts[0][1] == 0 or self._group(merge.whole) in self._stated:  # the batch, or the axes of a weight
            return True
        first, *_, last = (self._axes.same_kind.group(part) for part in merge.parts)
        if last not in self._channels:
            # A sequence is in one order in both libraries. Images that no convolution touches may be in either.
            may_be_images = len(merge.parts) > 2 or last in self._last_of_images
            has_channels_first = first in self._channels | self._last_of_images
            return has_channels_first or not may_be_images
        is_regrouped = merge.whole[0].type.ndim == 1  # reshaped into other axes, and not into a flat one
        if last in self._features or is_regrouped:
            return False
        self._set(merge.whole, _channels_last(self._maps(merge)), merge)
        return True

    def _maps(self, merge: Merge) -> tuple[int, ...]:
        *spatial, channels = map(self._axes.size, merge.parts)
        return channels, *spatial

    def _set(self, axis: Axis, order: Order, cause: Merge) -> None:
        group = self._group(axis)
        if group in self._stated:
            return
        if not np.array_equal(self._orders.setdefault(group, order), order):
            raise self._cannot_follow(cause, "another reshape, into other maps")
        self._causes[group] = cause

    def _ask_about(self, merge: Merge) -> None:
        """Refuse, if the answer would move any weight."""
        if self._group(merge.whole) in self._orders:
            return
        sizes = tuple(map(self._axes.size, merge.parts))
        groups = [self._group(merge.whole)]
        groups += [self._group(joined) for joined, pieces in self._axes.joins if groups[0] in map(self._group, pieces)]
        if any(group in self._stated for group in groups):
            return
        if paths := [path for path, _ in self._weights[groups[0]]]:
            matrix = next((path for path in paths if path.endswith("W")), paths[0])
            remedy = f"pass flattened={{{matrix!r}: {self._maps(merge)}}}"
        elif merge.whole[0].type.ndim == 1 or any(self._weights[group] for group in groups):
            remedy = "move the channels forward before reshaping, as in x.transpose(0, 3, 1, 2), and pass flattened={}"
        else:
            return
        raise ValueError(
            f"{_place(merge)} flattens or reshapes {sizes}, and the graph does not show whether the source had the "
            f"last of those axes first, as channels. If it had, {remedy}. If it had them in this order, pass "
            "flattened={}."
        )

    def _take_order_from_pieces(self, joined: Axis, pieces: list[Axis]) -> None:
        causes = [self._causes[group] for group in map(self._group, [*pieces, joined]) if group in self._causes]
        if not causes:
            return
        order: list[int] = []
        for piece in pieces:
            order += (len(order) + self._orders.get(self._group(piece), np.arange(self._axes.size(piece)))).tolist()
        self._set(joined, np.array(order), causes[0])

    def _check_can_follow(self) -> None:
        """An order must reach nothing that would keep the other one. For a group that is stated, the user vouches."""
        reshaped = [(part, "another reshape") for merge in self._axes.merges for part in merge.parts]
        for merge in self._axes.merges:
            cause = self._causes.get(self._group(merge.whole))
            if cause and self._maps(cause) != self._maps(merge):
                reshaped.append((merge.whole, "another reshape"))
        for axis, reason in [*self._axes.pinned, *reshaped]:
            group = self._group(axis)
            if group in self._causes and (self._weights[group] or not self._stated):
                raise self._cannot_follow(self._causes[group], reason)

    def _cannot_follow(self, merge: Merge, reason: str) -> ValueError:
        return ValueError(
            f"{_place(merge)} flattens or reshapes maps of {self._maps(merge)[0]} channels, which the source has in "
            f"another order. They reach {reason}, so reordering weights cannot make up for it. Reshape them with the "
            "channels first, as in x.transpose(0, 3, 1, 2).reshape(...). If the source moved its channels last "
            "before it reshaped, pass flattened={}."
        )


def _channels_of_layers(graph: ModelGraph) -> Iterator[Axis]:
    for path, calls in graph.calls.items():
        if path is not None and _ON_MAPS.intersection(built_in_classes(layer_at(graph.model, path))):
            for call in calls:
                maps = [*call.arguments[:1], *tensors_in(call.output)]
                yield from (axis_of(x, -1) for x in maps if x.ndim > 2)


def _is_shuffled(order: Order) -> bool:
    return not np.array_equal(order, np.arange(len(order)))


def _place(merge: Merge) -> str:
    path = getattr(merge.node.tag, "layer_path", None)
    return f"The layer {path}" if path else "The model"
