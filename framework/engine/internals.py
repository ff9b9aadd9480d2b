"""All that leans on the insides of JAX or PyTensor. Each has a test, so a release that moves one fails there first."""

import copy
import importlib
import inspect
import os
import threading
import traceback
from collections.abc import Callable, Sequence
from functools import partial
from types import FrameType
from typing import Any, NamedTuple

import jax
import numpy as np
from jax._src import clusters, distributed, xla_bridge
from jax._src.lib import _jax
from pytensor.compile import SharedVariable, sharedvalue
from pytensor.compile.ops import FromFunctionOp, ViewOp
from pytensor.gradient import GradClip
from pytensor.graph.basic import Apply, Variable
from pytensor.link.basic import Container
from pytensor.scan.basic import scan
from pytensor.tensor import special, subtensor
from pytensor.tensor.basic import Alloc
from pytensor.tensor.elemwise import Elemwise

# Each raises ValueError where an axis of size 1 would be broadcast although its type does not allow that.
check_elemwise_broadcast = Elemwise._check_runtime_broadcast
check_alloc_broadcast = Alloc._check_runtime_broadcast


# PyTensor moved its conditionals, and added a lazy one, after 3.0.
try:
    conditionals = importlib.import_module("pytensor.conditional.op")
except ModuleNotFoundError:
    conditionals = importlib.import_module("pytensor.ifelse")
IfElse: Any = conditionals.IfElse
LazyIfElse: Any = getattr(conditionals, "LazyIfElse", None)
LogSumExp: Any = getattr(special, "LogSumExp", None)  # an Op only after 3.0


def _indexing_ops(name: str) -> tuple[type, ...]:
    """PyTensor 3.0 has a second class, whose name ends in 1, for indexing the first axis."""
    return tuple(vars(subtensor)[each] for each in (name, f"{name}1") if each in vars(subtensor))


GATHERS = _indexing_ops("AdvancedSubtensor")
SCATTERS = _indexing_ops("AdvancedIncSubtensor")


def tell_gradient_markers_apart() -> None:
    """Mend PyTensor, for which all `grad_scale` Ops are equal whatever their factors, and so are all `grad_clip`.

    Wherever it copies a graph, as `scan` and `OpFromGraph` do, it would put the first such Op in the place of the rest.
    """
    ViewOp.__eq__ = GradClip.__eq__ = _is_same_marker


def _is_same_marker(one: ViewOp, other: object) -> bool:
    if type(one) is not type(other):
        return False
    mine, theirs = marker_settings(one), marker_settings(other)
    return mine.keys() == theirs.keys() and all(_is_same_setting(mine[name], theirs[name]) for name in mine)


def marker_settings(marker: ViewOp) -> dict[str, Any]:
    """The bounds of a `grad_clip`, the factor of a `grad_scale`, or the attributes of a user's own such Op."""
    return {name: value for name, value in vars(marker).items() if not name.startswith("_")}


def _is_same_setting(one: Any, other: Any) -> bool:
    is_number = isinstance(one, int | float | np.generic | np.ndarray) and type(one) is type(other)
    return one is other or (is_number and np.array_equal(one, other))


def inner_graph(op: Any) -> tuple[list[Variable], list[Variable]]:
    """The inputs and outputs of the graph in a `Scan` or an `OpFromGraph`, with nodes that can be run.

    Later versions of PyTensor freeze those nodes.
    """
    graph = op.fgraph.unfreeze() if hasattr(op.fgraph, "unfreeze") else op.fgraph
    return list(graph.inputs), list(graph.outputs)


# Held to read or write several shared variables, so that no thread sees half of a step.
EXCHANGE = threading.Lock()


class Unread:
    """A value that no one has asked for on the host yet. `np.asarray` fetches it."""


class DeviceContainer(Container):
    """Holds a shared variable's value, which may be `Unread`.

    A function of plain PyTensor's takes the list `storage` when it is compiled, and reads it with no notice. So once
    that list has been asked for, it always holds a NumPy array.
    """

    is_lent = False

    @property
    def storage(self) -> list[Any]:
        with EXCHANGE:
            self.is_lent = True
            cell = vars(self)["storage"]
            cell[0] = self.value
        return cell

    @storage.setter
    def storage(self, cell: list[Any]) -> None:
        self.__dict__["storage"] = cell

    @property
    def value(self) -> Any:
        held = vars(self)["storage"][0]
        return np.asarray(held) if isinstance(held, Unread) else held

    @value.setter
    def value(self, value: Any) -> None:
        checker = Container(self.type, [None], strict=self.strict, allow_downcast=self.allow_downcast, name=self.name)
        checker.value = value
        vars(self)["storage"][0] = checker.value

    data = value

    def __deepcopy__(self, memo: dict[int, Any]) -> "DeviceContainer":
        twin = object.__new__(type(self))
        twin.__dict__.update(copy.deepcopy(vars(self), memo))
        return twin


def allow_unread_values(variable: SharedVariable) -> None:
    """Give a shared variable a `DeviceContainer`. PyTensor has no way to choose the class of a container."""
    variable.container.__class__ = DeviceContainer


def needing_arrays(variables: Sequence[SharedVariable]) -> list[int]:
    """The positions of those that cannot hold an `Unread`, since a reader may bypass the `DeviceContainer`."""
    return [index for index, variable in enumerate(variables) if getattr(variable.container, "is_lent", True)]


def storage_of(variable: SharedVariable) -> list[Any]:
    """The list whose one item is a shared variable's value. Asking for it here does not count as lending it."""
    return variable.container.__dict__["storage"]


def storages_of(variables: Sequence[SharedVariable]) -> list[list[Any]]:
    return [variable.container.__dict__["storage"] for variable in variables]


def stored_values(variables: Sequence[SharedVariable]) -> list[Any]:
    """The items of those lists. Each call of a program asks for them, so this calls nothing itself."""
    return [variable.container.__dict__["storage"][0] for variable in variables]


def xla_has_started() -> bool:
    """Whether JAX has made a backend. This takes no lock, so the child of a fork can ask."""
    return bool(xla_bridge._backends)


def core_node(node: Apply) -> Apply:
    """The node that a `Blockwise` node applies to each entry of its batch axes."""
    return node.op._create_dummy_core_node(node.inputs)


def wrapped_function(op: FromFunctionOp) -> Callable[..., Any]:
    """The Python function of an Op that `wrap_py` has made."""
    return op._FromFunctionOp__fn


def is_made_after(variable: Variable, other: Variable) -> bool:
    """Whether a variable is younger than another. PyTensor numbers them as they are made."""
    return int(variable.auto_name.removeprefix("auto_")) > int(other.auto_name.removeprefix("auto_"))


def is_building_scan() -> bool:
    """Whether `scan` is calling a step function, during which it collects the shared variables that are made."""
    return sharedvalue.__SHARED_CONTEXT__ is not None


class ScanCall(NamedTuple):
    """One call of `scan`. PyTensor tells a step function nothing of the loop that it is for, so this is its frame."""

    frame: FrameType

    @property
    def arguments(self) -> list[Variable]:
        """What the step function was given."""
        return self.frame.f_locals["args"]

    @property
    def op(self) -> Any:
        """The Op that the call has made, or None while its step function runs."""
        return self.frame.f_locals.get("local_op")


def scans_being_built() -> list[ScanCall]:
    """Those whose step functions are running, outermost first. A scan of one step makes no loop, and is left out."""
    frames = [frame for frame, _ in traceback.walk_stack(inspect.currentframe()) if frame.f_code is scan.__code__]
    return [ScanCall(frame) for frame in reversed(frames) if not frame.f_locals["single_step_requested"]]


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
