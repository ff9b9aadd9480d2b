"""What names a program: its computation, the shapes of its arguments, its device and the compiler's settings."""

import dataclasses
import hashlib
import os
import uuid
from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import jax
import numpy as np

from framework.engine import backend
from framework.engine.native import library
from framework.engine.types import Value

# Options are given to each program, never set for the process. These spare a loop some copies of its state.
CPU_OPTIONS: dict[str, Any] = {
    "xla_cpu_copy_insertion_use_region_analysis": True,
    "xla_cpu_enable_concurrency_optimized_scheduler": False,
}
if jax.__version_info__[:2] == (0, 10):
    # What XLA hands to YNNPACK by default, less convolutions, which this release mostly runs faster without it.
    CPU_OPTIONS["xla_cpu_experimental_ynn_fusion_type"] = (
        "LIBRARY_FUSION_TYPE_REDUCE,LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"
    )
# XLA would make one kernel of a small loop, and how its body rounds would then depend on the size of the data's store.
# And it would drop the barriers of recomputed blocks so early that it then merged each block with its copy.
_TRAINING_OPTIONS = {"xla_disable_hlo_passes": "small-while-loop-hoisting,cse_barrier_expander"}


class _Opaque(Exception):
    """A part of a computation runs a user's Python code, so no digest can say what it does."""


@dataclasses.dataclass(frozen=True, eq=False)
class Computation:
    """A function of arrays. A subclass is a frozen dataclass, whose `trace` reads nothing but its fields.

    The digest is made from all the fields, so no option can be left out of a key. A field holds plain values, tuples,
    or objects with a `digest` of their own, such as graphs. One with `compare=False` only serves messages.
    """

    is_training: ClassVar[bool] = False  # whether it loops over steps, which must round alike in every program

    def trace(self, *arrays: Value) -> Any:
        """The results, from JAX's arrays."""
        raise NotImplementedError

    @property
    def sharding(self) -> jax.sharding.Sharding | None:
        """Where all arguments and results lie, if it runs on several devices."""
        return None

    @cached_property
    def digest(self) -> str | None:
        """Equal for two computations only if they compute the same. None where that cannot be known."""
        fields = [getattr(self, field.name) for field in dataclasses.fields(self) if field.compare]
        try:
            description = type(self).__qualname__, _described(tuple(fields))
        except _Opaque:
            return None
        return hashlib.sha256(repr(description).encode()).hexdigest()

    @cached_property
    def name(self) -> str:
        """The digest. Without one, a name that no other computation has."""
        return self.digest or uuid.uuid4().hex


def _described(value: Any) -> Any:
    if value is None or isinstance(value, bool | int | str):
        return value
    if isinstance(value, tuple):
        return tuple(map(_described, value))
    if value.digest is None:
        raise _Opaque
    return value.digest


class Key(NamedTuple):
    """All that decides which program a call takes."""

    computation: str
    arguments: tuple[tuple[tuple[int, ...], np.dtype], ...]
    device: jax.Device | None  # None is for the first
    options: tuple[tuple[str, Any], ...]
    has_kernels: bool

    @classmethod
    def of(cls, computation: Computation, arrays: Sequence[Any], device: jax.Device | None) -> "Key":
        """The key of a call with these arrays, under the present settings."""
        return cls(
            computation=computation.name,
            arguments=tuple((array.shape, array.dtype) for array in arrays),
            device=device,
            options=tuple(_compiler_options(computation).items()),
            has_kernels=library.is_switched_on(),
        )


def _compiler_options(computation: Computation) -> dict[str, Any]:
    if backend.platform() == "cpu":
        return CPU_OPTIONS | _TRAINING_OPTIONS if computation.is_training else CPU_OPTIONS
    setting = os.environ.get("FRAMEWORK_DETERMINISTIC") or "1"
    if setting not in ("0", "1"):
        raise ValueError(f"FRAMEWORK_DETERMINISTIC must be 1 (on) or 0 (off), not {setting!r}.")
    # Left to itself, XLA picks a GPU's kernels by timing them, and adds in whatever order its threads arrive.
    return {"xla_gpu_deterministic_ops": True} if setting == "1" and backend.platform() == "gpu" else {}
