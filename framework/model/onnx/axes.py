"""Which axes of a model's inputs may have any size: the batch axis always, and others where the shapes work out."""

import itertools
from collections.abc import Iterator

from pytensor.graph.replace import clone_replace

from framework.engine import ShapeProbe, Tensor, Untraceable
from framework.layers import tensors
from framework.model.onnx.call import Call, Shapes

Place = tuple[str, int]  # An input, and one of its axes.


class FreeAxes:
    """`names` has the name of each free axis, and `other_sizes` a size that it may have beside the example's.

    Of the inputs in `fixed`, only the batch axis is free.
    """

    def __init__(self, call: Call, fixed: list[str]) -> None:
        self._call, self._fixed = call, fixed
        self.names: dict[Place, str] = {(name, 0): "batch" for name in call.arrays}
        self.other_sizes: dict[Place, int] = {}
        for (axis, size), inputs in self._candidates().items():
            for group in _groups(inputs):
                places = [(name, axis) for name in group]
                if not any(place in self.names for place in places):
                    self._free(places, size)

    def shapes(self, sizes: dict[Place, int] | dict[Place, None]) -> Shapes:
        """The example's shapes for any batch, but with these sizes."""
        return {
            name: (None, *(sizes.get((name, axis), array.shape[axis]) for axis in range(1, array.ndim)))
            for name, array in self._call.arrays.items()
        }

    def _candidates(self) -> dict[tuple[int, int], list[str]]:
        """The inputs by axis and size. The last of three axes or more holds features."""
        found: dict[tuple[int, int], list[str]] = {}
        for name, array in self._call.arrays.items():
            last = 1 if array.ndim == 2 else array.ndim - 2
            for axis in () if name in self._fixed else range(1, last + 1):
                found.setdefault((axis, array.shape[axis]), []).append(name)
        return found

    def _free(self, places: list[Place], size: int) -> None:
        """Free these axes together, if the graph for unknown sizes takes some other size than the example's."""
        try:
            inputs, result = self._call.trace(self.shapes(dict.fromkeys([*self.other_sizes, *places])))
        except Exception:  # A model that needs the size, as to loop over it in Python, may raise anything.
            return
        # Twice the size suits a model that halves it a few times, and less suits one that has a longest length.
        for other in dict.fromkeys([2 * size, size // 2, size - 1]):
            sizes = self.other_sizes | dict.fromkeys(places, other)
            if other > 1 and _shapes_agree(inputs, tensors(result.output), self.shapes(sizes)):
                name, axis = places[0]
                title = f"{name}_length" if self._call.arrays[name].ndim <= 3 else f"{name}_axis_{axis}"
                self.names |= dict.fromkeys(places, title)
                self.other_sizes = sizes
                return


def _shapes_agree(inputs: dict[str, Tensor], outputs: list[Tensor], shapes: Shapes) -> bool:
    """Whether every Op takes the shapes that reach it from such inputs. Nothing is computed."""
    sized = {variable: variable.type.clone(shape=shapes[name])() for name, variable in inputs.items()}
    probe = ShapeProbe()
    try:
        for output in clone_replace(outputs, sized):
            probe.traced(output)
    except (TypeError, ValueError, IndexError, AssertionError, Untraceable):
        return False
    return True


def _groups(inputs: list[str]) -> Iterator[tuple[str, ...]]:
    """Inputs whose axes may have to change together, as those of a sequence and its mask do. The smallest first."""
    for count in sorted({1, 2, 3, len(inputs)}):
        yield from itertools.combinations(inputs, count)
