"""Whether steps have turned a finite entry of their state into NaN or infinity."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from framework.engine.graph.tracing import Trace
from framework.engine.native import library
from framework.engine.run import memory
from framework.engine.types import Value

_SMALL = 1 << 14  # entries


def stayed_finite(before: Sequence[Value], after: Sequence[Value], mesh: Mesh | None = None) -> Value:
    """Traced: whether every entry that was finite still is."""
    trace, pairs = Trace(mesh=mesh), list(zip(before, after, strict=True))
    native = [x for pair in pairs if library.usable(trace, *pair) for x in pair]
    verdicts = [library.call("stayed_finite", [()], *native)[0] > 0] if native else []
    others = [(old, new) for old, new in pairs if new.dtype.kind == "f" and not library.usable(trace, old, new)]
    verdicts += [jnp.all(jnp.isfinite(new) | ~jnp.isfinite(old)) for old, new in _small_ones_joined(others)]
    return jnp.all(jnp.array(verdicts, bool))


def is_spoilt(old: Value, new: Value) -> bool:
    """On the host: whether an entry of one variable that was finite no longer is."""
    return bool((np.isfinite(memory.to_host(old)) & ~np.isfinite(memory.to_host(new))).any())


def _small_ones_joined(pairs: list[tuple[Value, Value]]) -> list[tuple[Value, ...]]:
    """Which leaves fewer kernels to compile."""
    small = [pair for pair in pairs if pair[0].size <= _SMALL]
    joined = tuple(jnp.concatenate(list(map(jnp.ravel, side))) for side in zip(*small, strict=True))
    return [*(pair for pair in pairs if pair[0].size > _SMALL), *([joined] if small else [])]
