"""Theano's GPU back ends, as they looked on a machine without one."""

from typing import Any, NoReturn

from framework.compat.missing import explain

ABSENT = False
pygpu = None


def dnn_available(context_name: str | None = None) -> bool:
    return False


dnn_available.msg = "cuDNN is reached through JAX, not through Theano's CUDA code."  # type: ignore[attr-defined]


def use(device: str, *args: Any, **kwargs: Any) -> NoReturn:
    raise OSError(f"Theano's CUDA back end is not available for {device!r}. Remove this call: JAX picks the device.")


def refuse(*args: Any, **kwargs: Any) -> NoReturn:
    """Stands for each CUDA Op, which libraries import whether they use it or not."""
    raise RuntimeError(explain("the Ops of theano.sandbox.cuda"))


class GpuOp:
    """The base of a library's own CUDA Ops, which it defines whether it uses them or not."""


class Nothing:
    """Stands for each class of CUDA arrays, types and variables in `isinstance` checks: nothing is one."""
