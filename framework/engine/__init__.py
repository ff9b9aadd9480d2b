"""Runs PyTensor graphs on XLA. The only package that imports JAX. Its names are for the library, not for users.

A graph is rewritten and traced (`graph`), through the `lowerings` of PyTensor's Ops and through our own `ops`, some of
which call `native` kernels. XLA compiles the result (`programs`), and `run` calls it. NumPy runs what XLA cannot
(`host`). Other packages import from this file alone.
"""

from framework.engine import lowerings  # noqa: F401 (importing the lowerings registers them)
from framework.engine.authors import Author, author_of, origin
from framework.engine.cluster import processes
from framework.engine.cluster.processes import distribute
from framework.engine.graph import quick_nodes, rows  # noqa: F401 (importing the first installs it)
from framework.engine.graph.deferred import deferred, deferred_rewrite, deferring, expanded
from framework.engine.graph.fingerprint import fingerprint
from framework.engine.graph.graph import (
    BUILDING,
    Graph,
    float_type,
    free_inputs,
    shared_in,
    with_default_updates,
    with_known,
)
from framework.engine.graph.patterns import added_rows, elementwise
from framework.engine.graph.rewrites.order import before_grad, simplified
from framework.engine.graph.shapes import ShapeProbe, broadcast_to, with_sizes_of
from framework.engine.graph.templates import built_once
from framework.engine.graph.tracing import Trace, Untraceable
from framework.engine.host.kernels import kernel, perform
from framework.engine.host.program import always_needed, branches, compute, owned
from framework.engine.internals import IfElse, conditionals, is_building_scan
from framework.engine.ops import fused, noise, padded, quantized, stopping  # noqa: F401 (these register their rules)
from framework.engine.ops.base import XlaOp
from framework.engine.ops.buffers import Zeros, write_at
from framework.engine.ops.checks import CheckIndices, check_indices
from framework.engine.ops.fused.attending import attend
from framework.engine.ops.noise import Noise, advance, is_key, mark_as_key, new_key
from framework.engine.ops.precision import gains_from_bfloat16, in_float32, rounding_only_weights
from framework.engine.ops.quasi_newton import PATIENCE, Memory, iteration
from framework.engine.ops.recomputing import Block, recomputing
from framework.engine.ops.recurrent.gated import Gated, gated
from framework.engine.ops.recurrent.gates import gru_step, lstm_step
from framework.engine.ops.recurrent.recurrence import Recurrence, recur, where_real
from framework.engine.ops.recurrent.steps import dependents, item_of, substitute
from framework.engine.ops.repeat import placeholder_for, repeat
from framework.engine.ops.step_numbers import StepNumbers
from framework.engine.ops.windowed.convolution import (
    Convolution,
    InputGradient,
    KernelGradient,
    convolve,
    convolve_transposed,
    kernel_gradient,
    sizes_of,
)
from framework.engine.ops.windowed.pooling import (
    MaxPool,
    Spread,
    SumPool,
    average_pool,
    max_pool,
    pooling_window,
    sum_pool,
)
from framework.engine.programs.jitted import on_device, running_time
from framework.engine.programs.shapes_seen import ShapesSeen
from framework.engine.programs.store import check_once
from framework.engine.run import devices, memory
from framework.engine.run.devices import Layout, free_memory
from framework.engine.run.epochs import EpochsLoop, Part
from framework.engine.run.function import Function, function, prepare_function
from framework.engine.run.lengths import PaddingRunner
from framework.engine.run.loop import Batches, Branch, Loop, Outcome
from framework.engine.run.memory import Room, place, read_all, resident
from framework.engine.run.printing import TOKEN, printed
from framework.engine.run.runner import Runner, apply_updates
from framework.engine.types import Shared, Tensor, Value
from framework.engine.windows import Ints, Padding, PerAxis, Sliding, channels_last, per_axis

__all__ = [  # noqa: RUF022
    # Building graphs
    "BUILDING",
    "Shared",
    "Tensor",
    "built_once",
    "check_once",
    "deferred",
    "deferred_rewrite",
    "deferring",
    "expanded",
    "float_type",
    # Asking about a graph
    "Author",
    "ShapeProbe",
    "added_rows",
    "author_of",
    "dependents",
    "elementwise",
    "fingerprint",
    "free_inputs",
    "is_building_scan",
    "StepNumbers",
    "item_of",
    "origin",
    "rows",
    "shared_in",
    # Changing a graph
    "Block",
    "before_grad",
    "broadcast_to",
    "gains_from_bfloat16",
    "in_float32",
    "recomputing",
    "rounding_only_weights",
    "simplified",
    "substitute",
    "with_default_updates",
    "with_known",
    # Ops: convolution and pooling
    "Convolution",
    "InputGradient",
    "Ints",
    "KernelGradient",
    "MaxPool",
    "Padding",
    "PerAxis",
    "Sliding",
    "Spread",
    "SumPool",
    "attend",
    "average_pool",
    "channels_last",
    "convolve",
    "convolve_transposed",
    "kernel_gradient",
    "max_pool",
    "per_axis",
    "pooling_window",
    "sizes_of",
    "with_sizes_of",
    "sum_pool",
    # Ops: loops and branches
    "Gated",
    "IfElse",
    "Recurrence",
    "Zeros",
    "conditionals",
    "gated",
    "gru_step",
    "lstm_step",
    "placeholder_for",
    "recur",
    "repeat",
    "where_real",
    "write_at",
    # Ops: noise, checks and printing
    "TOKEN",
    "CheckIndices",
    "Noise",
    "advance",
    "check_indices",
    "is_key",
    "mark_as_key",
    "new_key",
    "noise",
    "printed",
    # Ops: matrices in int8 and bfloat16
    "quantized",
    # Ops: L-BFGS
    "PATIENCE",
    "Memory",
    "iteration",
    # Running a graph once per call
    "Function",
    "Room",
    "PaddingRunner",
    "Runner",
    "ShapesSeen",
    "function",
    "prepare_function",
    # Running many steps per call
    "Batches",
    "Branch",
    "EpochsLoop",
    "Loop",
    "Outcome",
    "Part",
    "running_time",
    # Values, devices and processes
    "Layout",
    "devices",
    "distribute",
    "free_memory",
    "memory",
    "on_device",
    "place",
    "processes",
    "read_all",
    "resident",
    # Other ways to run a graph, for compat and ONNX
    "Graph",
    "Trace",
    "Untraceable",
    "Value",
    "XlaOp",
    "always_needed",
    "apply_updates",
    "branches",
    "compute",
    "kernel",
    "owned",
    "perform",
]
