"""Interpreting a PyTensor graph while JAX traces it.

Shapes are known while tracing, so whatever follows from shapes and constants alone is computed at once by NumPy, and
only the rest becomes XLA operations. One rewritten graph thus serves every batch size.
"""

import operator
from collections.abc import Callable, Sequence
from functools import reduce, singledispatch
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.op import HasInnerGraph, Op
from pytensor.graph.traversal import toposort

from framework._support.tracebacks import locate
from framework.engine import backend
from framework.engine.authors import Author, author_of, origin
from framework.engine.host.kernels import perform
from framework.engine.internals import IfElse
from framework.engine.types import Value

_NARROWER = {"float64": "float32", "complex128": "complex64"}


class Untraceable(Exception):
    """XLA cannot hold this graph, most often because a shape in it depends on values."""

    node: Apply | None = None


class OperandError(ValueError, TypeError):
    """An Op cannot take its operands. For shapes that disagree, JAX raises TypeError and Theano raised ValueError."""


def is_static(value: Value) -> bool:
    return not isinstance(value, jax.Array | jax.core.Tracer)


def static(value: Value) -> np.ndarray:
    """A value that XLA must know while compiling, such as a shape."""
    if not is_static(value):
        raise Untraceable("a size or a count depends on values that are known only at run time")
    return np.asarray(value)


@singledispatch
def lower(op: Op, node: Apply, trace: "Trace", *inputs: Value) -> Any:
    """The value of a node, or a list of them. `lower.register(OpClass)` adds an Op."""
    raise Untraceable(f"{op} has no lowering")


class Trace:
    """What lowerings share while one program is traced.

    Args:
        narrow: Compute float64 as float32.
        mesh: The devices among which the batch is divided, if there are several.
        is_bfloat16: Round the float32 operands of products and convolutions to bfloat16, where that is faster.
    """

    def __init__(self, *, narrow: bool = False, mesh: Mesh | None = None, is_bfloat16: bool = False) -> None:
        self.narrow, self.mesh, self.is_bfloat16 = narrow, mesh, is_bfloat16
        self.devices = 1 if mesh is None else mesh.size
        self.inside_an_op = False  # true while the inner graph of an OpFromGraph is traced
        self.steps_to_stop: int | None = None  # where only shapes are wanted: the steps of any scan with `until`
        self._checks: list[Value] = []

    @property
    def platform(self) -> str:
        return backend.platform()

    def dtype(self, variable: Variable) -> np.dtype:
        return self.narrowed(variable.type.dtype)

    def narrowed(self, name: str) -> np.dtype:
        """The dtype in which one of this name is computed."""
        return np.dtype(_NARROWER.get(name, name) if self.narrow else name)

    def factor(self, x: Value) -> Value:
        """An operand of a product, in the type in which XLA multiplies it. On a CPU, only a kernel gains by less."""
        is_rounded = self.is_bfloat16 and self.platform != "cpu" and x.dtype == np.float32
        return jnp.asarray(x, jnp.bfloat16) if is_rounded else x

    def require(self, ok: Value) -> None:
        """Ask that `ok` hold at run time. If not, the call is repeated on the host, where the Op raises its error."""
        self._checks.append(jnp.all(ok))

    def checked(self, body: Callable[..., Any], *args: Any) -> tuple[Any, Value]:
        """The result of `body`, and whether all that it required held."""
        outer, self._checks = self._checks, []
        try:
            return body(*args), reduce(operator.and_, self._checks, np.True_)
        finally:
            self._checks = outer

    def scan(self, body: Callable[[Any, Any], Any], init: Any, xs: Any, **options: Any) -> tuple[Any, Any]:
        """`jax.lax.scan`, for a body that may call `require`."""

        def step(carried: Any, x: Any) -> Any:
            (carry, y), ok = self.checked(body, carried[0], x)
            return (carry, carried[1] if ok is np.True_ else carried[1] & ok), y

        (carry, ok), ys = jax.lax.scan(step, (init, np.True_), xs, **options)
        self.require(ok)
        return carry, ys

    def branch(self, condition: Value, yes: Callable[[], list[Value]], no: Callable[[], list[Value]]) -> list[Value]:
        """The results of one of two functions, which may call `require`. The program computes only that one."""

        def with_checks(function: Callable[[], list[Value]]) -> Callable[[], Any]:
            return lambda: jax.tree.map(jnp.asarray, self.checked(function))

        if is_static(condition):
            return yes() if condition else no()
        values, ok = jax.lax.cond(condition != 0, with_checks(yes), with_checks(no))
        self.require(ok)
        return list(values)

    def run(self, inputs: Sequence[Variable], outputs: Sequence[Variable], values: Sequence[Value]) -> list[Value]:
        """The values of `outputs`, given those of `inputs`."""
        known = self.all_values(inputs, outputs, values)
        return [known[variable] for variable in outputs]

    def all_values(
        self, inputs: Sequence[Variable], outputs: Sequence[Variable], values: Sequence[Value]
    ) -> dict[Variable, Value]:
        """The values of `inputs`, of `outputs`, and of every variable between them."""
        known = {variable: self._cast(variable, value) for variable, value in zip(inputs, values, strict=True)}
        self.extend(known, outputs)
        return known | {variable: self.value(known, variable) for variable in outputs}

    def extend(self, known: dict[Variable, Value], outputs: Sequence[Variable]) -> None:
        """Add to `known` every variable between it and `outputs`."""
        for node in toposort(outputs, blockers=known):
            self.evaluate(known, node)

    def evaluate(self, known: dict[Variable, Value], node: Apply) -> None:
        """Add to `known`, which has a node's inputs, its outputs."""
        try:
            results = self._results(node, known)
        except Untraceable as error:
            error.node = node
            raise
        except Exception as error:
            locate(error, f"In {node.op}. {origin(node)}".strip())
            raise
        for variable, result in zip(node.outputs, results, strict=True):
            known[variable] = self._cast(variable, result)

    def _results(self, node: Apply, known: dict[Variable, Value]) -> Sequence[Value]:
        inputs = [self.value(known, variable) for variable in node.inputs]
        try:
            return self._apply(node, inputs)
        except Untraceable:
            # An operand may follow from shapes and constants, and have been left to XLA only for its size.
            on_host = [_from_static(variable, known) for variable in node.inputs]
            if not any(new is not None and not is_static(old) for old, new in zip(inputs, on_host, strict=True)):
                raise
        return self._apply(node, [old if new is None else new for old, new in zip(inputs, on_host, strict=True)])

    def _apply(self, node: Apply, inputs: list[Value]) -> Sequence[Value]:
        if all(map(is_static, inputs)) and is_light(node):
            return perform(node, [_as_declared(*pair) for pair in zip(node.inputs, inputs, strict=True)])
        try:
            result = lower(node.op, node, self, *inputs)
        except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
            raise Untraceable(f"{node.op} needs values that are known only at run time") from error
        except TypeError as error:
            raise OperandError(str(error)) from error
        return result if isinstance(result, list | tuple) else [result]

    def value(self, known: dict[Variable, Value], variable: Variable) -> Value:
        return self._cast(variable, variable.data) if isinstance(variable, Constant) else known[variable]

    def _cast(self, variable: Variable, value: Value) -> Value:
        if value is None or not hasattr(variable.type, "dtype"):
            return value
        dtype = self.dtype(variable)
        if is_static(value):
            return np.asarray(value, dtype)
        return value if value.dtype == dtype and not value.weak_type else jax.lax.convert_element_type(value, dtype)


def is_light(node: Apply) -> bool:
    """Whether to compute a node while tracing: true of arithmetic on shapes, but not of filling a matrix."""
    op = node.op
    own = author_of(op) is Author.PYTENSOR and not isinstance(op, HasInnerGraph | IfElse)
    small = (getattr(out.type, "ndim", 2) <= 1 or getattr(out.type, "dtype", "") == "int64" for out in node.outputs)
    return own and all(small)


def _from_static(variable: Variable, known: dict[Variable, Value]) -> Value | None:
    """The variable's value, computed now, if it follows from values that are known while tracing."""
    values = {x: value for x, value in known.items() if is_static(value)}
    for node in toposort([variable], blockers=values):
        values.update({x: x.data for x in node.inputs if isinstance(x, Constant)})
        is_plain = author_of(node.op) is Author.PYTENSOR and not isinstance(node.op, HasInnerGraph | IfElse)
        if not is_plain or not all(x in values for x in node.inputs):
            return None
        results = perform(node, [_as_declared(x, values[x]) for x in node.inputs])
        values.update(zip(node.outputs, results, strict=True))
    return values.get(variable)


def _as_declared(variable: Variable, value: Value) -> Any:
    if not hasattr(variable.type, "dtype"):
        return value
    array = np.asarray(value, variable.type.dtype)
    return array if hasattr(variable.type, "broadcastable") else array[()]
