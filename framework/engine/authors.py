"""Whose code an Op runs, and which line of the user's made a node."""

from enum import Enum, auto

from pytensor.compile.ops import FromFunctionOp
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.graph.utils import get_variable_trace_string
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, Elemwise


class Author(Enum):
    """The engine knows what its own Ops and PyTensor's compute. A user's Op may do anything, such as read a stream."""

    PYTENSOR = auto()
    LIBRARY = auto()
    USER = auto()


def author_of(op: Op) -> Author:
    """The author of an Op. For an Op that maps or folds another over an array, the author of that other one."""
    author = author_of_class(type(op))
    if author is not Author.PYTENSOR:
        return author
    if isinstance(op, Elemwise | CAReduce):
        return author_of(op.scalar_op)
    if isinstance(op, Blockwise):
        return author_of(op.core_op)
    return Author.USER if isinstance(op, FromFunctionOp) else author


def author_of_class(kind: type) -> Author:
    """Each of the library's Ops declares a `stable_name`. A subclass does not inherit the claim to be that Op."""
    if "stable_name" in vars(kind):
        return Author.LIBRARY
    return Author.PYTENSOR if kind.__module__.partition(".")[0] == "pytensor" else Author.USER


def origin(node: Apply) -> str:
    """The line of the user's program that made `node`, where PyTensor has kept it."""
    lines = get_variable_trace_string(node.outputs[0]).strip().splitlines()
    return "It was made at:\n" + "\n".join(lines[-2:]) if lines else ""
