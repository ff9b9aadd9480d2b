"""`theano.shared`, and the methods of variables that PyTensor has changed."""

import sys
import weakref
from typing import Any

import numpy as np
import pytensor
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import walk
from pytensor.scan.op import Scan
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.subtensor import Subtensor
from pytensor.tensor.variable import _tensor_py_operators

from framework.compat.broadcasting import static_shape, with_type
from framework.compat.functions import BORROWED, function
from framework.engine import Shared, Tensor

_ORDERINGS = (ps.LT, ps.LE, ps.GT, ps.GE)
_MOST_BORROWED = 1 << 20  # bytes, which each call copies to the device


class _NeitherSharedNorConstant(type(Tensor)):  # type: ignore[misc]
    def __instancecheck__(cls, instance: Any) -> bool:
        if cls is not TensorVariable:
            return super().__instancecheck__(instance)
        return isinstance(instance, Tensor) and not isinstance(instance, Shared | Constant)

    def __eq__(cls, other: object) -> bool:
        """For `type(x) == TensorVariable`."""
        return cls is other or (cls is TensorVariable and other is pt.TensorVariable)

    __hash__ = type.__hash__


class TensorVariable(pt.TensorVariable, metaclass=_NeitherSharedNorConstant):
    """Old code tells expressions from params with `isinstance`: Theano's shared variables were not of this class."""


def shared(
    value: Any,
    name: str | None = None,
    strict: bool = False,
    allow_downcast: bool | None = None,
    borrow: bool = False,
    broadcastable: Any = None,
    target: str = "cpu",
) -> Shared:
    if not isinstance(value, np.ndarray):
        return pytensor.shared(value, name, strict, allow_downcast)
    shape = None if broadcastable is None else static_shape(broadcastable)
    variable = pytensor.shared(value, name, strict, allow_downcast, borrow=borrow, shape=shape)
    if borrow and value.nbytes <= _MOST_BORROWED:
        BORROWED[variable.container] = weakref.ref(value)
    return variable


def asarray(a: Any, dtype: Any, order: Any = None) -> np.ndarray:
    return np.asarray(a, pytensor.config.floatX if str(dtype) == "floatX" else dtype, order)


def _is_true(self: Tensor) -> bool:
    """Old code writes `if not W:` for `if W is None:`. Only `if x > 0:`, which is surely a mistake, was refused."""
    if self.owner and isinstance(getattr(self.owner.op, "scalar_op", None), _ORDERINGS):
        raise TypeError("Variables do not support boolean operations. Use T.switch or theano.ifelse.ifelse.")
    return True


def _evaluate(self: Variable, inputs_to_values: dict[Variable, Any] | None = None, **options: Any) -> Any:
    """`eval` by the engine, which compiles in a fraction of the time that Numba takes."""
    values = inputs_to_values or {}
    if options or any(isinstance(key, str) for key in values):
        return _pytensor_eval(self, inputs_to_values, **options)
    compiled = vars(self).setdefault("_fn_cache", {})  # PyTensor leaves this attribute out of pickles.
    inputs = tuple(values)
    if inputs not in compiled:
        compiled[inputs] = function(inputs, self)
    return compiled[inputs](*values.values())


def _set_default_update(self: Shared, value: Any) -> None:
    """The setter without its warning of deprecation."""
    self._default_update = None if value is None else with_type(self.type.filter_variable(value), self.type)


def _forget_default_update(self: Shared) -> None:
    self._default_update = None


def _unnamed_axes(tensor: Tensor, index: Any) -> int:
    """How many of the last axes Theano dropped: broadcastable ones, which an index with None does not name."""
    parts = index if isinstance(index, tuple) else (index,)
    named = [part for part in parts if part is not None]
    is_basic = all(isinstance(part, slice | int) or getattr(part, "ndim", None) == 0 for part in named)
    left = tensor.type.broadcastable[len(named) :]
    return len(left) if is_basic and len(named) < len(parts) and all(left) else 0


def indexed_as_in_theano(value: Any, index: Any) -> Any:
    """`value[index]`, for source that is translated, and so is known to be old."""
    if isinstance(value, _tensor_py_operators) and (count := _unnamed_axes(value, index)):
        value = value.dimshuffle(list(range(value.ndim - count)))
    return value[index]


def _is_called_by_the_program() -> bool:
    """PyTensor and this library use the same class of variables, and always mean NumPy's shapes."""
    return not sys._getframe(2).f_globals.get("__name__", "").startswith(("pytensor.", "framework."))


def _index(self: Tensor, index: Any) -> Tensor:
    """Refuses an index to which Theano and NumPy give different shapes, since either may be what was meant."""
    count = _unnamed_axes(self, index)
    if count and _is_called_by_the_program():
        raise IndexError(
            f"This index with None does not name the last {count} broadcastable axes of {self}. Theano dropped "
            "them and NumPy keeps them, so the result could broadcast to other numbers than you expect. To keep "
            "them, end the index with `...`. To drop them, use dimshuffle, or run with --python2."
        )
    return _pytensor_index(self, index)


def _is_cut(x: Tensor, axis: int) -> bool:
    """Whether a broadcastable axis is so by a slice, whose size PyTensor infers and Theano did not."""
    for operand in walk([x], lambda y: y.owner.inputs if y.owner and isinstance(y.owner.op, Elemwise) else ()):
        if operand.owner and isinstance(operand.owner.op, Subtensor):
            whole, parts = operand.owner.inputs[0], operand.owner.op.idx_list
            kept = [place for place in range(whole.ndim) if place >= len(parts) or isinstance(parts[place], slice)]
            if not whole.broadcastable[kept[axis]]:
                return True
    return False


def squeeze(x: Any, axis: Any = None) -> Tensor:
    """Refuses an axis that NumPy drops and Theano kept, since either may be what was meant."""
    x = pt.as_tensor_variable(x)
    is_open = axis is None and _is_called_by_the_program()
    if cut := [place for place, is_one in enumerate(x.broadcastable) if is_open and is_one and _is_cut(x, place)]:
        raise ValueError(
            f"squeeze: axis {cut[0]} of {x} has a size of 1 by a slice. Theano kept such an axis, and NumPy drops it. "
            "Name the axes to drop, as in squeeze(axis=0), or leave the call out."
        )
    return pt.squeeze(x, axis)


_pytensor_eval = Variable.eval
_pytensor_index = _tensor_py_operators.__getitem__


def restore_methods() -> None:
    """Theano's variables are PyTensor's own, so their methods can only be given back on its classes."""
    Variable.__init__.__defaults__ = (None, None, None)  # The owner may be left out.
    Variable.eval = _evaluate
    Shared.default_update = property(lambda self: self._default_update, _set_default_update, _forget_default_update)
    Scan.inputs = property(lambda self: self.inner_inputs)
    Scan.outputs = property(lambda self: self.inner_outputs)
    _tensor_py_operators.__getitem__ = _index
    _tensor_py_operators.squeeze = squeeze
    _tensor_py_operators.__bool__ = _is_true
    _tensor_py_operators.reshape = lambda self, shape, ndim=None: pt.reshape(self, shape, ndim=ndim)
    _tensor_py_operators.get_scalar_constant_value = pt.get_underlying_scalar_constant_value
