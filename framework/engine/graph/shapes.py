"""The sizes that static shapes give, and recovering those that they have lost, by tracing at a few batch sizes."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

import jax
import pytensor.tensor as T
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import toposort, walk
from pytensor.tensor.basic import Alloc, infer_static_shape
from pytensor.tensor.shape import Shape, SpecifyShape
from pytensor.tensor.type_other import NoneConst

from framework.engine.graph.tracing import Trace, is_static
from framework.engine.types import Shared, Tensor, Value

# Sizes with many divisors, for graphs that fold the batch axis.
BATCH, _OTHER_BATCH = 24, 36
_LONG = 720  # A few strides cut both of those down to one length, which would then pass for known.


def sizes_and_known(shape: Sequence[int | Tensor]) -> tuple[list[Tensor], tuple[int | None, ...]]:
    """Sizes as the inputs of a node, and those of them that follow from static shapes.

    PyTensor's `infer_static_shape` copies and rewrites all that comes before `x.shape`, which at every layer of a deep
    model takes minutes. So it is shown only the type of each such `x`.
    """

    def is_shape(variable: Variable) -> bool:
        return variable.owner is not None and isinstance(variable.owner.op, Shape)

    sizes = [T.as_tensor(size, ndim=0) for size in shape]
    reached = walk(sizes, lambda size: None if is_shape(size) or size.owner is None else size.owner.inputs)
    shapes = {size: size.owner.inputs[0].type().shape for size in reached if is_shape(size)}
    return sizes, tuple(infer_static_shape(clone_replace(sizes, shapes))[1])


def broadcast_to(x: Tensor, shape: Sequence[int | Tensor]) -> Tensor:
    """As PyTensor's, for an `x` that has as many axes, in a time that does not grow with the graph behind the sizes."""
    sizes, known = sizes_and_known(shape)
    known = tuple(wanted if own in (1, None) else own for own, wanted in zip(x.type.shape, known, strict=True))
    return Apply(Alloc(), [x, *sizes], [T.tensor(dtype=x.dtype, shape=known)]).out


def with_sizes_of(x: Tensor, other: Tensor, axes: Collection[int]) -> Tensor:
    """`x`, which fails unless it is as long as `other` on these axes.

    PyTensor's `specify_shape` would import SciPy's sparse arrays for this, in a twentieth of the time of a small job.
    """
    if not axes:
        return x
    sizes = [other.shape[axis] if axis in axes else NoneConst for axis in range(x.ndim)]
    known = [other.type.shape[axis] if own is None and axis in axes else own for axis, own in enumerate(x.type.shape)]
    return Apply(SpecifyShape(), [x, *sizes], [x.type.clone(shape=known)()]).out


class ShapeProbe:
    """Remembers what it has traced, so that asking at every layer of a network takes linear time."""

    def __init__(self) -> None:
        self._known: dict[int, dict[Variable, Any]] = defaultdict(dict)
        self._has_open_length = False  # whether an input has an unknown size besides the batch's

    def shape(self, variable: Tensor) -> tuple[int | None, ...]:
        """The sizes of `variable` that do not depend on any unknown size of the inputs."""
        try:
            shapes = [self.traced(variable, size).shape for size in (BATCH, _OTHER_BATCH)]
        except Exception:  # a real fault in the graph is reported when it is compiled, with the real sizes
            return tuple(variable.type.shape)
        if self._has_open_length and _common(shapes)[1:] != variable.type.shape[1:]:
            with suppress(Exception):  # a model may have a longest length
                shapes.append(self.traced(variable, _LONG).shape)
        return _common(shapes)

    def traced(self, variable: Tensor, size: int = BATCH) -> Any:
        """Where each unknown size is `size`: the variable's value if shapes decide it, else its shape and dtype."""
        known = self._known[size]
        nodes = list(toposort([variable], blockers=known))
        needed = [v for v in (variable, *(v for node in nodes for v in node.inputs)) if not isinstance(v, Constant)]
        for root in needed:
            if root.owner is None and root not in known:
                is_open = isinstance(root, Shared) and None in root.type.shape
                sizes = root.get_value(borrow=True).shape if is_open else root.type.shape
                self._has_open_length |= None in sizes[1:]
                known[root] = jax.ShapeDtypeStruct([size if n is None else n for n in sizes], root.type.dtype)
        given = {v: known[v] for v in needed if v in known}
        abstract = [v for v, value in given.items() if isinstance(value, jax.ShapeDtypeStruct)]

        def body(*values: Value) -> None:
            local = given | dict(zip(abstract, values, strict=True))
            trace = Trace()
            trace.steps_to_stop = 1 if size == BATCH else 2  # so that their number counts as unknown
            trace.extend(local, [variable])
            known.update({v: x if is_static(x) else jax.ShapeDtypeStruct(x.shape, x.dtype) for v, x in local.items()})

        if nodes:
            with jax.enable_x64(True):
                jax.eval_shape(body, *(given[v] for v in abstract))
        return variable.data if isinstance(variable, Constant) else known[variable]


def _common(shapes: Sequence[Sequence[int]]) -> tuple[int | None, ...]:
    return tuple(sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*shapes, strict=True))
