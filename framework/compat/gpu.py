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


class CudaNdarray:
    """For `isinstance` checks, as are the classes below: nothing is one."""


class GpuOp:
    pass


class CudaNdarrayType:
    pass


class CudaNdarrayVariable:
    pass


class CudaNdarraySharedVariable:
    pass
