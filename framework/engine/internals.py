"""Every use of a private name of JAX or PyTensor. Each has a test, so a release that moves one fails there first."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
from jax._src import clusters, distributed, xla_bridge
from jax._src.lib import _jax
from pytensor.compile import sharedvalue
from pytensor.compile.ops import FromFunctionOp
from pytensor.graph.basic import Apply
from pytensor.tensor.basic import Alloc
from pytensor.tensor.elemwise import Elemwise

# Each raises ValueError where an axis of size 1 would be broadcast although its type does not allow that.
check_elemwise_broadcast = Elemwise._check_runtime_broadcast
check_alloc_broadcast = Alloc._check_runtime_broadcast


def xla_has_started() -> bool:
    """Whether JAX has made a backend. This takes no lock, so the child of a fork can ask."""
    return bool(xla_bridge._backends)


def core_node(node: Apply) -> Apply:
    """The node that a `Blockwise` node applies to each entry of its batch axes."""
    return node.op._create_dummy_core_node(node.inputs)


def wrapped_function(op: FromFunctionOp) -> Callable[..., Any]:
    """The Python function of an Op that `wrap_py` has made."""
    return op._FromFunctionOp__fn


def is_building_scan() -> bool:
    """Whether `scan` is calling a step function, during which it collects the shared variables that are made."""
    return sharedvalue.__SHARED_CONTEXT__ is not None


def calls_python(lowered: Any) -> bool:
    """Whether a lowered program calls back into Python."""
    return bool(lowered._lowering.compile_args["host_callbacks"])


def hoisted_constants(lowered: Any) -> Sequence[Any]:
    """The large constants that JAX, since 0.12, leaves out of a program's text but keeps with the program."""
    return lowered._lowering.const_args


def launchers_address() -> str | None:
    """The address of process 0 under Open MPI or Slurm. JAX's public way to it listens on every interface."""
    for launcher in (clusters.OmpiCluster, clusters.SlurmCluster):
        if launcher.is_env_present():
            return launcher.get_coordinator_address(None, os.environ.get("JAX_COORDINATOR_PORT"))
    return None


def start_gloo(host: str) -> None:
    """Have CPUs exchange arrays at this address. JAX takes that of the host's name, which is often the loopback's."""
    if jax.config.values["jax_cpu_collectives_implementation"] == "gloo":
        collectives = _jax.make_gloo_tcp_collectives(_coordinator(), hostname=host)
        make_client = partial(xla_bridge.make_cpu_client, collectives)
        xla_bridge.register_backend_factory("cpu", make_client, priority=0, fail_quietly=False)


def publish(key: str, value: str) -> None:
    """Leave a value with the coordinator of `jax.distributed`."""
    _coordinator().key_value_set(key, value)


def published(key: str, seconds: int) -> str:
    """The value that some process has published, or does within this time."""
    return _coordinator().blocking_key_value_get(key, 1000 * seconds)


def _coordinator() -> Any:
    return distributed.global_state.client
