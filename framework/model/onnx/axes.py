"""Which axes of a model's inputs may have any size: the batch axis always, and others where the model allows.

A file holds one graph, traced with the sizes of its free axes unknown. `predict` traces a graph for each size, and the
model's Python code may read that size. So an axis is free only if, at sizes from the shortest to the very long, the
two graphs are the same.
"""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from framework.engine import Tensor
from framework.layers import tensors
from framework.model.onnx.call import Call, Shapes
from framework.model.onnx.comparison import SizedGraph

Place = tuple[str, int]  # An input, and one of its axes.

# Beyond the lengths at which models change their ways, but short enough for a table of all pairs of steps.
_LONG = 4099


@dataclass(frozen=True)
class FreeAxis:
    """Axes that have one size, which may differ from run to run."""

    name: str
    places: list[Place]
    other_size: int
    """A size that it may have besides the example's."""
    takes_one: bool = True
    """False if the model does something else for a size of 1, as `squeeze` does."""


def free_axes(call: Call, fixed: list[str]) -> list[FreeAxis]:
    """The free axes other than the batch's. The inputs in `fixed` have none."""
    found: list[FreeAxis] = []
    for (axis, size), inputs in _candidates(call, fixed).items():
        for group in _groups(inputs):
            places = [(name, axis) for name in group]
            is_taken = any(place in earlier.places for earlier in found for place in places)
            if not is_taken and (free := _freed(call, found, places, size)):
                found.append(free)
    return found


def open_shapes(call: Call, axes: list[FreeAxis]) -> Shapes:
    """The example's shapes, with None for the batch and the free axes."""
    return _shapes(call, {place: None for axis in axes for place in axis.places})


def _shapes(call: Call, sizes: Mapping[Place, int | None]) -> Shapes:
    return {
        name: (None, *(sizes.get((name, axis), array.shape[axis]) for axis in range(1, array.ndim)))
        for name, array in call.arrays.items()
    }


def _candidates(call: Call, fixed: list[str]) -> dict[tuple[int, int], list[str]]:
    """The inputs, by axis and size. The last of three axes or more holds features."""
    found: dict[tuple[int, int], list[str]] = {}
    for name, array in call.arrays.items():
        last = 1 if array.ndim == 2 else array.ndim - 2
        for axis in () if name in fixed else range(1, last + 1):
            found.setdefault((axis, array.shape[axis]), []).append(name)
    return found


def _groups(inputs: list[str]) -> Iterator[tuple[str, ...]]:
    """Inputs whose axes may have to change together, as those of a sequence and its mask do. The smallest first."""
    for count in sorted({1, 2, 3, len(inputs)}):
        yield from itertools.combinations(inputs, count)


def _freed(call: Call, earlier: list[FreeAxis], places: list[Place], size: int) -> FreeAxis | None:
    """The axis that these places make together, if it can be free beside the `earlier` ones."""
    earlier_sizes = {place: axis.other_size for axis in earlier for place in axis.places}
    traced = _trace(call, _shapes(call, dict.fromkeys([*earlier_sizes, *places])))
    if traced is None:
        return None

    def shapes_at(trial: int) -> Shapes:
        return _shapes(call, earlier_sizes | dict.fromkeys(places, trial))

    def is_faithful(trial: int) -> bool:
        """Whether the file would do what `predict` does: compute the same, or refuse too."""
        in_file, in_predict = SizedGraph(*traced, shapes_at(trial)), _trace(call, shapes_at(trial))
        return not in_file.runs() if in_predict is None else in_file.agrees_with(*in_predict)

    # Twice the size suits a model that halves it a few times, and less suits one that has a longest length.
    others = [other for other in dict.fromkeys([2 * size, size // 2, size - 1]) if other > 1]
    other = next((other for other in others if SizedGraph(*traced, shapes_at(other)).runs()), None)
    if other is None or not all(map(is_faithful, {2, other, max(_LONG, 2 * size + 1)})):
        return None
    takes_one = is_faithful(1)
    if size == 1 and not takes_one:
        return None
    name, axis = places[0]
    title = f"{name}_length" if call.arrays[name].ndim <= 3 else f"{name}_axis_{axis}"
    return FreeAxis(title, places, other, takes_one)


def _trace(call: Call, shapes: Shapes) -> tuple[dict[str, Tensor], list[Tensor]] | None:
    """The model's inputs and outputs for these shapes. None if it does not take them."""
    try:
        inputs, result = call.trace(shapes)
    except Exception:  # A model that needs a size, as to loop over it in Python, may raise anything.
        return None
    return inputs, tensors(result.output)
