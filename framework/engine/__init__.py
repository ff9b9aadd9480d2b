"""Runs PyTensor graphs on XLA. The only package that imports JAX. Its names are for the library, not for users."""

from framework.engine import internals, lowerings
from framework.engine.authors import Author, author_of, origin
from framework.engine.compile import rows
from framework.engine.compile.fingerprint import fingerprint
from framework.engine.compile.graph import (
    BUILDING,
    Graph,
    float_type,
    free_inputs,
    shared_in,
    with_default_updates,
    with_known,
)
from framework.engine.compile.patterns import added_rows, elementwise
from framework.engine.compile.rewrites.order import before_grad, simplified
from framework.engine.compile.shapes import ShapeProbe
from framework.engine.compile.tracing import Trace, Untraceable
from framework.engine.host.kernels import kernel, perform
from framework.engine.host.program import always_needed, branches, compute, owned
from framework.engine.internals import IfElse, conditionals
from framework.engine.ops import fused, noise
from framework.engine.ops.base import XlaOp
from framework.engine.ops.buffers import Zeros, write_at
from framework.engine.ops.checks import CheckIndices, check_indices
from framework.engine.ops.noise import Noise, advance, is_key, mark_as_key, new_key
from framework.engine.ops.precision import in_float32, rounding_only_weights
from framework.engine.ops.quasi_newton import PATIENCE, Memory, iteration
from framework.engine.ops.recomputing import Block, recomputing
from framework.engine.ops.recurrent.gated import Gated, gated
from framework.engine.ops.recurrent.gates import gru_step, lstm_step
from framework.engine.ops.recurrent.recurrence import Recurrence, recur, where_real
from framework.engine.ops.recurrent.steps import dependents, item_of, substitute
from framework.engine.ops.repeat import placeholder_for, repeat
from framework.engine.ops.windowed import convolution, pooling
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
from framework.engine.run import devices, memory, processes
from framework.engine.run.devices import Layout, free_memory
from framework.engine.run.epochs import EpochsLoop, Part
from framework.engine.run.function import function
from framework.engine.run.loop import Batches, Branch, Loop, Outcome
from framework.engine.run.memory import place, read_all, resident
from framework.engine.run.printing import TOKEN, printed
from framework.engine.run.processes import distribute
from framework.engine.run.runner import Runner, apply_updates
from framework.engine.types import Shared, Tensor, Value, is_dense_array
from framework.engine.windows import Ints, Padding, PerAxis, Sliding, Windows, channels_last, per_axis

__all__ = [
    "BUILDING",
    "PATIENCE",
    "TOKEN",
    "Author",
    "Batches",
    "Block",
    "Branch",
    "CheckIndices",
    "Convolution",
    "EpochsLoop",
    "Gated",
    "Graph",
    "IfElse",
    "InputGradient",
    "Ints",
    "KernelGradient",
    "Layout",
    "Loop",
    "MaxPool",
    "Memory",
    "Noise",
    "Outcome",
    "Padding",
    "Part",
    "PerAxis",
    "Recurrence",
    "Runner",
    "ShapeProbe",
    "ShapesSeen",
    "Shared",
    "Sliding",
    "Spread",
    "SumPool",
    "Tensor",
    "Trace",
    "Untraceable",
    "Value",
    "Windows",
    "XlaOp",
    "Zeros",
    "added_rows",
    "advance",
    "always_needed",
    "apply_updates",
    "author_of",
    "average_pool",
    "before_grad",
    "branches",
    "channels_last",
    "check_indices",
    "compute",
    "conditionals",
    "convolution",
    "convolve",
    "convolve_transposed",
    "dependents",
    "devices",
    "distribute",
    "elementwise",
    "fingerprint",
    "float_type",
    "free_inputs",
    "free_memory",
    "function",
    "fused",
    "gated",
    "gru_step",
    "in_float32",
    "internals",
    "is_dense_array",
    "is_key",
    "item_of",
    "iteration",
    "kernel",
    "kernel_gradient",
    "lowerings",
    "lstm_step",
    "mark_as_key",
    "max_pool",
    "memory",
    "new_key",
    "noise",
    "on_device",
    "origin",
    "owned",
    "per_axis",
    "perform",
    "place",
    "placeholder_for",
    "pooling",
    "pooling_window",
    "printed",
    "processes",
    "read_all",
    "recomputing",
    "recur",
    "repeat",
    "resident",
    "rounding_only_weights",
    "rows",
    "running_time",
    "shared_in",
    "simplified",
    "sizes_of",
    "substitute",
    "sum_pool",
    "where_real",
    "with_default_updates",
    "with_known",
    "write_at",
]
