"""Theano's GPU and C back ends, as they looked on a machine without a GPU. Their names import, and refuse a call."""

from typing import Any, NoReturn

from framework.compat.missing import explain

ABSENT = False
pygpu = None


def dnn_available(context_name: str | None = None) -> bool:
    return False


dnn_available.msg = "cuDNN is reached through JAX, not through Theano's CUDA code."  # type: ignore[attr-defined]


def use(device: str, *args: Any, **kwargs: Any) -> NoReturn:
    raise OSError(f"Theano's CUDA back end is not available for {device!r}. Remove this call: JAX picks the device.")


def unuse() -> None:
    """Theano's CUDA back end is never in use."""


def refuse(*args: Any, **kwargs: Any) -> NoReturn:
    """Stands for each CUDA Op, which libraries import whether they use it or not."""
    raise RuntimeError(explain("the Ops of theano.sandbox.cuda"))


refuse.get_out_shape = refuse  # type: ignore[attr-defined]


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


class Refused:
    """Stands for a class that needs CUDA, and that libraries derive their own from."""

    __init__ = refuse


class GpuOp:
    """The base of a library's own CUDA Ops, which it defines whether it uses them or not."""


class Nothing:
    """Stands for each class of CUDA arrays, types and variables in `isinstance` checks: nothing is one."""
