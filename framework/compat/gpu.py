"""Theano's GPU and C back ends. Moving a value does nothing, and what needs CUDA or C imports, and refuses a call."""

import importlib
from collections.abc import Callable
from typing import Any, NoReturn

import pytensor.tensor as pt

from framework.compat.config import config
from framework.compat.missing import explain
from framework.engine import Tensor

ABSENT = False
pygpu = None


def use(device: str, *args: Any, **kwargs: Any) -> None:
    """From here on Theano reports the GPU that the program has asked for. JAX still picks the device.

    Until then it reports none, which keeps a library that has a choice away from CUDA code of its own.
    """
    if device != "cpu":
        config.report_device("gpu")
        vars(importlib.import_module("theano.sandbox.cuda")).update(cuda_available=True, cuda_enabled=True)


def unuse() -> None:
    """There is nothing to let go of."""


def dnn_available(context_name: str | None = None) -> bool:
    return config.device != "cpu"


dnn_available.msg = "Call theano.sandbox.cuda.use('gpu') first."  # type: ignore[attr-defined]


def moved(x: Any, context_name: str | None = None) -> Tensor:
    """Stands for each move to or from the GPU."""
    return pt.as_tensor_variable(x)


def mover(context_name: str | None = None) -> Callable[..., Tensor]:
    return moved


def alloc_empty(*sizes: Any) -> Tensor:
    return pt.zeros(sizes, config.floatX)


def allocator(dtype: str | None = None, context_name: str | None = None) -> Callable[..., Tensor]:
    return lambda *sizes: pt.zeros(sizes, dtype or config.floatX)


def unregistered(*arguments: Any, **named: Any) -> Callable[[Any], Any]:
    """Stands for each decorator that adds a rewrite for the GPU, which never ran without one."""
    return lambda rewrite: rewrite


def stand_in(name: str) -> type:
    """A class for any other name of a GPU module. A program may derive its own Ops from it, and then not use them."""

    def __new__(cls: type, *arguments: Any, **named: Any) -> Any:
        if cls is made:
            raise RuntimeError(explain(name))
        return object.__new__(cls)

    made = type(name.rpartition(".")[2], (), {"__new__": __new__})
    return made


def refuse_c(*args: Any, **kwargs: Any) -> NoReturn:
    """Stands for each part of Theano's compiler of C, and of the optimizer that prepared graphs for it."""
    raise RuntimeError(
        "This is part of Theano's own C back end, which framework.compat does not have. Give a theano.Op a `perform` "
        "method, and write graph rewrites with pytensor.graph.rewriting."
    )


class _Refusing:
    """Stands for `optdb`, and for each group of rewrites in it."""

    register = query = staticmethod(refuse_c)

    def __getitem__(self, name: str) -> "_Refusing":
        return self


optdb = _Refusing()
